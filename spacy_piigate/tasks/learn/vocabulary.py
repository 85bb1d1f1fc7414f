"""A learned gate's vocabulary: a public word list with vectors, and hashes for other words."""

import random
from collections import defaultdict
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from spacy.language import Language
from spacy.util import get_package_path, is_package
from torch import Tensor, nn

from ...scorers.lite import BUNDLED_DIRECTORY, WEIGHTS_FILE
from ...scorers.lite.words import HashedLexicon, compile_multiscript_token, normalize_word
from .network import WORD_WIDTH

HASHED_ROWS = 32768
_MAX_WORDS = 150_000
_VECTOR_WIDTH = 64


class PublicWords(NamedTuple):
    """The unknown word, then the rest by descending frequency, with a feature row for each."""

    words: list[str]
    features: NDArray[np.float32]


def load_public_words(nlp: Language | None, language: str) -> PublicWords:
    if nlp and nlp.vocab.vectors.n_keys > 0 and _is_published(nlp):
        return _build_from_vectors(nlp)
    return _load_bundled() if language == "en" else PublicWords([""], np.zeros((1, 1), np.float32))


def _is_published(nlp: Language) -> bool:
    """Return whether `nlp` is an official spaCy pipeline.

    Any other pipeline's vectors may be trained on private text, and so expose its words.
    """
    package = f"{nlp.lang}_{nlp.meta['name']}"
    is_official = nlp.meta["author"] == "Explosion" and is_package(package)
    return is_official and Path(nlp.path or "").is_relative_to(get_package_path(package))


def _build_from_vectors(nlp: Language) -> PublicWords:
    """Build features from the vector and frequency of each word's lowercase and cased forms."""
    vectors, is_token = nlp.vocab.vectors, compile_multiscript_token().fullmatch
    absent = (2 * vectors.n_keys, -1)
    forms: dict[str, list[tuple[int, int]]] = defaultdict(lambda: [absent, absent])
    forms[""] = [absent, absent]
    for rank, (orth, row) in enumerate(vectors.key2row.items()):
        word = nlp.vocab.strings[orth]
        if is_token(word) and (key := normalize_word(word.strip())):
            entries, case = forms[key], int(word != word.lower())
            entries[case] = min(entries[case], (rank, row))
    ranks, rows = np.array(list(forms.values())[:_MAX_WORDS]).transpose(2, 0, 1)
    table = np.asarray(vectors.data)
    table = table / (np.linalg.norm(table, axis=1, keepdims=True) + 1e-6)
    table -= table[:20_000].mean(axis=0)
    axes = np.linalg.eigh(table[:20_000].T @ table[:20_000])[1][:, -_VECTOR_WIDTH:]
    table = table @ axes
    vectors_by_word = table[rows] / table[:20_000].std() * (rows >= 0)[:, :, None]
    frequency = np.log(absent[0] / (ranks + 100)) / 2
    contrast = 3 * (frequency - frequency.max(axis=1, keepdims=True))
    parts = [vectors_by_word.reshape(len(rows), -1) / 2, frequency, contrast]
    return PublicWords(list(forms)[:_MAX_WORDS], np.hstack(parts, dtype=np.float32))


def _load_bundled() -> PublicWords:
    model = onnx.load(BUNDLED_DIRECTORY / WEIGHTS_FILE)
    words = next(entry.value for entry in model.metadata_props if entry.key == "words").split("\n")
    table = next(part for part in model.graph.initializer if part.dims[:1] == [len(words)])
    rows = onnx.numpy_helper.to_array(table)[:_MAX_WORDS].astype(np.float32)
    return PublicWords(words[:_MAX_WORDS], (rows - rows.mean(axis=0)) / rows.std(axis=0))


class TrainingLexicon(HashedLexicon):
    """Only `common_words` train their hash row. Other words map to a random row."""

    def __init__(self, public: PublicWords, common_words: Collection[str]) -> None:
        super().__init__(public.words, HASHED_ROWS)
        self.common_words = common_words

    def __missing__(self, key: str) -> int:
        if key in self.common_words:
            return super().__missing__(key)
        return self.listed_rows + random.randrange(HASHED_ROWS)


class HashedWords(nn.Module):
    """Embeds a word as a projection of its public features, plus its hash row."""

    def __init__(self, public: PublicWords, lexicon: TrainingLexicon) -> None:
        super().__init__()
        self.features = torch.from_numpy(public.features)
        self.buckets = torch.tensor(
            [*map(lexicon.hash_to_bucket, public.words), *range(HASHED_ROWS)]
        )
        is_rare = [word not in lexicon.common_words for word in public.words]
        self.is_rare = torch.tensor(is_rare + [False] * HASHED_ROWS)
        self.projection = nn.Sequential(
            nn.Dropout(0.15),
            nn.Linear(self.features.shape[1], 96),
            nn.GELU(),
            nn.Linear(96, WORD_WIDTH),
        )
        self.hashed = nn.Embedding(HASHED_ROWS, WORD_WIDTH)
        nn.init.normal_(self.hashed.weight, std=0.03)

    def forward(self, words: Tensor) -> Tensor:
        distinct, inverse = words.unique(return_inverse=True)
        buckets = self.buckets[distinct]
        if self.training:
            random_buckets = torch.randint_like(buckets, HASHED_ROWS)
            buckets = torch.where(self.is_rare[distinct], random_buckets, buckets)
        features = self.features[distinct * (distinct < len(self.features))]
        rows: Tensor = self.projection(features) + self.hashed(buckets)
        return rows.index_select(0, inverse)
