"""A gate that skips NER on text with nothing to mask."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from . import telemetry

if TYPE_CHECKING:
    from .errors import GateError
    from .gate.decision import Decision
    from .gate.rule import Gate
    from .gate.stats import Stats

telemetry.disable_telemetry()

__all__ = ["Decision", "Gate", "GateError", "Stats"]
_MODULES = {
    "Decision": "gate.decision",
    "Gate": "gate.rule",
    "GateError": "errors",
    "Stats": "gate.stats",
}


def __getattr__(name: str) -> Any:
    # Every spacy.load imports this package for its entry point, so nothing loads before it is used.
    if name not in _MODULES:
        raise AttributeError(name)
    return getattr(import_module(f".{_MODULES[name]}", __name__), name)
