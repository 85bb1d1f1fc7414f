"""The protocol that every scorer implements, and the cascade of two scorers."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from math import inf, log
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

FloatArray = NDArray[np.float64]


def sigmoid(logits: FloatArray) -> FloatArray:
    """Convert logits to probabilities. The result is never 0, so a threshold of 0 skips nothing."""
    inverse_odds: FloatArray = np.exp(-np.maximum(logits, -700))
    return 1 / (1 + inverse_odds)


def to_logit(probability: float) -> float:
    if not 0 < probability < 1:
        return inf if probability else -inf
    return log(probability / (1 - probability))


class FlaggedTokens(NamedTuple):
    """Tokens that exceed a threshold, in text order. Adjacent ones have consecutive indices."""

    token_indices: NDArray[np.intp]
    text_indices: NDArray[np.intp]
    starts: NDArray[np.intp]
    ends: NDArray[np.intp]
    # Both are [token, output].
    logits: NDArray[np.float32]
    is_above: NDArray[np.bool_]


FlagHandler = Callable[[FlaggedTokens], None]


class Scorer(Protocol):
    """Gives each text a probability for each output. Only `Gate` turns these into decisions."""

    @property
    def outputs(self) -> tuple[str, ...]:
        """The column names: PII first, then any entity types, and optionally FOREIGN."""

    @property
    def is_token_level(self) -> bool:
        """Whether one model computes every output, for each token."""

    @property
    def is_learned(self) -> bool:
        """Whether P(PII) covers only a teacher's types instead of the default policy."""

    @property
    def control_tokens(self) -> tuple[str, ...]:
        """Strings that the model would interpret as markup instead of text."""

    @property
    def uses_cuda(self) -> bool:
        """Whether the model is on a GPU, which a forked process cannot use."""

    def score(
        self,
        texts: Sequence[str],
        thresholds: FloatArray | None = None,
        on_flagged: FlagHandler | None = None,
    ) -> FloatArray:
        """Return probabilities as [text, output], with NaN for a text that cannot be scored.

        `thresholds` has one value for each output, and inf where the caller ignores that output.
        Once a text exceeds one, its other probabilities may be estimates. A scorer that has token
        scores passes the tokens above `thresholds` to `on_flagged`, one block at a time.
        """


@dataclass(frozen=True)
class Cascade:
    """Runs the cheap `first` on every text, and `second` on those below all of its thresholds.

    The outputs of `second` are a subset of those of `first`, and replace them.
    """

    first: Scorer
    second: Scorer
    is_token_level = False

    @property
    def outputs(self) -> tuple[str, ...]:
        return self.first.outputs

    @property
    def is_learned(self) -> bool:
        return self.first.is_learned

    @property
    def control_tokens(self) -> tuple[str, ...]:
        return self.first.control_tokens + self.second.control_tokens

    @property
    def uses_cuda(self) -> bool:
        return self.first.uses_cuda or self.second.uses_cuda

    def score(
        self,
        texts: Sequence[str],
        thresholds: FloatArray | None = None,
        on_flagged: FlagHandler | None = None,
    ) -> FloatArray:
        columns = [self.outputs.index(name) for name in self.second.outputs]
        if thresholds is None:
            probabilities, indices = self.first.score(texts), np.arange(len(texts))
        else:
            first_thresholds = thresholds.copy()
            first_thresholds[columns] = inf
            probabilities = self.first.score(texts, first_thresholds, on_flagged)
            # NaN compares as False, so `second` cannot overwrite an error of `first`.
            is_undecided = (probabilities <= first_thresholds).all(axis=1)
            indices = np.flatnonzero(is_undecided & np.isfinite(thresholds[columns]).any())
        if len(indices):
            refined = self.second.score([texts[index] for index in indices.tolist()])
            probabilities[np.ix_(indices, columns)] = refined
        return probabilities
