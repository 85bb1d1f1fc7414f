"""Concurrent calls share a forward pass. Events order the threads, so no test depends on timing."""

import random
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from presidio_ext import GatedAnalyzerEngine
from presidio_ext.server import create_app_for
from spacy_piigate import Gate
from spacy_piigate.scorers.llm.coalescing import Coalescer
from spacy_piigate.scorers.llm.forward import ForwardPass

from ..helpers.support import run_in_fork
from ..helpers.texts import CLEAN


class Cancelled(BaseException):
    """Like KeyboardInterrupt, it is not an `Exception`."""


class BlockingFunction:
    """Doubles its items, and blocks until `release` is set. A negative item is an error."""

    def __init__(self):
        self.calls, self.release = [], threading.Event()

    def __call__(self, items):
        self.calls.append(items)
        assert self.release.wait(60)
        if min(items) < 0:
            raise ValueError(items)
        return 2 * np.array(items)


def wait_until_queued(coalescer, request_count):
    deadline = time.monotonic() + 60
    while sum(len(queue.requests) for queue in coalescer._queues.values()) < request_count:
        assert time.monotonic() < deadline
        time.sleep(0.001)


def submit_in_order(pool, coalescer, requests):
    futures = []
    for items in requests:
        futures.append(pool.submit(coalescer.submit, items))
        wait_until_queued(coalescer, len(futures))
    return futures


def test_a_single_caller_runs_immediately_in_its_own_thread():
    coalescer = Coalescer(lambda items: np.array([threading.get_ident()] * len(items)))
    assert coalescer.submit(["a", "b"]).tolist() == [threading.get_ident()] * 2


def test_calls_that_wait_share_the_next_run():
    coalescer = Coalescer(function := BlockingFunction())
    with ThreadPoolExecutor(4) as pool:
        futures = submit_in_order(pool, coalescer, [[1], [2, 3], [4], [5]])
        function.release.set()
    assert [future.result().tolist() for future in futures] == [[2], [4, 6], [8], [10]]
    assert function.calls == [[1], [2, 3, 4, 5]]


def test_an_error_reaches_only_the_caller_that_caused_it():
    coalescer = Coalescer(function := BlockingFunction())
    with ThreadPoolExecutor(4) as pool:
        futures = submit_in_order(pool, coalescer, [[1], [2], [-3], [4]])
        function.release.set()
    assert futures.pop(2).exception().args == ([-3],)
    assert [future.result().tolist() for future in futures] == [[2], [4], [8]]


def test_a_cancelled_leader_leaves_the_other_requests_to_a_new_leader():
    function = BlockingFunction()

    def cancel_the_second_run(items):
        rows = function(items)
        if len(function.calls) == 2:
            raise Cancelled
        return rows

    coalescer = Coalescer(cancel_the_second_run)
    with ThreadPoolExecutor(4) as pool:
        futures = submit_in_order(pool, coalescer, [[0], [1], [2], [3]])
        function.release.set()
    [cancelled] = (index for index, future in enumerate(futures) if future.exception())
    others = [index for index in (1, 2, 3) if index != cancelled]
    assert [futures[index].result().tolist() for index in others] == [[2 * i] for i in others]
    assert function.calls == [[0], [1, 2, 3], others]


def test_a_cancelled_waiter_leaves_the_queue(monkeypatch):
    def cancel(predicate):
        raise Cancelled

    coalescer = Coalescer(function := BlockingFunction())
    with ThreadPoolExecutor(2) as pool:
        futures = submit_in_order(pool, coalescer, [[1], [2]])
        [queue] = coalescer._queues.values()
        with monkeypatch.context() as patch, pytest.raises(Cancelled):
            with queue.condition:
                patch.setattr(queue.condition, "wait_for", cancel)
            coalescer.submit([3])
        function.release.set()
    assert [future.result().tolist() for future in futures] == [[2], [4]]
    assert function.calls == [[1], [2]]


def test_a_fork_does_not_wait_for_the_leader_of_its_parent():
    coalescer = Coalescer(function := BlockingFunction())

    def submit_in_child():
        function.release.set()
        return coalescer.submit([5]).tolist()

    with ThreadPoolExecutor(1) as pool:
        submit_in_order(pool, coalescer, [[1]])
        assert run_in_fork(submit_in_child) == [10]
        function.release.set()


@pytest.mark.parametrize("seed", range(3))
def test_runs_never_overlap_and_every_caller_gets_its_own_rows(seed):
    rng, lock = random.Random(seed), threading.Lock()
    requests = [rng.choices(range(-1, 30), k=rng.randint(1, 4)) for _ in range(400)]
    overlaps = []

    def double(items):
        overlaps.append(lock.locked())
        with lock:
            time.sleep(0.0002)
            if min(items) < 0:
                raise ValueError
            return 2 * np.array(items)

    coalescer = Coalescer(double)
    with ThreadPoolExecutor(16) as pool:
        futures = [pool.submit(coalescer.submit, items) for items in requests]
    results = [None if future.exception() else future.result().tolist() for future in futures]
    assert results == [None if min(items) < 0 else [2 * i for i in items] for items in requests]
    assert not any(overlaps)
    assert not any(queue.requests for queue in coalescer._queues.values())


@pytest.mark.parametrize("interface", ["Gate", "analyze", "HTTP"])
def test_concurrent_texts_share_a_forward_pass(interface, head_file, stock, monkeypatch):
    gate, run, row_counts = Gate.load(head_file(), device="cpu"), ForwardPass.run, []
    scores = gate.score(CLEAN)
    gate = gate.with_threshold(float(np.median(scores)))
    analyzer = GatedAnalyzerEngine.wrap(stock, gate=gate, entities=["PII"])
    app = create_app_for(analyzer)
    call = {
        "Gate": lambda text: analyzer.stats.record(text, *gate.decide([text])),
        "analyze": lambda text: analyzer.analyze(text, "en"),
        "HTTP": lambda text: app.test_client().post(
            "/analyze", json={"text": text, "language": "en"}
        ),
    }[interface]

    def run_when_all_have_arrived(forward, batch):
        if not row_counts:
            wait_until_queued(gate.scorer.second.encoder._coalescer, len(CLEAN))
        row_counts.append(len(batch.last_indices))
        return run(forward, batch)

    monkeypatch.setattr(ForwardPass, "run", run_when_all_have_arrived)
    with ThreadPoolExecutor(len(CLEAN)) as pool:
        list(pool.map(call, CLEAN))
    assert row_counts == [1, len(CLEAN) - 1]
    assert analyzer.stats.reasons == {"below_threshold": 4, "may_hold:PII": 4}
