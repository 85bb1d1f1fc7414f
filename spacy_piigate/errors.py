"""The exceptions that users see, and the validation of settings."""

import importlib.util
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from typing import Self


class GateError(ValueError):
    """A fault in settings, files or the installation. The message gives the remedy."""


class NerError(GateError):
    """A NER failed on a text, so its findings are unknown."""

    @classmethod
    def from_exception(cls, error: Exception) -> Self:
        # The message of `error` may quote the text.
        return cls(
            f"The NER raised {type(error).__name__}, so findings would be missing. Check the "
            "memory and the device of its model, and run the text again."
        )


def check_names(names: Iterable[str], choices: Collection[str], description: str) -> None:
    """Raise `GateError` for a name outside `choices`, which would be silently ignored."""
    for name in names:
        if name not in choices:
            matches = get_close_matches(str(name), choices, n=1)
            hint = (
                f"Did you mean {matches[0]!r}?" if matches else f"Use one of: {', '.join(choices)}."
            )
            raise GateError(f"Unknown {description} {name!r}. {hint}")


def check_ratio(value: object, name: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float) or not 0 <= value <= 1:
        raise GateError(f"{name} must be a number from 0 to 1, not {value!r}.")
    return float(value)


def check_list(value: object, name: str) -> list[str]:
    if isinstance(value, Iterable) and not isinstance(value, str):
        names = list(value)
        if all(isinstance(item, str) for item in names):
            return names
    raise GateError(f'{name} must be a list of names, as in {name}=["A", "B"], not {value!r}.')


def require_extra(extra: str, *modules: str) -> None:
    for module in modules:
        if importlib.util.find_spec(module) is None:
            raise GateError(
                f"This needs {module}, which is not installed. Install spacy-piigate with its "
                f'"{extra}" extra: in a clone, pip install ".[{extra}]".'
            )
