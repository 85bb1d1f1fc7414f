"""The training loop, for any outputs and any source of labelled tokens."""

import random
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import max_pool1d, softplus
from tqdm import trange

from ...scorers.lite.words import UNKNOWN_WORD, FeatureCache, build_neighbour_indices
from .network import Network

POSITIVE, NEGATIVE, IGNORED = 1, 0, -1

_BATCH_TOKENS = 2048
_CHECKPOINT_STEPS = 1000
# A false positive sends about this many tokens to the NER, regardless of other flags among them.
_WINDOW_TOKENS = 8
# The cost of a missed entity, in unnecessary windows.
_MISS_COST = 2.5
_TOKEN_WEIGHT = 0.2


class TrainingExample(NamedTuple):
    """A text tokenized by `words.TOKEN`, with at least one token."""

    tokens: Sequence[str]
    # Shape (tokens, outputs). Each is POSITIVE, NEGATIVE or IGNORED, which the loss excludes.
    targets: NDArray[np.int8]
    # Each token's probability of becoming the unknown word, to train context and spelling features.
    word_dropout: NDArray[np.float64]


def select_autocast() -> torch.autocast:
    """Enable bfloat16 only on a CPU with native support. Otherwise float32 is far faster."""
    is_native = any(
        is_supported
        for name, is_supported in torch.cpu.get_capabilities().items()
        if "bf16" in name
    )
    return torch.autocast("cpu", torch.bfloat16, enabled=is_native)


def _build_batch(texts: Iterator[TrainingExample], features: FeatureCache) -> Iterator[Tensor]:
    """Return features, neighbours and targets of a fixed size, as new shapes need new kernels."""
    batch: list[TrainingExample] = []
    remaining = _BATCH_TOKENS
    while remaining:
        tokens, targets, word_dropout = next(texts)
        batch.append(
            TrainingExample(tokens[:remaining], targets[:remaining], word_dropout[:remaining])
        )
        remaining -= len(batch[-1].tokens)
    table = features([token for text in batch for token in text.tokens])
    is_dropped = np.random.random(len(table)) < np.concatenate(
        [text.word_dropout for text in batch]
    )
    table[is_dropped, 0] = UNKNOWN_WORD
    lengths = [len(text.tokens) for text in batch]
    targets = np.concatenate([text.targets for text in batch])
    return map(torch.from_numpy, (table, build_neighbour_indices(lengths), targets))


def _compute_loss(logits: Tensor, targets: Tensor, starts_text: Tensor, weights: Tensor) -> Tensor:
    """Return the cost to the gate, given tensors with a row per output.

    One flag suffices to keep an entity, and a false flag costs a window.
    """
    is_positive, is_negative = targets == POSITIVE, targets == NEGATIVE
    starts_entity = is_positive & (starts_text | ~is_positive.roll(1, dims=1))
    entity_ids = starts_entity[is_positive].cumsum(0) - 1
    entity_weights = weights[starts_entity.nonzero()[:, 0]]
    max_logits = torch.zeros_like(entity_weights).scatter_reduce(
        0, entity_ids, logits[is_positive], "amax", include_self=False
    )
    window_loss = softplus(max_pool1d(logits.masked_fill(~is_negative, -30), _WINDOW_TOKENS)).sum(
        dim=1
    )
    token_loss = (
        softplus(torch.where(is_positive, -logits, logits)) * (is_positive | is_negative)
    ).sum(dim=1)
    miss_loss = _MISS_COST * softplus(-max_logits) @ entity_weights
    return (
        (miss_loss + (window_loss + _TOKEN_WEIGHT * token_loss) @ weights)
        * _WINDOW_TOKENS
        / is_positive.shape[1]
    )


def train_network(
    network: Network,
    texts: Iterator[TrainingExample],
    lexicon: Mapping[str, int],
    steps: int,
    output_weights: Mapping[str, float] | None = None,
    checkpoint: Path | None = None,
    learning_rate: float = 4e-3,
) -> None:
    """Train `network` in place on the infinite `texts`, resuming from `checkpoint` if it exists.

    An output that is missing from `output_weights` has a loss weight of 1.
    """
    weights = torch.tensor([(output_weights or {}).get(name, 1.0) for name in network.outputs])
    optimizer = torch.optim.AdamW(
        network.parameters(), betas=(0.9, 0.98), weight_decay=0.08, fused=True
    )
    start_step = 0
    if checkpoint and checkpoint.exists():
        start_step, parameters, optimizer_state = torch.load(checkpoint)
        network.load_state_dict(parameters)
        optimizer.load_state_dict(optimizer_state)
        random.seed(start_step)
    features, precision = FeatureCache(lexicon), select_autocast()
    progress, mean_loss = trange(start_step, steps, mininterval=10), 1.0
    for step in progress:
        optimizer.param_groups[0]["lr"] = learning_rate * min(
            (step + 1) / 200, 1, 1.4 * (1 - step / steps)
        )
        table, neighbour_indices, targets = _build_batch(texts, features)
        with precision:
            logits, _ = network(table, neighbour_indices)
        starts_text = neighbour_indices[0, :, 0] == len(table)
        loss = _compute_loss(
            logits.T.float().contiguous(), targets.T.contiguous(), starts_text, weights
        )
        optimizer.zero_grad()
        loss.backward()
        torch.nn.utils.clip_grad_norm_(network.parameters(), 1.0)
        optimizer.step()
        mean_loss += 0.01 * (loss.item() - mean_loss)
        progress.set_postfix(loss=mean_loss, refresh=False)
        if checkpoint and ((step + 1) % _CHECKPOINT_STEPS == 0 or step + 1 == steps):
            torch.save((step + 1, network.state_dict(), optimizer.state_dict()), checkpoint)
