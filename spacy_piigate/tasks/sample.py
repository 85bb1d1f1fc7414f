"""Samples records from a corpus of any size, in one seeded pass."""

import heapq
import math
import random
import re
from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field

from ..data.labelled import WEIGHTED_COLUMN, compute_fingerprint
from ..data.record import Record
from ..errors import GateError


@dataclass(order=True)
class _Entry:
    key: float
    index: int
    record: Record = field(compare=False)
    person: str = field(compare=False)
    # Domain and weight. Only a record of the same stratum may replace `record`.
    stratum: tuple[str, float] = field(compare=False)
    candidate_count: int = field(default=1, compare=False)


def sample(
    records: Iterable[Record],
    size: int,
    *,
    seed: int = 0,
    min_chars: int = 0,
    max_chars: int | None = None,
    person_column: str | None = None,
    domain_column: str = "domain",
    quotas: Mapping[str, float] | None = None,
    tags_column: str = "tags",
    tag_weights: Mapping[str, float] | None = None,
) -> list[Record]:
    """Return a random sample in corpus order, which `quotas` or `tag_weights` make weighted.

    Each record gets a random key scaled by its weight, and the highest keys are kept. A person's
    records share one key, so the probability of selecting a person is independent of their record
    count.
    """
    if size < 1:
        raise GateError("The sample's size must be at least 1.")
    capacities = _allocate_counts(size, _validate_weights(quotas, "quotas") or {"": 1})
    weights = _validate_weights(tag_weights, "tag_weights")
    heaps: dict[str, list[_Entry]] = {domain: [] for domain in capacities}
    entries: dict[str, _Entry] = {}
    rng = random.Random(seed)
    for index, record in enumerate(records):
        domain = get_domain(record, domain_column, quotas) if quotas else ""
        tags = _parse_tags(record, tags_column) if weights else []
        if tags_column == domain_column:
            tags = [tag for tag in tags if tag != domain]
        weight = math.prod(weights.get(tag, 1) for tag in tags)
        person = record.get(person_column) if person_column else None
        person = f"row {index}" if person in (None, "") else f"person {person}"
        if not (
            capacities.get(domain)
            and weight
            and min_chars <= len(record.text) <= (max_chars or math.inf)
        ):
            continue
        if entry := entries.get(person):
            entry.candidate_count += entry.stratum == (domain, weight)
            if entry.stratum == (domain, weight) and rng.random() < 1 / entry.candidate_count:
                entry.record = record
            continue
        uniform = (compute_fingerprint((seed, person)) + 1) / 2**56
        entries[person] = _Entry(
            math.log(uniform) / weight, index, record, person, (domain, weight)
        )
        heapq.heappush(heaps[domain], entries[person])
        if len(heaps[domain]) > capacities[domain]:
            del entries[heapq.heappop(heaps[domain]).person]
    chosen = [entry.record for entry in sorted(entries.values(), key=lambda entry: entry.index)]
    for record in chosen if quotas or weights else ():
        record.fields[WEIGHTED_COLUMN] = True
    return chosen


def get_domain(record: Record, column: str, quotas: Mapping[str, float]) -> str:
    """Return the value of `column`, or else its first tag, that has a quota, or "" if none has."""
    quota_domains = {str(name).lower() for name, quota in quotas.items() if quota}
    names = [str(record.get(column)).strip().lower(), *_parse_tags(record, column)]
    return next((name for name in names if name in quota_domains), "")


def _validate_weights(weights: Mapping[str, float] | None, name: str) -> dict[str, float]:
    if not isinstance(weights or {}, Mapping) or not all(
        isinstance(weight, int | float) and 0 <= weight < math.inf
        for weight in (weights or {}).values()
    ):
        raise GateError(f"{name} must map names to numbers of 0 or more, as in {{legal: 0.2}}.")
    return {str(key).lower(): weight for key, weight in (weights or {}).items()}


def _allocate_counts(size: int, quotas: Mapping[str, float]) -> dict[str, int]:
    """Return integer counts that are proportional to `quotas` and sum to `size`."""
    exact = {domain: size * quota / (sum(quotas.values()) or 1) for domain, quota in quotas.items()}
    counts = {domain: int(count) for domain, count in exact.items()}
    for domain in sorted(exact, key=lambda domain: counts[domain] - exact[domain])[
        : size - sum(counts.values())
    ]:
        counts[domain] += 1
    return counts


def _parse_tags(record: Record, column: str) -> list[str]:
    """Return the distinct tags in `column`, in their original order."""
    value = record.get(column)
    tags = value if isinstance(value, list) else re.split(r"[,;|]", str(value or ""))
    return list(dict.fromkeys(str(tag).strip(" \t\r\n[]'\"").lower() for tag in tags))
