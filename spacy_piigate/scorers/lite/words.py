"""Tokenization and features for `lite`. The weights of saved gates depend on them."""

import re
import struct
import unicodedata
from collections.abc import Mapping, Sequence
from functools import cache
from zlib import crc32

import numpy as np
from numpy.typing import NDArray

_UPPER, _LOWER = "A-ZÀ-ÖØ-Þ", "a-zß-öø-ɏḀ-ỿ"
# A token keeps its leading space. camelCase is split. The bounds keep very long words linear.
TOKEN = re.compile(
    rf"[^\S\n]?(?:[{_UPPER}]?[{_LOWER}]{{1,24}}|[{_UPPER}]{{1,24}}(?![{_LOWER}])"
    r"|\d{1,24}|[-_=*#.~]{1,64}|\S)|\n\s*"
)
UNKNOWN_WORD = 0
AFFIX_ROWS = 16384
# The shapes of one letter case, of which lower case comes first.
_CASE_SHAPES = 16 * 2 * 2
SHAPE_ROWS = 7 * _CASE_SHAPES
_COMMON_WORD_COUNT = 5000
_ROW = struct.Struct("5q")
_MAX_CACHED_TOKENS = 30_000
_STRAIGHT_QUOTES = str.maketrans("\u2018\u2019\u201c\u201d\u2013\u2014", "''\"\"--")


@cache
def compile_multiscript_token() -> re.Pattern[str]:
    """Return `TOKEN`, extended to keep words of other scripts whole, with their vowel signs."""
    characters = map(chr, (*range(0x370, 0x1E00), *range(0x1F00, 0x2000)))
    letters = "".join(c for c in characters if unicodedata.category(c)[0] in "LM")
    return re.compile(TOKEN.pattern.replace("(?:", f"(?:[{letters}\uac00-\ud7a3]{{1,24}}|", 1))


class HashedLexicon(dict[str, int]):
    """A learned gate's lexicon. It lists only public words, and hashes others to further rows."""

    def __init__(self, words: Sequence[str], hashed_rows: int) -> None:
        super().__init__((word, row) for row, word in enumerate(words) if row)
        self.listed_rows, self.hashed_rows = len(words), hashed_rows

    def hash_to_bucket(self, key: str) -> int:
        return crc32(key.encode(errors="replace")) % self.hashed_rows

    def __missing__(self, key: str) -> int:
        return self.listed_rows + self.hash_to_bucket(key)


def normalize_word(word: str) -> str:
    """Return `word` in lower case, without accents."""
    if word.isascii():
        return word.lower()
    letters = unicodedata.normalize("NFKD", word.lower().translate(_STRAIGHT_QUOTES))
    return "".join(c for c in letters if not unicodedata.combining(c))


def _classify_case(word: str) -> int:
    if word.islower():
        return 0
    if word.istitle():
        return 1
    if word.isupper():
        return 2
    if word.isdigit():
        return 3
    return 4 if word.isalpha() else 5 if word else 6


def _featurize_token(token: str, lexicon: Mapping[str, int]) -> tuple[int, int, int, int, int]:
    word = token.strip()
    key = normalize_word(word)
    if isinstance(lexicon, HashedLexicon):
        # One byte a letter, so that an affix is as long in any script.
        row, key_bytes = lexicon[key], key.encode("utf-16-le", "replace")[::2]
    else:
        row, key_bytes = lexicon.get(key, UNKNOWN_WORD), key.encode(errors="replace")
    length = min(len(word) or token.count("\n"), 15)
    shape = ((_classify_case(word) * 16 + length) * 2 + (word != token)) * 2 + word.isascii()
    # Two leading digits tell years and ages apart; more would let identifiers be memorised.
    if word.isdigit():
        key_bytes = key_bytes[:2] if len(word) <= 4 else b"0"
    return (
        row,
        shape,
        crc32(key_bytes[:3], 1) % AFFIX_ROWS,
        crc32(key_bytes[-3:], 2) % AFFIX_ROWS,
        crc32(key_bytes[-2:], 3) % AFFIX_ROWS,
    )


class FeatureCache(dict[str, bytes]):
    """Computes and caches a feature row for each token: its word, shape and three affixes."""

    def __init__(self, lexicon: Mapping[str, int]) -> None:
        self._lexicon = lexicon

    def __missing__(self, token: str) -> bytes:
        row = self[token] = _ROW.pack(*_featurize_token(token, self._lexicon))
        return row

    def __call__(self, tokens: Sequence[str]) -> NDArray[np.int64]:
        if len(self) > _MAX_CACHED_TOKENS:
            self.clear()
        rows = bytearray().join(map(self.__getitem__, tokens))
        return np.frombuffer(rows, np.int64).reshape(-1, 5)


def compute_features(tokens: Sequence[str], lexicon: Mapping[str, int]) -> NDArray[np.int64]:
    return FeatureCache(lexicon)(tokens)


DILATIONS = (1, 2, 4, 8, 1)
RECEPTIVE_FIELD = sum(DILATIONS)
_MAX_CACHED_LENGTH = 64
_NEIGHBOUR_OFFSETS = np.array([[[-dilation, 0, dilation]] for dilation in DILATIONS])


def build_neighbour_indices(lengths: Sequence[int]) -> NDArray[np.int64]:
    """Return the three rows that each layer reads for each token of concatenated texts.

    An offset outside the token's text maps to the zero row after the last, so a score never depends
    on the rest of the batch.
    """
    if len(lengths) == 1 and lengths[0] <= _MAX_CACHED_LENGTH:
        return _get_cached_neighbours(lengths[0])
    return _compute_neighbours(lengths)


def mask_rare_word_runs(features: NDArray[np.int64], rows: NDArray[np.int64]) -> NDArray[np.bool_]:
    """Mask each token for which at least three of the five nearest are rare lower-case words.

    `rows` is the result of `build_neighbour_indices`. The lexicon must be sorted by frequency.
    """
    word_rows, is_lower_case = features[:, 0], features[:, 1] < _CASE_SHAPES
    is_rare = np.zeros(len(features) + 1, bool)
    is_rare[:-1] = ((word_rows > _COMMON_WORD_COUNT) | (word_rows == UNKNOWN_WORD)) & is_lower_case
    if np.count_nonzero(is_rare) < 3:
        return np.zeros(len(features), bool)
    (left, _, right), (far_left, _, far_right) = is_rare[rows[:2].transpose(0, 2, 1)].view(np.int8)
    mask: NDArray[np.bool_] = far_left + left + is_rare[:-1] + right + far_right >= 3
    return mask


@cache
def _get_cached_neighbours(length: int) -> NDArray[np.int64]:
    return _compute_neighbours([length])


def _compute_neighbours(lengths: Sequence[int]) -> NDArray[np.int64]:
    sizes = np.array(lengths)
    ends = sizes.cumsum().repeat(sizes)[:, None]
    starts = ends - sizes.repeat(sizes)[:, None]
    rows = np.arange(len(ends))[:, None] + _NEIGHBOUR_OFFSETS
    return np.where((rows >= starts) & (rows < ends), rows, len(ends))
