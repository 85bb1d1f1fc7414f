"""A linear head in AnyJev's file format, and the scorer that applies it to hidden states."""

import base64
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Protocol, Self

import numpy as np
from numpy.typing import NDArray

from ..batching import iter_batches
from ..errors import GateError
from ..ranges import iter_windows
from . import PII
from .base import FlagHandler, FloatArray, sigmoid

WINDOW_CHARS = 2048
OVERLAP_CHARS = 256


class LinearHead:
    """P(Yes) = softmax((((h - mean) / scale) @ W + b) / temperature)[0], as one dot product."""

    def __init__(self, fields: dict[str, Any]) -> None:
        self.fields = fields
        self.model = str(fields["model"])
        self.question = str(fields["text"])
        self.block = int(fields["layer_abs"])
        self.n_blocks = int(fields["n_blocks"])
        self.hidden_size = int(fields["hidden_size"])
        if not str(fields["method"]).startswith("head:"):
            raise ValueError("its method is not head:*")
        if list(fields["options"]) != ["Yes", "No"]:
            raise ValueError("its options are not Yes and No")
        if not 1 <= self.block <= self.n_blocks:
            raise ValueError("layer_abs is not between 1 and n_blocks")
        size = self.hidden_size
        weights, bias = _read_array(fields, "W", size, 2), _read_array(fields, "b", 2)
        mean, scale = _read_array(fields, "mean", size), _read_array(fields, "scale", size)
        temperature = float(fields["temperature"])
        if not (0 < temperature < np.inf and (scale > 0).all()):
            raise ValueError("temperature and scale must be positive")
        # LDA's two logits are huge and nearly cancel, so their difference is taken in float64.
        self._direction = (weights[:, 0] - weights[:, 1]) / scale / temperature
        self._offset = (bias[0] - bias[1]) / temperature - mean @ self._direction

    @classmethod
    def read(cls, path: Path) -> Self:
        try:
            fields = json.loads(path.read_bytes())
            if "heads" in fields:
                if len(fields["heads"]) != 1:
                    raise ValueError(f"it bundles {len(fields['heads'])} heads, not one")
                fields = {"model": fields.get("model"), **next(iter(fields["heads"].values()))}
            return cls(fields)
        except (KeyError, ValueError, TypeError, AttributeError) as error:
            cause = f"it has no {error}" if isinstance(error, KeyError) else error
            raise GateError(
                f"{path} is not a usable AnyJev head: {cause}. "
                "Download it again, or make one with `piigate fit`."
            ) from None

    def predict(self, states: NDArray[np.floating[Any]]) -> FloatArray:
        logits = states.astype(np.float64) @ self._direction + self._offset
        # An overflow in the model must become a scorer error, not a probability of 0 or 1.
        return sigmoid(np.where(np.isfinite(logits), logits, np.nan))


def _read_array(fields: dict[str, Any], name: str, *shape: int) -> FloatArray:
    value = fields[name]
    if isinstance(value, dict):
        value = np.frombuffer(base64.b64decode(value["b64"]), value["dtype"]).reshape(
            value["shape"]
        )
    array = np.asarray(value, dtype=np.float64)
    if array.shape != shape or not np.isfinite(array).all():
        raise ValueError(f"{name} is not a finite array of shape {shape}")
    return array


class Encoder(Protocol):
    """Computes the hidden states that a head reads: `lite`, or a prompted language model."""

    control_tokens: tuple[str, ...]
    uses_cuda: bool

    @property
    def identity(self) -> dict[str, str | None]:
        """The fields that a saved gate needs to load the same weights again."""

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        """Return one row for each text."""


@dataclass(frozen=True)
class HeadScorer:
    """A `Scorer` whose only output is P(PII): the maximum over the windows of a text."""

    head: LinearHead
    encoder: Encoder
    window_chars: int = WINDOW_CHARS
    overlap_chars: int = OVERLAP_CHARS
    # The published head must pass its self-test whenever it is loaded.
    is_published: bool = False
    outputs = (PII,)
    is_token_level = False
    is_learned = False

    @property
    def control_tokens(self) -> tuple[str, ...]:
        return self.encoder.control_tokens

    @property
    def uses_cuda(self) -> bool:
        return self.encoder.uses_cuda

    def score(
        self,
        texts: Sequence[str],
        thresholds: FloatArray | None = None,
        on_flagged: FlagHandler | None = None,
    ) -> FloatArray:
        return self.predict(texts)[:, None]

    def predict(self, texts: Sequence[str]) -> FloatArray:
        """Return P(PII) for each text. It is NaN if that of any window is."""
        windows = (
            (text_index, text[start:end])
            for text_index, text in enumerate(texts)
            for start, end in iter_windows(len(text), self.window_chars, self.overlap_chars)
        )
        maxima = np.zeros(len(texts))
        for batch in iter_batches(windows, 4096, lambda window: len(window[1]), 2_000_000):
            distinct_texts = list(dict.fromkeys(text for _, text in batch))
            probabilities = self.head.predict(self.encoder.encode(distinct_texts))
            by_text = dict(zip(distinct_texts, probabilities, strict=True))
            with np.errstate(invalid="ignore"):
                np.maximum.at(maxima, [i for i, _ in batch], [by_text[text] for _, text in batch])
        return maxima
