"""Collects P(PII) scores of labelled rows, without storing their text."""

from array import array
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
from numpy.typing import NDArray

from ..data.labelled import Labelled, compute_fingerprint
from ..gate.entities import PII
from ..gate.rule import Gate
from ..scorers.base import Cascade
from ..scorers.linear_head import HeadScorer

_MAX_CACHE_SIZE = 200_000


def compute_min_by_record(
    scores: Sequence[float], texts: Sequence[int], groups: Sequence[int]
) -> NDArray[np.float64]:
    """Return each record's minimum score, which decides a leak. Duplicate texts count once."""
    indices = np.argsort(scores)
    for keys in (texts, groups):
        indices = indices[np.sort(np.unique(np.array(keys)[indices], return_index=True)[1])]
    return np.array(scores)[indices]


class PositiveScores:
    """The scores of positive examples, each with its record group and text hash."""

    def __init__(self) -> None:
        self._scores, self._groups, self._texts = array("d"), array("q"), array("q")

    def add(self, score: float, row: Labelled) -> None:
        self._scores.append(score)
        self._groups.append(row.group)
        self._texts.append(compute_fingerprint(row.record.text))

    def compute_record_scores(self) -> NDArray[np.float64]:
        return compute_min_by_record(self._scores, self._texts, self._groups)


class PolicyScores:
    """The score and label of each labelled segment: a text, or a passage at that unit."""

    def __init__(self) -> None:
        self.probs, self.labels, self.positives = array("d"), array("b"), PositiveScores()

    def add(self, gate: Gate, rows: list[Labelled]) -> None:
        segments = list(gate.iter_segments([row.record.text for row in rows]))
        probs = gate.score_types([text for _, _, text in segments])[PII]
        for (row_index, span, _), prob in zip(segments, probs.tolist(), strict=True):
            if (label := rows[row_index].get_range_label(*span)) is not None:
                self.probs.append(prob)
                self.labels.append(label)
            if label:
                self.positives.add(prob, rows[row_index])


@dataclass(frozen=True)
class _CachingHeadScorer(HeadScorer):
    cache: dict[int, float] = field(default_factory=dict)

    def predict(self, texts: Iterable[str]) -> NDArray[np.float64]:
        if len(self.cache) > _MAX_CACHE_SIZE:
            self.cache.clear()
        keyed = [(compute_fingerprint(text), text) for text in texts]
        if missing := {key: text for key, text in keyed if key not in self.cache}:
            self.cache.update(zip(missing, super().predict(list(missing.values())), strict=True))
        return np.array([self.cache[key] for key, _ in keyed])


def add_head_cache(gate: Gate) -> Gate:
    """Cache the scores of the gate's head, for tasks that decide on a text several times."""
    if not isinstance(scorer := gate.scorer, Cascade):
        return gate
    return replace(gate, scorer=replace(scorer, second=_CachingHeadScorer(**vars(scorer.second))))
