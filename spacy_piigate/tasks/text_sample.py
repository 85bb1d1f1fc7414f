"""Estimates the ratio of text that a gate sends to the NER, from a bounded sample."""

import heapq
from collections.abc import Collection, Iterable, Iterator

from ..data.labelled import Labelled, compute_fingerprint
from ..gate.rule import Gate

_MAX_TEXTS, _MAX_CHARS = 2000, 1_000_000


class TextSample:
    """A bounded random sample of the texts that pass through `watch`."""

    def __init__(self) -> None:
        self._heap: list[tuple[int, str]] = []
        self._character_count = 0

    def observe_rows(self, rows: Iterable[Labelled]) -> Iterator[Labelled]:
        for row_index, row in enumerate(rows):
            heapq.heappush(self._heap, (compute_fingerprint(row_index), row.record.text))
            self._character_count += len(row.record.text)
            while len(self._heap) > (_MAX_TEXTS if self._character_count < _MAX_CHARS else 20):
                self._character_count -= len(heapq.heappop(self._heap)[1])
            yield row

    def measure_ratios(self, gate: Gate, types: Collection[str]) -> dict[str, float]:
        """Return the ratio of texts that `gate` skips, and of characters that the NER examines."""
        texts = [text for _, text in self._heap]
        pairs = list(zip(texts, gate.decide_types(texts, types), strict=True))
        ranges = (span for pair in pairs for span in gate.add_ner_context(*pair).ranges)
        examined_count = sum(end - start for start, end in ranges)
        return {
            "texts_skipped": sum(decision.skip for _, decision in pairs) / max(len(texts), 1),
            "examined_share": examined_count / max(sum(map(len, texts)), 1),
        }
