"""The user's corpus: sampling, script detection and the split by record."""

import heapq
import unicodedata
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from math import ceil

from ...data.labelled import WEIGHTED_COLUMN, Labelled, Span, compute_fingerprint, compute_group_id
from ...data.record import Record
from ...errors import GateError
from ..teacher import LabelledRange

MAX_CHARACTERS = 10_000_000
_MIN_CHARACTERS = 10_000
# A larger ratio is used if a rare type needs it.
_HELD_OUT_RATIOS = (1 / 3, 1 / 2, 2 / 3)
_MIN_SCRIPT_RATIO = 0.01
_UNSPACED_SCRIPTS = {"Cjk", "Hiragana", "Katakana", "Thai", "Lao", "Khmer", "Myanmar", "Tibetan"}
_MAX_UNSPACED_RATIO = 0.1
# The scripts whose words `compile_multiscript_token` does not split.
_SPACED_SCRIPTS = """Latin Greek Cyrillic Armenian Hebrew Arabic Syriac Thaana Devanagari Bengali
    Gurmukhi Gujarati Oriya Tamil Telugu Kannada Malayalam Sinhala Georgian Hangul
    Ethiopic""".split()


def _count_records_by_type(rows: Iterable[Labelled]) -> Counter[str]:
    pairs = {(span.entity, row.group) for row in rows for span in row.spans or ()}
    return Counter(name for name, _ in pairs)


class Corpus:
    """Entire records in seeded random order, up to `max_characters`, without duplicate texts."""

    def __init__(
        self, records: Iterable[Record], group_column: str | None, max_characters: int, seed: int
    ) -> None:
        by_rank: dict[int, list[Record]] = {}
        ranks: list[int] = []
        seen: set[str] = set()
        self.character_count, cutoff = 0, -1
        for record in records:
            if record.has(WEIGHTED_COLUMN):
                raise GateError(
                    "This is a weighted sample. A guarantee needs a plain one: draw it again "
                    "without quotas or tag weights."
                )
            text = record.text
            rank = compute_fingerprint((seed, compute_group_id(record, group_column)))
            if rank <= cutoff or not text.strip() or text in seen:
                continue
            if rank not in by_rank:
                heapq.heappush(ranks, rank)
            by_rank.setdefault(rank, []).append(Record({"": text}, "", record.source, record.line))
            seen.add(text)
            self.character_count += len(text)
            while self.character_count > max_characters:
                for dropped in by_rank.pop(cutoff := heapq.heappop(ranks)):
                    seen.remove(dropped.text)
                    self.character_count -= len(dropped.text)
        self._is_truncated, self.record_count = cutoff >= 0, len(by_rank)
        ordered = enumerate(sorted(by_rank, reverse=True))
        self._rows = [
            Labelled(r, None, [], group) for group, rank in ordered for r in by_rank[rank]
        ]
        self.texts = [row.record.text for row in self._rows]

    def check_size(self, min_held_out: int) -> None:
        """Raise if `min_held_out` records cannot be held out, even if each has every type."""
        min_records = ceil(min_held_out / _HELD_OUT_RATIOS[-1])
        if self.record_count < min_records or self.character_count < _MIN_CHARACTERS:
            remedy = "Raise --max-characters" if self._is_truncated else "Add text"
            raise GateError(
                f"Learning needs at least {_MIN_CHARACTERS:,} characters, and {min_records} "
                "distinct records with a finding of each type. There are "
                f"{self.character_count:,} characters in {self.record_count} records. {remedy}. "
                "The teacher was not run."
            )

    def detect_scripts(self) -> tuple[str, ...]:
        characters: Counter[str] = Counter()
        for text in self.texts:
            characters.update(text)
        letters: Counter[str] = Counter()
        for character, count in characters.items():
            if character.isalpha():
                letters[unicodedata.name(character, "?").split()[0].title()] += count
        scripts = [
            name for name in _SPACED_SCRIPTS if letters[name] > _MIN_SCRIPT_RATIO * letters.total()
        ]
        if (
            not scripts
            or sum(letters[n] for n in _UNSPACED_SCRIPTS) > _MAX_UNSPACED_RATIO * letters.total()
        ):
            raise GateError(
                "A gate cannot be learned from this text: it needs letters, and spaces between "
                "words, which Chinese, Japanese and Thai lack. Run that NER ungated. The teacher "
                "was not run."
            )
        return tuple(scripts)

    def set_labels(
        self, findings: Sequence[Sequence[LabelledRange]], types: Mapping[str, str]
    ) -> None:
        """Set each row's spans to its `findings` whose label `types` maps to a type."""
        for row, entities in zip(self._rows, findings, strict=True):
            typed = {(start, end, types[label]) for start, end, label in entities if label in types}
            row.spans = [
                Span(start, end, name, True, name, True)
                for start, end, name in sorted(typed)
                # A NER occasionally reports a line break, which has no token and cannot leak.
                if row.record.text[start:end].strip()
            ]

    def split(
        self, types: Sequence[str], min_held_out: int
    ) -> tuple[list[Labelled], list[Labelled], list[str]]:
        """Return the training rows, the held-out rows and the types with too few held out."""

        def count_rare_types(held_out: list[Labelled]) -> list[int]:
            counts = _count_records_by_type(held_out)
            # Prefer a margin: at exactly `min_held_out` records, no finding may be lost.
            return [
                sum(counts[name] < minimum for name in types)
                for minimum in (min_held_out, 1.5 * min_held_out)
            ]

        boundaries = (int(self.record_count * (1 - ratio)) for ratio in _HELD_OUT_RATIOS)
        held_out = min(
            ([row for row in self._rows if row.group >= boundary] for boundary in boundaries),
            key=count_rare_types,
        )
        counts = _count_records_by_type(held_out)
        rare_types = [name for name in types if counts[name] < min_held_out]
        return self._rows[: len(self._rows) - len(held_out)], held_out, rare_types

    def describe_shortage(self, rare_types: Sequence[str], min_held_out: int) -> str:
        """Return a message that estimates how much text each of `rare_types` needs."""
        counts = _count_records_by_type(self._rows)
        min_records = ceil(1.1 * min_held_out / _HELD_OUT_RATIOS[-1])
        size = self.character_count
        parts = [
            f"{name} is in {count} (about {round(size * max(min_records / count, 1.1), -3):,.0f} "
            "characters of such text would do)"
            if (count := counts[name])
            else f"{name} is in none"
            for name in sorted(rare_types, key=lambda name: -counts[name])[:8]
        ]
        suffix = f", and {len(rare_types) - 8} more types" * (len(rare_types) > 8)
        return (
            f"A guarantee for a type needs about {min_records} records that have it. "
            f"Of these {self.record_count}, {', '.join(parts)}{suffix}."
        )
