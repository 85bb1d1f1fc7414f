"""Runs the `lite` network. A text's value for an output is the maximum over its tokens."""

import hashlib
import json
import logging
import re
from collections.abc import Iterator, Sequence
from functools import cache, lru_cache
from itertools import accumulate, islice
from typing import Any, NamedTuple

import numpy as np
import onnxruntime
from numpy.typing import NDArray

from ... import telemetry
from ...batching import iter_batches
from .. import FOREIGN
from ..base import FlaggedTokens, FlagHandler, FloatArray, sigmoid, to_logit
from .words import (
    RECEPTIVE_FIELD,
    TOKEN,
    FeatureCache,
    HashedLexicon,
    build_neighbour_indices,
    compile_multiscript_token,
    mask_rare_word_runs,
)

logger = logging.getLogger("spacy_piigate")

_BLOCK_TOKENS = 2048
# Added to FOREIGN in a run of rare words. Most English jargon stays below the threshold with it,
# but a language that the network has not seen, mixed with English, does not.
_RARE_WORD_RUN_LOGIT = 9


class _Chunk(NamedTuple):
    text_index: int
    tokens: list[str]
    ends: list[int]
    # The number of tokens at each end that serve only as context.
    left_context: int = 0
    right_context: int = 0


class TokenBlock(NamedTuple):
    """For each token: the index of its text, its offsets there, and the network's values."""

    text_indices: NDArray[np.intp]
    starts: NDArray[np.intp]
    ends: NDArray[np.intp]
    values: NDArray[np.float32]

    def update_maxima(self, maxima: NDArray[np.floating[Any]]) -> None:
        """Raise each text's row of `maxima` to the maximum over its tokens."""
        first, last = self.text_indices[0], self.text_indices[-1] + 1
        starts = self.text_indices.searchsorted(np.arange(first, last))
        rows = maxima[first:last]
        np.maximum(rows, np.maximum.reduceat(self.values, starts), out=rows)

    def report_above(self, min_logits: FloatArray, on_flagged: FlagHandler) -> None:
        """Pass the tokens with a value above `min_logits` to `on_flagged`, if there are any."""
        is_above: Any = self.values > min_logits
        if len(rows := is_above.any(axis=1).nonzero()[0]):
            on_flagged(FlaggedTokens(rows, *(column[rows] for column in (*self, is_above))))


@cache
def _disable_telemetry_events() -> None:
    """Disable further events. The telemetry thread itself can no longer be stopped."""
    onnxruntime.disable_telemetry_events()
    logger.warning(
        "onnxruntime was imported before spacy_piigate, so its telemetry may have started: it "
        "reports to Microsoft, and can hang forked workers as they exit. Set "
        "ORT_DISABLE_TELEMETRY=1 in the environment, or import spacy_piigate first."
    )


def create_session(model: bytes) -> onnxruntime.InferenceSession:
    if telemetry.WAS_ONNX_RUNTIME_IMPORTED_FIRST:
        _disable_telemetry_events()
    options = onnxruntime.SessionOptions()
    # The work is too small to gain from threads, and a pool would not survive a fork.
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    options.enable_mem_pattern = False
    return onnxruntime.InferenceSession(model, options, ["CPUExecutionProvider"])


