"""Resolves a NER's labels to the types that a gate must rule out before it skips that NER."""

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field

from ..errors import check_names
from .entities import ENTITY_TYPES, NON_IDENTIFYING_LABELS, get_entity_type, to_label_key
from .rule import Gate

Label = str | tuple[str, str]
"""A label, or the pair (NER's label, reported label) if a config or a ruler renames it."""


def get_label_names(labels: Iterable[Label]) -> set[str]:
    return {name for label in labels for name in ([label] if isinstance(label, str) else label)}


def describe_unguarded_ner(skips_everything: bool) -> str:
    """Return the warning for a NER that has no guarded label."""
    if skips_everything:
        return "may_miss waives every label of the NER, so the gate skips it on almost every text."
    return (
        "No label of the NER maps to a guarded type, so the gate skips nothing. Check the label "
        "mapping, and the settings types and entities."
    )


@dataclass(frozen=True)
class TypeResolver:
    """A gate, with the user's waived labels (`may_miss`) and label-to-type mapping (`types`)."""

    gate: Gate
    may_miss: Collection[str] = ()
    types: Mapping[str, str] = field(default_factory=dict)

    def __post_init__(self) -> None:
        known_types = sorted(
            filter(self.gate.supports_type, {*self.gate.thresholds, *self.gate.rules_out})
        )
        check_names(map(self.gate.resolve_type, self.types.values()), known_types, "type in types")

    def resolve_type(self, label: str) -> str:
        key = to_label_key(label)
        mapped = (target for name, target in self.types.items() if to_label_key(name) == key)
        return self.gate.resolve_type(next(mapped, label))

    def is_waived(self, label: Label, requested: Collection[str] = ()) -> bool:
        """Return whether `label` is waived. A type waives its labels, but a label only itself."""
        original, alias = (label, label) if isinstance(label, str) else label
        names = {to_label_key(name) for name in (original, alias, self.resolve_type(alias))}
        return names.isdisjoint(map(to_label_key, requested)) and not names.isdisjoint(
            map(to_label_key, self.may_miss)
        )

    def get_guarded_types(
        self, labels: Iterable[Label], requested: Collection[str] = ()
    ) -> frozenset[str]:
        """Return the types to guard for `labels`. Those in `requested` override `may_miss`."""
        guarded_types: set[str] = set()
        for label in labels:
            types = self._resolve_types(label)
            if not self.is_waived(label, requested):
                guarded_types |= types
            # NER reports birth dates and many identifiers as dates, even if those are waived.
            if "DATE_TIME" in types:
                implied = filter(self.gate.supports_type, ("DATE_OF_BIRTH", "ID"))
                guarded_types.update(
                    name for name in implied if not self.is_waived(name, requested)
                )
        return frozenset(guarded_types)

    def resolve_entities(self, entities: Collection[str] | None) -> frozenset[str]:
        """Return the types to guard for a NER that reports `entities`, by default the gate's."""
        guarded = self.get_guarded_types(entities or self.gate.entities, entities or ())
        self.check_waivers([*self.gate.thresholds, *(entities or ())])
        self.gate.check_ready(guarded)
        return guarded

    def check_waivers(self, labels: Iterable[str]) -> None:
        known_labels = {*ENTITY_TYPES, *NON_IDENTIFYING_LABELS, *self.types, *labels}
        keys = set(map(to_label_key, known_labels))
        unknown = (
            name for name in self.may_miss if to_label_key(get_entity_type(name)) not in keys
        )
        check_names(unknown, sorted(known_labels)[:60], "may_miss type")

    def _resolve_types(self, label: Label) -> set[str]:
        original, alias = (label, label) if isinstance(label, str) else label
        original_type, alias_type = self.resolve_type(original), self.resolve_type(alias)
        # Renaming CARDINAL to ID does not make the gate detect every number, unless the `types`
        # setting or a teacher confirms the mapping.
        is_confirmed = alias in self.types or (
            self.gate.supports_type(alias) and alias not in ENTITY_TYPES
        )
        if (
            original in NON_IDENTIFYING_LABELS
            and not self.gate.supports_type(original_type)
            and not is_confirmed
        ):
            return {original_type}
        return set(filter(self.gate.supports_type, (original_type, alias_type))) or {alias_type}
