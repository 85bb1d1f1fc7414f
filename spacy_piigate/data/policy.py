"""Which span labels count as PII."""

import re
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path

from ..errors import GateError, check_list, check_names
from ..gate.entities import ENTITY_TYPES, POLICY_TYPES, get_entity_type
from .yaml_file import read_yaml

_LOCAL_ADDRESS_LABELS = (
    "city county street_address address postcode zip_code zip coordinate".split()
)
_UNCOUNTED_LABELS = """state country blood_type education_level employment_status gender occupation
sexuality title""".split()


@dataclass(frozen=True)
class Policy:
    verdicts: Mapping[str, bool]
    # The minimum value at which a label counts, such as 90 for an age.
    counted_from: Mapping[str, float]
    is_default: bool = False

    @staticmethod
    def read(path: str | Path) -> Policy:
        settings = read_yaml(path)
        check_names(settings, ("counted", "not_counted", "counted_from"), "policy key")
        counted, not_counted = (
            {label.lower() for label in check_list(settings.get(key, ()), key)}
            for key in ("counted", "not_counted")
        )
        if conflicts := counted & not_counted:
            raise GateError(
                f"{path} lists {', '.join(sorted(conflicts))} as both counted and not_counted."
            )
        try:
            minimums = {
                label.lower(): float(minimum)
                for label, minimum in settings.get("counted_from", {}).items()
            }
        except AttributeError, TypeError, ValueError:
            raise GateError(
                f"{path}: counted_from maps labels to numbers, as in {{age: 90}}."
            ) from None
        return Policy({label: label in counted for label in counted | not_counted}, minimums)

    def is_counted(self, label: str, text: str) -> bool | None:
        """Return whether a span counts as PII, or None if `label` is ambiguous.

        A LOCATION may be a town or a country.
        """
        label = label.lower()
        if label in self.counted_from:
            if number := re.search(r"\d+", text):
                return int(number[0][:9]) >= self.counted_from[label]
            return None if re.search(r"(?i)ninet(y|ie)|hundred", text) or not text else False
        if label in self.verdicts:
            return self.verdicts[label]
        if not self.is_default:
            raise GateError(
                f"the policy does not list the label {label!r}. Add it to counted or not_counted."
            )
        entity = get_entity_type(label)
        return entity in POLICY_TYPES if entity in ENTITY_TYPES and entity != "LOCATION" else None

    def get_fully_counted_types(self) -> tuple[str, ...]:
        """Return the entity types that a head fitted to this policy can rule out."""
        if self.is_default:
            return POLICY_TYPES
        partial_types = {
            get_entity_type(label)
            for label in (*self.verdicts, *self.counted_from)
            if not self.verdicts.get(label)
        }
        # Counting cities does not cover countries, so such a type must be counted by its own name.
        complete_types = {
            entity
            for label in self.verdicts
            if (entity := get_entity_type(label)) in POLICY_TYPES or entity.lower() == label
        }
        return tuple(sorted(complete_types - partial_types))


DEFAULT_POLICY = Policy(
    {**dict.fromkeys(_LOCAL_ADDRESS_LABELS, True), **dict.fromkeys(_UNCOUNTED_LABELS, False)},
    {"age": 90},
    is_default=True,
)
