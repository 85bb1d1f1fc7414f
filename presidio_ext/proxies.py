"""Copies and views that change how an object behaves, and leave the user's object unchanged."""

from functools import cache
from typing import Any


def copy_with(original: Any, **changes: Any) -> Any:
    """Return a shallow copy of `original` with the attributes in `changes`."""
    copied = object.__new__(type(original))
    copied.__dict__ = {**original.__dict__, **changes}
    return copied


@cache
def insert_base(subclass: type, base: type) -> type:
    """Return a class with `base` between `subclass` and the Presidio class that both extend."""
    if issubclass(base, subclass):
        return base
    # Presidio finds recognizer classes by name, so this one must not take the user's.
    return type(f"Gated{subclass.__name__}", (subclass, base), {"__module__": base.__module__})


def create_view(original: Any, base: type) -> Any:
    """Return an object that shares the state of `original`, with `base` inserted in its class."""
    original_class: type = type(original)
    view: Any = object.__new__(insert_base(original_class, base))
    view.__dict__ = original.__dict__
    return view


def inherits_method(instance: Any, name: str, *owners: type) -> bool:
    """Return whether the method `name` of `instance` is that of one of the classes `owners`."""
    function = getattr(getattr(instance, name, None), "__func__", None)
    return any(function is getattr(owner, name) for owner in owners)
