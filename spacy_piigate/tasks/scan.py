"""The gate's decision for each row."""

from collections.abc import Collection, Iterable, Iterator, Mapping
from math import isnan
from typing import Any

from ..batching import iter_batches
from ..data.record import Record
from ..gate.rule import Gate
from ..gate.stats import Stats
from ..gate.type_resolver import TypeResolver


def scan(
    gate: Gate,
    records: Iterable[Record],
    entities: list[str] | None = None,
    stats: Stats | None = None,
    may_miss: Collection[str] = (),
    types: Mapping[str, str] | None = None,
) -> Iterator[dict[str, Any]]:
    """Yield each record's fields, plus `pii_prob`, `pii_skip` and `pii_reason`."""
    guarded_types = TypeResolver(gate, may_miss, types or {}).resolve_entities(entities)
    for batch in iter_batches(records, 1024, lambda record: len(record.text), 2_000_000):
        decisions = gate.decide_types([record.text for record in batch], guarded_types)
        for record, decision in zip(batch, decisions, strict=True):
            if stats:
                stats.record(record.text, gate.add_ner_context(record.text, decision))
            row: dict[str, Any] = {
                # JSON has no NaN.
                "pii_prob": None if isnan(decision.prob) else decision.prob,
                "pii_skip": decision.skip,
                "pii_reason": decision.reason,
            }
            if gate.unit == "passage":
                row["pii_ranges"] = [list(span) for span in decision.ranges]
            yield record.fields | row
