"""Spells a setting in a message as the user would type it: in Python, YAML or a command."""

import json
import shlex
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Literal

Syntax = Literal["python", "yaml", "command"]

_syntax: ContextVar[Syntax] = ContextVar("syntax", default="python")


@contextmanager
def use_setting_syntax(syntax: Syntax) -> Iterator[None]:
    """Keep any outer syntax, since a command's options override its YAML file."""
    token = _syntax.set(syntax if _syntax.get() == "python" else _syntax.get())
    try:
        yield
    finally:
        _syntax.reset(token)


def format_setting(name: str, value: str | float | list[str] | dict[str, str]) -> str:
    if _syntax.get() == "python":
        return f"{name}={json.dumps(value, ensure_ascii=False)}"
    # No command has an option for `skip`.
    if _syntax.get() == "yaml" or name == "skip":
        return f"`{name}: {json.dumps(value, ensure_ascii=False)}` under pii_gate"
    if isinstance(value, dict):
        value = [f"{label}={entity}" for label, entity in value.items()]
    typed = ",".join(value) if isinstance(value, list) else str(value)
    return f"--{name.replace('_', '-')} {shlex.quote(typed)}"
