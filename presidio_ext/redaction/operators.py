"""presidio-anonymizer's operators by entity type, with defaults for their parameters."""

import os
import secrets
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NamedTuple

from presidio_anonymizer.entities import InvalidParamError, OperatorConfig
from presidio_anonymizer.operators import Custom, Encrypt, Hash, Keep, Mask, Redact, Replace

from spacy_piigate import GateError
from spacy_piigate.data.cells import to_valid_unicode
from spacy_piigate.data.yaml_file import read_yaml
from spacy_piigate.errors import check_names

DEFAULT = "DEFAULT"
HASH_KEY_VARIABLE = "PIIGATE_HASH_KEY"
# Stock Presidio refuses a key that it does not know anywhere but in nlp_configuration.
CONFIG_KEY = "pii_operators"
# Name: the operator, and its parameters with their defaults.
_OPERATORS: dict[str, tuple[type, dict[str, Any]]] = {
    "replace": (Replace, {"new_value": None}),
    # `RecordMasker` applies this one itself.
    "pseudonym": (Replace, {}),
    "redact": (Redact, {}),
    "mask": (Mask, {"masking_char": "*", "chars_to_mask": sys.maxsize, "from_end": False}),
    "hash": (Hash, {"hash_type": "sha256", "salt": None}),
    "encrypt": (Encrypt, {"key": None}),
    "keep": (Keep, {}),
    "custom": (Custom, {"lambda": None}),
}
_PROCESS_HASH_KEY = secrets.token_hex(32)


class _Operator(NamedTuple):
    name: str
    implementation: Any
    parameters: dict[str, Any]


def get_default_hash_key() -> str:
    return os.environ.get(HASH_KEY_VARIABLE, _PROCESS_HASH_KEY)


def read_operator_choices(config: str | Path | None) -> Mapping[str, Any]:
    """Return the choices by type in a Presidio YAML file."""
    section = (read_yaml(config) if config else {}).get("nlp_configuration") or {}
    choices = section.get(CONFIG_KEY) or {}
    if not isinstance(choices, Mapping):
        raise GateError(f"{CONFIG_KEY} must map types to operators, as in {{PERSON: hash}}.")
    return choices


class Operators:
    """`choices` maps a type, or DEFAULT, to a name, a function, an `OperatorConfig` or a mapping.

    Hashes are salted with `hash_key`, or else with the default one.
    """

    def __init__(self, choices: Mapping[str, Any] | None = None, hash_key: str | None = None):
        salt = get_default_hash_key() if hash_key is None else hash_key
        self._by_type = {
            entity_type: _build_operator(entity_type, choice, salt)
            for entity_type, choice in {DEFAULT: "replace", **(choices or {})}.items()
        }
        self.salts = [op.parameters["salt"] for op in self._by_type.values() if op.name == "hash"]
        self.has_random_salt = _PROCESS_HASH_KEY in self.salts

    def get_name(self, entity_type: str) -> str:
        return (self._by_type.get(entity_type) or self._by_type[DEFAULT]).name

    def replace(self, text: str, entity_type: str) -> str:
        name, operator, parameters = self._by_type.get(entity_type) or self._by_type[DEFAULT]
        try:
            return str(
                operator.operate(to_valid_unicode(text), {**parameters, "entity_type": entity_type})
            )
        except InvalidParamError as error:
            raise GateError(f"The operator {name!r} failed on {entity_type}: {error}.") from None


def _build_operator(entity_type: str, choice: Any, salt: str | bytes) -> _Operator:
    if isinstance(choice, OperatorConfig):
        choice = {**choice.params, "type": choice.operator_name}
    elif callable(choice):
        choice = {"type": "custom", "lambda": choice}
    arguments = dict(choice) if isinstance(choice, Mapping) else {"type": choice}
    name = str(arguments.pop("type", "replace"))
    check_names([name], _OPERATORS, "operator")
    operator_class, defaults = _OPERATORS[name]
    check_names(arguments, ["type", *defaults], f"parameter of {name}")
    operator, parameters = operator_class(), {**defaults, "salt": salt, **arguments}
    try:
        operator.validate(parameters)
        # A user's function may have side effects.
        if name != "custom":
            operator.operate("trial", parameters)
    except (InvalidParamError, TypeError) as error:
        hints = {"hash": " The hash key is the salt.", "custom": " It can be given only in Python."}
        raise GateError(
            f"Invalid parameters for operator {name!r} of entity type {entity_type!r}: "
            f"{str(error).rstrip('.')}.{hints.get(name, '')}"
        ) from None
    return _Operator(name, operator, parameters)
