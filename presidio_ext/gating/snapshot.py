"""Detects a change to anything that a plan was built from."""

from collections.abc import Iterable
from copy import copy
from typing import Any

# Of the registry, of recognizers and of their patterns.
_WATCHED_ATTRIBUTES = """recognizers name supported_language supported_entities analyze
    enhance_using_context patterns global_regex_flags regex compiled_regex supported_regions
    leniency label_mapping ner_pipeline""".split()


class Snapshot:
    """Each request checks one, so the check is a few comparisons of dictionaries."""

    def __init__(self, registry: Any) -> None:
        recognizers = list(registry.recognizers)
        patterns = [p for r in recognizers for p in vars(r).get("patterns") or ()]
        self._entries = list(_iter_entries([registry, *recognizers, *patterns]))

    def is_current(self) -> bool:
        for live, size, recorded in self._entries:
            if len(live) != size or not recorded <= live:
                return False
        return True


def _iter_entries(objects: Iterable[Any]) -> Iterable[tuple[Any, int, Any]]:
    for state in (getattr(item, "__dict__", {}) for item in objects):
        watched = {name: state[name] for name in _WATCHED_ATTRIBUTES if name in state}
        for name, value in watched.items():
            if isinstance(value, list | dict | set):
                watched[name] = copy(value)
        yield state.items(), len(state), watched.items()
