"""Generates random text in other languages, to train the network's foreign-text output."""

import random
from collections import Counter
from collections.abc import Sequence

import numpy as np
from spacy.util import get_lang_class

from ...gate.unsupported_text import compile_unusual_character_pattern
from ...scorers.lite.words import normalize_word
from .vocabulary import PublicWords

# Duplicate entries increase a language's sampling weight.
_LANGUAGES = """en en en en en es es fr fr de de it it pt pt nl sv da nb fi pl cs sl hr hu ro tr id
tl ca et lt lv sq ru ru uk uk bg sr mk ky ar fa ur hi mr ne he el""".split()
_NEIGHBOUR_COUNT = 3000


class ForeignTextGenerator:
    """`counts` has the corpus's word counts, keyed by `normalize_word`."""

    def __init__(
        self, counts: Counter[str], public: PublicWords, language: str, scripts: Sequence[str]
    ) -> None:
        self._corpus_words = [word for word in counts if word.isalpha()]
        self._letters = sorted({letter for word in self._corpus_words for letter in word})
        self._counts, self._public = counts, public
        self._rows = {word: row for row, word in enumerate(public.words)}
        self._is_other_script = compile_unusual_character_pattern(tuple(scripts)).search
        words = {
            code: self._build_word_lists(code)
            for code in dict.fromkeys(_LANGUAGES)
            if code != language
        }
        self._languages = [words[code] for code in _LANGUAGES if all(words.get(code, [[]]))]

    def _build_word_lists(self, code: str) -> tuple[list[str], list[str], list[str]]:
        """Return the function words, distinctive words and content words of language `code`.

        Function words are sorted by length. Distinctive words are those of them that are rare in
        the corpus, and content words add their nearest neighbours.
        """
        stop_words = sorted(get_lang_class(code).Defaults.stop_words, key=lambda w: (len(w), w))
        function_words = [w for w in stop_words if w.isalpha() and not self._is_other_script(w)]
        distinctive = [
            word for word in function_words if self._is_rare_in_corpus(word) and len(word) > 1
        ]
        # Skip the corpus's own language under another code, and languages in other scripts.
        if (
            len(distinctive) < 20
            or sum(self._counts[w] for w in function_words) > 0.4 * self._counts.total()
        ):
            return [], [], []
        neighbours: list[str] = []
        if rows := [row for word in distinctive if (row := self._rows.get(normalize_word(word)))]:
            table = self._public.features
            similarity = table @ (table[rows].mean(axis=0) - table[:20_000].mean(axis=0))
            neighbours = [
                self._public.words[row] for row in np.argsort(-similarity)[:_NEIGHBOUR_COUNT]
            ]
        return (
            function_words,
            distinctive,
            distinctive + [w for w in neighbours if w.isalpha() and self._is_rare_in_corpus(w)],
        )

    def _is_rare_in_corpus(self, word: str) -> bool:
        return self._counts[normalize_word(word)] <= self._counts.total() / 20_000

    def generate_text(self) -> str:
        length = random.choice([3, 4, 6, 9, 14])
        if self._languages and random.random() < 0.85:
            function_words, distinctive, content = random.choice(self._languages)
            words = random.choices(distinctive[:60], k=1 + length // 6)
            for draw in np.random.random(length):
                if draw < 0.4:
                    words.append(function_words[int(len(function_words) * random.random() ** 2.5)])
                elif draw < 0.7:
                    words.append(random.choice(content))
                else:
                    words.append(
                        random.choice(self._corpus_words)[:3] + random.choice(content)[-4:]
                    )
        else:
            sizes = random.choices([2, 2, 3, 3, 4, 5, 7, 9], k=length + 2)
            words = ["".join(random.choices(self._letters, k=size)) for size in sizes]
        words = [word.title() if random.random() < 0.1 else word for word in words]
        random.shuffle(words)
        text = " ".join(words) + random.choice(["", ".", ".", "?"])
        return text[0].upper() + text[1:] if random.random() < 0.7 else text
