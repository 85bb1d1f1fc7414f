"""Runs tasks in forked workers, which share the parent's models, and keeps their order."""

import gc
import multiprocessing
import os
import signal
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool
from contextlib import contextmanager
from functools import partial
from typing import Any

from spacy_piigate import GateError, forks

Map = Callable[[Iterable[Any]], Iterator[Any]]

# Enough that no worker waits while a slow task holds up the order.
_PENDING_TASKS_PER_JOB = 4
# Set in each worker only.
_work: Callable[[Any], Any]


@contextmanager
def create_map(work: Callable[[Any], Any], jobs: int) -> Iterator[Map]:
    """Yield a lazy `map` of `work` over `jobs` processes."""
    if jobs == 1:
        yield partial(map, work)
        return
    if "fork" not in multiprocessing.get_all_start_methods():
        raise GateError("--jobs needs fork, which this system lacks. Leave it out.")
    if forks.has_gpu_tensors():
        raise GateError(forks.FORK_AFTER_CUDA)
    # The collector would touch, and so copy, every page of the models.
    gc.freeze()
    existing = set(multiprocessing.active_children())
    pool = ProcessPoolExecutor(jobs, multiprocessing.get_context("fork"), _start_worker, (work,))
    try:
        # Fork now, before any reader has started a thread.
        pool.submit(int).result()
        yield partial(_map_in_order, pool, jobs * _PENDING_TASKS_PER_JOB)
    except BrokenProcessPool:
        raise GateError("A worker was killed, likely for lack of memory. Lower --jobs.") from None
    finally:
        for worker in set(multiprocessing.active_children()) - existing:
            worker.kill()
        pool.shutdown()
        gc.unfreeze()


def _map_in_order(
    pool: ProcessPoolExecutor, max_pending: int, tasks: Iterable[Any]
) -> Iterator[Any]:
    running: deque[Future[Any]] = deque()
    for task in tasks:
        running.append(pool.submit(_run_task, task))
        if len(running) == max_pending:
            yield running.popleft().result()
    while running:
        yield running.popleft().result()


def _start_worker(work: Callable[[Any], Any]) -> None:
    global _work
    _work = work
    # A terminal signals the whole group, and the parent handles the signal.
    for signal_number in (signal.SIGINT, signal.SIGHUP):
        signal.signal(signal_number, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)


def _run_task(task: Any) -> Any:
    return _work(task)
