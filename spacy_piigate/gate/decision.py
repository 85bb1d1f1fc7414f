"""The result types of a gate: `Decision` and `EntitySpan`."""

from dataclasses import dataclass, replace
from typing import NamedTuple

from ..ranges import Range


class EntitySpan(NamedTuple):
    """An entity with character offsets. `is_accepted` marks one that the gate reported itself."""

    start: int
    end: int
    label: str
    score: float = 1.0
    is_accepted: bool = False

    def with_range(self, start: int, end: int) -> EntitySpan:
        return self._replace(start=start, end=end)


@dataclass(frozen=True, slots=True)
class Decision:
    """`ranges` are the flagged parts of the text: none of it if `skip`, else some or all.

    `entities` are the persons, locations and identifiers in them above `accept_threshold`.
    `names` (persons and locations) and `identifiers` are the ranges that are more likely than not.
    `unsupported` are those in which the gate's scores are not valid, such as another language.
    `possible_persons` are all that are flagged as a person.
    """

    prob: float
    skip: bool
    reason: str
    ranges: tuple[Range, ...] = ()
    names: tuple[Range, ...] = ()
    identifiers: tuple[Range, ...] = ()
    entities: tuple[EntitySpan, ...] = ()
    unsupported: tuple[Range, ...] = ()
    possible_persons: tuple[Range, ...] = ()

    def force_full_ner(self, text: str, reason: str | None = None) -> Decision:
        """Return the decision to run the NER on all of `text`, and to accept nothing."""
        ranges = ((0, len(text)),)
        return replace(self, skip=False, reason=reason or self.reason, ranges=ranges, entities=())

    def is_partial(self, text: str) -> bool:
        """Return whether any of `text` is outside `ranges`."""
        return self.ranges != ((0, len(text)),)
