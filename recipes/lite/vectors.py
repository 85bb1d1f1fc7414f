"""The lexicon, with features from the word vectors of `en_core_web_lg`."""

from functools import cache, cached_property

import numpy as np
import spacy
from numpy.typing import NDArray

from spacy_piigate.scorers.lite.words import TOKEN, normalize_word

_UNSEEN_RANK = 1_000_000


class WordVectors:
    def __init__(self) -> None:
        vocab = spacy.load("en_core_web_lg", enable=[], exclude=["ner", "parser"]).vocab
        self._table = np.asarray(vocab.vectors.data)
        # For each word: the frequency rank and vector row of its lower, Title and UPPER forms.
        forms: dict[str, list[tuple[int, int]]] = {"": [(_UNSEEN_RANK, -1)] * 3}
        for rank, (key, row) in enumerate(vocab.vectors.key2row.items()):
            word = vocab.strings[key]
            case = 1 if word.istitle() else 2 if word.isupper() else 0
            is_eligible = (word.isalpha() and (case or word.islower())) or len(word) <= 3
            if (
                is_eligible
                and word.strip()
                and all(map(TOKEN.fullmatch, [word, normalize_word(word)]))
            ):
                entries = forms.setdefault(normalize_word(word), [(_UNSEEN_RANK, -1)] * 3)
                entries[case] = min(entries[case], (rank, row))
        self.words = list(forms)
        self.lexicon = {word: row for row, word in enumerate(self.words) if word}
        self._ranks, self._rows = np.array(list(forms.values())).transpose(2, 0, 1)

    def _get_unit_vectors(self, rows: NDArray[np.int64]) -> NDArray[np.float32]:
        vectors = self._table[rows] * (rows >= 0)[:, None]
        return np.asarray(vectors / (np.linalg.norm(vectors, axis=1, keepdims=True) + 1e-6))

    def build_features(self) -> NDArray[np.float32]:
        """Return a row per word: lowercase vector, capitalised vector and each form's frequency."""
        lower, title, upper = self._rows.T
        capital = np.where((title < 0) | (self._ranks[:, 2] < self._ranks[:, 1]), upper, title)
        frequency = np.log(_UNSEEN_RANK / (self._ranks + 100)) / 2
        contrast = frequency - frequency.max(axis=1, keepdims=True)
        parts = [
            8 * self._get_unit_vectors(lower),
            8 * self._get_unit_vectors(capital),
            frequency,
            3 * contrast,
        ]
        return np.hstack(parts, dtype=np.float32)

    def is_proper(self, word: str) -> bool:
        """Return whether `word` is more frequent in title case than in lowercase."""
        lower, title, _ = self._ranks[self.lexicon.get(normalize_word(word), 0)]
        return bool(title < lower)

    def get_rank(self, word: str) -> int:
        return int(self._ranks[self.lexicon.get(normalize_word(word), 0)].min())

    def list_common_words(self) -> list[str]:
        """Return the words that are clearly more frequent in lowercase, by descending frequency."""
        lower, title, upper = self._ranks.T
        rows = np.flatnonzero(lower * 1.6 < np.minimum(title, upper))
        return [word for row in rows if len(word := self.words[row]) > 2 and word.isalpha()]

    def find_nearest(self, seeds: list[str], count: int) -> list[str]:
        """Return the `count` words nearest to the mean vector of `seeds`."""
        rows = [
            self.lexicon[key] for seed in seeds if (key := normalize_word(seed)) in self.lexicon
        ]
        vectors = self._dominant_form_vectors
        return [
            self.words[row] for row in np.argsort(-(vectors @ vectors[rows].mean(axis=0)))[:count]
        ]

    @cached_property
    def _dominant_form_vectors(self) -> NDArray[np.float32]:
        return self._get_unit_vectors(
            self._rows[np.arange(len(self.words)), self._ranks.argmin(axis=1)]
        )


@cache
def load_word_vectors() -> WordVectors:
    return WordVectors()
