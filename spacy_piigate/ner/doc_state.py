"""What the gate passes to the NER backends about a text, and the notes that they pass back.

For a doc this is kept in its user data, from the gate until the last target has run. It holds plain
values, as a component in between may copy or serialize the doc, and a worker sends it back.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

from spacy.tokens import Doc

from ..gate.decision import Decision, EntitySpan
from ..ranges import Range

# The form of an extension's key. For any other, `Doc.from_docs` would quote the text in a warning.
STATE_KEY: Any = ("._.", "pii_gate_pending", None, None)


class GatedText(NamedTuple):
    """A text with the fields of its `Decision`. If `flags` is None, it needs the ungated NER."""

    text: str
    flags: Sequence[Range] | None = None
    names: Sequence[Range] = ()
    identifiers: Sequence[Range] = ()
    entities: Sequence[EntitySpan] = ()
    unsupported: Sequence[Range] = ()
    possible_persons: Sequence[Range] = ()

    @classmethod
    def from_decision(cls, text: str, decision: Decision | None, unit: str) -> GatedText:
        if decision is None:
            return cls(text)
        entities = decision.entities if unit == "span" else ()
        flags = decision.ranges if decision.is_partial(text) or entities else None
        others = decision.unsupported, decision.possible_persons
        return cls(text, flags, decision.names, decision.identifiers, entities, *others)


def set_state(doc: Doc, text: GatedText, **notes: Any) -> Doc:
    plain = text._replace(entities=list(map(tuple, text.entities)))  # type: ignore[arg-type]
    doc.user_data[STATE_KEY] = plain._asdict() | notes
    return doc


def get_gated_text(doc: Doc) -> GatedText:
    text = GatedText(*(doc.user_data[STATE_KEY][field] for field in GatedText._fields))
    return text._replace(entities=list(map(EntitySpan._make, text.entities)))


def get_notes(doc: Doc, key: str) -> list[Any]:
    return list(doc.user_data[STATE_KEY].get(key, ()))


def add_notes(doc: Doc, key: str, *values: Any) -> None:
    doc.user_data[STATE_KEY][key] = [*get_notes(doc, key), *values]


def get_ranges(doc: Doc, key: str) -> list[Range]:
    """Return the character ranges that are noted as "examined" or "accepted"."""
    return [(start, end) for start, end in get_notes(doc, key)]
