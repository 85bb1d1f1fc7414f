"""Merges concurrent calls of a batch function, with no timer and no background thread."""

import os
import threading
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray


@dataclass(eq=False)
class _Request:
    items: list[Any]
    result: NDArray[Any] | None = None
    # Set when a merged call has failed. The request then runs alone, in its own thread.
    is_isolated: bool = False


@dataclass
class _Queue:
    condition: threading.Condition = field(default_factory=threading.Condition)
    requests: list[_Request] = field(default_factory=list)
    leader: _Request | None = None


class Coalescer[Item]:
    """Runs `function`, which returns one row for each item, in one thread at a time.

    A caller that finds it idle becomes the leader, and runs it at once on every waiting request.
    Calls that arrive meanwhile share the next run.
    """

    def __init__(self, function: Callable[[list[Item]], NDArray[Any]]) -> None:
        self._function = function
        # One queue for each process ID: a fork may copy a queue whose leader it does not inherit.
        self._queues: dict[int, _Queue] = {}

    def submit(self, items: list[Item]) -> NDArray[Any]:
        """Return the rows for `items`. Only an error that they cause by themselves is raised."""
        queue, request = self._queues.setdefault(os.getpid(), _Queue()), _Request(items)
        try:
            with queue.condition:
                queue.requests.append(request)
                queue.condition.wait_for(lambda: request.result is not None or not queue.leader)
                if request.result is not None:
                    return request.result
                queue.leader = request
                group = [r for r in queue.requests if r.result is None and not r.is_isolated]
            if not request.is_isolated and len(group) > 1:
                self._run_merged(group)
            return self._function(items) if request.result is None else request.result
        finally:
            # An interrupted leader leaves the other requests queued, and one of them takes over.
            with queue.condition:
                queue.requests = [other for other in queue.requests if other is not request]
                if queue.leader is request:
                    queue.leader = None
                    queue.condition.notify_all()

    def _run_merged(self, group: list[_Request]) -> None:
        try:
            rows = self._function([item for request in group for item in request.items])
        except Exception:
            for request in group:
                request.is_isolated = True
            return
        ends = np.cumsum([len(request.items) for request in group])
        for request, result in zip(group, np.split(rows, ends[:-1]), strict=True):
            request.result = result