class LiteScorer:
    """Implements `Scorer`, and `Encoder` for a head that is fitted on it."""

    control_tokens: tuple[str, ...] = ()
    is_token_level = True
    uses_cuda = False

    def __init__(self, weights: bytes) -> None:
        self.weights, self._session = weights, create_session(weights)
        metadata = self._session.get_modelmeta().custom_metadata_map
        words = metadata["words"].split("\n")
        hashed_rows = int(metadata.get("hashed_rows", 0))
        lexicon = HashedLexicon(words, hashed_rows)
        # Only a gate that was learned from a user's NER hashes words.
        self.is_learned = hashed_rows > 0
        self._lexicon = lexicon if hashed_rows else dict(lexicon)
        self._token = re.compile(
            f"({(compile_multiscript_token() if hashed_rows else TOKEN).pattern})"
        )
        self.outputs: tuple[str, ...] = tuple(json.loads(metadata["outputs"]))
        # A learned gate's lexicon says nothing about which words are common in its language.
        has_column = FOREIGN in self.outputs and not self.is_learned
        self._foreign_column = self.outputs.index(FOREIGN) if has_column else None

    def __reduce__(self) -> tuple[Any, ...]:
        return get_shared_scorer, (self.weights,)

    @property
    def identity(self) -> dict[str, str | None]:
        return {"base_model": f"lite@{hashlib.sha256(self.weights).hexdigest()[:16]}"}

    def score(
        self,
        texts: Sequence[str],
        thresholds: FloatArray | None = None,
        on_flagged: FlagHandler | None = None,
    ) -> FloatArray:
        maxima = np.full((len(texts), len(self.outputs)), -np.inf)
        for block in self.iter_blocks(texts):
            block.update_maxima(maxima)
            if on_flagged and thresholds is not None:
                block.report_above(_to_logits(tuple(thresholds.tolist())), on_flagged)
        return sigmoid(maxima)

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return each text's maxima of the last layer and of the logits."""
        maxima = np.empty((0, 0), np.float32)
        for block in self.iter_blocks(texts, ("state", "logits")):
            if not len(maxima):
                maxima = np.full((len(texts), block.values.shape[1]), -np.inf, np.float32)
            block.update_maxima(maxima)
        return maxima

    def iter_blocks(
        self, texts: Sequence[str], output_names: Sequence[str] = ("logits",)
    ) -> Iterator[TokenBlock]:
        """Yield every token of `texts`, in order. An empty text counts as one token."""
        chunks = (c for i, text in enumerate(texts) for c in _iter_chunks(i, text, self._token))
        featurize = FeatureCache(self._lexicon)
        for batch in iter_batches(chunks, _BLOCK_TOKENS, lambda c: len(c.tokens), _BLOCK_TOKENS):
            tokens = [token for chunk in batch for token in chunk.tokens]
            lengths = [len(chunk.tokens) for chunk in batch]
            inputs = {"features": featurize(tokens), "neighbours": build_neighbour_indices(lengths)}
            values = np.concatenate(self._session.run(output_names, inputs), axis=1)
            if self._foreign_column and output_names == ("logits",):
                is_rare = mask_rare_word_runs(inputs["features"], inputs["neighbours"])
                values[is_rare, self._foreign_column] += _RARE_WORD_RUN_LOGIT
            text_indices = np.array([chunk.text_index for chunk in batch]).repeat(lengths)
            ends = np.array([end for chunk in batch for end in chunk.ends])
            starts = ends - np.fromiter(map(len, tokens), np.intp, len(tokens))
            columns: tuple[Any, ...] = text_indices, starts, ends, values
            if any(chunk.left_context or chunk.right_context for chunk in batch):
                is_scored = np.ones(len(tokens), bool)
                for chunk, end in zip(batch, accumulate(lengths), strict=True):
                    is_scored[end - len(chunk.tokens) :][: chunk.left_context] = False
                    is_scored[end - chunk.right_context : end] = False
                columns = tuple(column[is_scored] for column in columns)
            yield TokenBlock(*columns)


@lru_cache(maxsize=64)
def _to_logits(thresholds: tuple[float, ...]) -> FloatArray:
    return np.array([to_logit(threshold) for threshold in thresholds])


@lru_cache(maxsize=2)
def get_shared_scorer(weights: bytes) -> LiteScorer:
    """Return one scorer for all gates with these `weights`. Scorers are stateless."""
    return LiteScorer(weights)


def _iter_chunks(text_index: int, text: str, token: re.Pattern[str]) -> Iterator[_Chunk]:
    """Split `text` into chunks that overlap by the receptive field, so cuts change no value."""
    if len(text) <= 4 * _BLOCK_TOKENS:
        parts = token.split(text)
        ends = list(accumulate(map(len, parts)))[1::2]
        yield _Chunk(text_index, parts[1::2] or ["\n"], ends or [1])
        return
    stream = token.finditer(text)
    matches, left_context = list(islice(stream, _BLOCK_TOKENS)), 0
    while True:
        next_matches = list(islice(stream, _BLOCK_TOKENS))
        tokens, ends = [match[0] for match in matches], [match.end() for match in matches]
        right_context = RECEPTIVE_FIELD if next_matches else 0
        yield _Chunk(text_index, tokens or ["\n"], ends or [1], left_context, right_context)
        if not next_matches:
            return
        matches, left_context = matches[-2 * RECEPTIVE_FIELD :] + next_matches, RECEPTIVE_FIELD
