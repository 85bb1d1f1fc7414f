"""Labelled rows. The label is the `pii` column, or a policy derives it from `spans`."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple

from ..errors import GateError
from ..gate.entities import get_entity_type
from .policy import DEFAULT_POLICY, Policy
from .record import Record, build_missing_column_error

WEIGHTED_COLUMN = "pii_sample_weighted"
_GROUP_COLUMNS = ("uid", "doc", "doc_id", "record_id", "meta.doc")
_BOOLEANS = {
    **dict.fromkeys("true t yes y 1 1.0".split(), True),
    **dict.fromkeys("false f no n 0 0.0".split(), False),
    **dict.fromkeys(["", "none", "null", "nan"]),
}


class Span(NamedTuple):
    start: int
    end: int
    entity: str
    counts: bool | None
    label: str
    # Whether the finding comes from a recognizer that a gate can skip. None if unspecified.
    gated: bool | None


@dataclass(slots=True)
class Labelled:
    """A record with its labels. `pii` is None if it is unknown, which never means clean."""

    record: Record
    pii: bool | None
    spans: list[Span] | None
    # Rows of one group belong to one record, so they are not independent.
    group: int

    @property
    def is_weighted(self) -> bool:
        return self.record.has(WEIGHTED_COLUMN)

    def get_range_label(self, start: int, end: int) -> bool | None:
        """Return the label of the text from `start` to `end`, or None if it is unknown."""
        if self.pii is False or (start, end) == (0, len(self.record.text)):
            return self.pii
        # Spans that do not explain the row's label cannot show that any range is clean.
        if not self.spans or combine_labels(span.counts for span in self.spans) is not self.pii:
            return None
        return combine_labels(
            span.counts for span in self.spans if span.start < end and span.end > start
        )


def compute_fingerprint(value: object) -> int:
    return int.from_bytes(blake2b(str(value).encode(errors="replace"), digest_size=7).digest())


def with_labels(
    records: Iterable[Record],
    policy: Policy = DEFAULT_POLICY,
    label_column: str | None = None,
    group_column: str | None = None,
) -> Iterator[Labelled]:
    """Yield each record with its label. A custom `policy` overrides `pii` in rows with spans."""
    for record in records:
        spans = _parse_spans(record, policy) if record.has("spans") else None
        if label_column or (record.has("pii") and (policy.is_default or spans is None)):
            pii = parse_boolean(record, label_column or "pii")
        elif record.has("spans"):
            pii = None if spans is None else combine_labels(span.counts for span in spans)
        else:
            raise build_missing_column_error(
                "pii", record.fields, record.location, "--label-column"
            )
        yield Labelled(record, pii, spans, compute_group_id(record, group_column))


def compute_group_id(record: Record, group_column: str | None) -> int:
    column = group_column or next(filter(record.has, _GROUP_COLUMNS), None)
    group = record.get(column) if column else None
    return compute_fingerprint(record.text if group in (None, "") else group)


def combine_labels(counted: Iterable[bool | None]) -> bool | None:
    """Return the label of a text from the `counts` values of its spans."""
    verdicts = set(counted)
    return True if True in verdicts else None if None in verdicts else False


def parse_boolean(record: Record, column: str) -> bool | None:
    value = str(record.get(column)).strip().lower()
    if value not in _BOOLEANS:
        raise GateError(f"{record.location}: {column!r} must be true/false, yes/no, 1/0 or empty.")
    return _BOOLEANS[value]


def _parse_spans(record: Record, policy: Policy) -> list[Span] | None:
    raw_spans = record.get_list("spans")
    try:
        return (
            None
            if raw_spans is None
            else [_parse_span(span, record.text, policy) for span in raw_spans]
        )
    except GateError as error:
        raise GateError(f"{record.location}: {error}") from None
    except KeyError, TypeError, ValueError, AttributeError:
        raise GateError(
            f"{record.location}: each span needs a label, and a start and an end in the text."
        ) from None


def _parse_span(span: dict[str, Any], text: str, policy: Policy) -> Span:
    start, end = int(span["start"]), int(span["end"])
    label = span.get("label") or span["entity_type"]
    if not 0 <= start < end <= len(text):
        raise ValueError
    has_explicit_counts = policy.is_default and "counts" in span
    counts = span["counts"] if has_explicit_counts else policy.is_counted(label, text[start:end])
    return Span(start, end, get_entity_type(label), counts, label, span.get("gated"))
