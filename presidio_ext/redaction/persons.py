"""The persons that are masked in one record: where their names recur, and their pseudonyms."""

import re
from collections import Counter, defaultdict
from collections.abc import Hashable, Iterator, Sequence
from itertools import pairwise

from spacy.lang.en.stop_words import STOP_WORDS

from spacy_piigate.data.column_names import is_known_name
from spacy_piigate.ranges import build_coverage_mask, merge_ranges

from .alignment import iter_outside
from .finder import Finding
from .keys import select_possible_names

_WORD = re.compile(r"[^\W\d_]+")
_TITLE_OR_POSSESSIVE = re.compile(r"^(?:(?:mr|mrs|ms|mx|miss|dr|prof)\b\.?\s+)+(?=\w)|['’]s$")
_WORD_GAP = re.compile(r"\.?\s{1,3}|['’._-]")


def _split_name(name: str) -> list[str]:
    return _WORD.findall(_TITLE_OR_POSSESSIVE.sub("", name.casefold()))


class Persons:
    def __init__(self) -> None:
        # Each name is the set of its case-folded words.
        self._names_by_word: dict[str, set[frozenset[str]]] = defaultdict(set)
        self._adjacent_words: set[tuple[str, str]] = set()
        self._is_possible_name: dict[str, bool] = {}

    def add(self, name: str) -> None:
        words = _split_name(name)
        for word in (word_set := frozenset(words)):
            self._names_by_word[word].add(word_set)
        if not name.islower():
            self._adjacent_words.update(pairwise(words))

    def resolve(self, name: str) -> Hashable:
        """Return the one longest known name that contains all words of `name`, or else its own."""
        if not (words := frozenset(_split_name(name))):
            return name
        candidates = min((self._names_by_word.get(word, set()) for word in words), key=len)
        containing = [candidate for candidate in candidates if words <= candidate] or [words]
        longest = max(containing, key=len)
        return longest if all(candidate <= longest for candidate in containing) else words

    def find_recurring(self, text: str, masked: Sequence[Finding]) -> list[Finding]:
        """Return the known names in `text`, and their parts, that `masked` does not cover."""
        if not self._names_by_word:
            return []
        holes = merge_ranges((finding[:2] for finding in masked), len(text))
        unmasked = " ".join(text[start:end] for start, end in iter_outside(0, len(text), holes))
        if self._names_by_word.keys().isdisjoint(_WORD.findall(unmasked.casefold())):
            return []
        mask = build_coverage_mask(holes, len(text))
        return [
            Finding(run[0].start(), run[-1].end(), "PERSON", 1.0, "recurrence")
            for run in self._iter_runs(text)
            if not all(mask[word.start()] for word in run) and (run[1:] or self._is_name(run[0][0]))
        ]

    def _iter_runs(self, text: str) -> Iterator[list[re.Match[str]]]:
        """Yield the known words of `text`, grouped where they follow each other as in a name."""
        run: list[re.Match[str]] = []
        for word in (m for m in _WORD.finditer(text) if m[0].casefold() in self._names_by_word):
            if run and not (
                (run[-1][0].casefold(), word[0].casefold()) in self._adjacent_words
                and _WORD_GAP.fullmatch(text, run[-1].end(), word.start())
            ):
                yield run
                run = []
            run.append(word)
        yield from [run] if run else ()

    def _is_name(self, word: str) -> bool:
        """Will Page must not take every "will" and "page" with him."""
        key = word.casefold()
        if len(key) == 1 or is_known_name(key):
            return False
        if key in STOP_WORDS:
            return word.istitle() and frozenset([key]) in self._names_by_word[key]
        if not (word.islower() or word.isupper()):
            return True
        if len(key) == 2:
            return False
        if key not in self._is_possible_name:
            self._is_possible_name[key] = bool(select_possible_names([key]))
        return self._is_possible_name[key]


class Pseudonyms:
    """Numbers the entities of one record, by type and first appearance."""

    def __init__(self, persons: Persons) -> None:
        self._persons, self._counts = persons, Counter[str]()
        self._by_text: dict[tuple[str, str], str] = {}
        self._by_entity: dict[tuple[str, Hashable], str] = {}

    def assign(self, entity_type: str, text: str) -> str:
        key = entity_type, " ".join(text.casefold().split())
        if key not in self._by_text:
            entity = (entity_type, self._persons.resolve(text)) if entity_type == "PERSON" else key
            if entity not in self._by_entity:
                self._counts[entity_type] += 1
                self._by_entity[entity] = f"<{entity_type}_{self._counts[entity_type]}>"
            self._by_text[key] = self._by_entity[entity]
        return self._by_text[key]
