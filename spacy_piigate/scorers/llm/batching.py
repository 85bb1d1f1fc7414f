"""Groups prompts into batches, and packs the rows of each batch end to end without padding."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

Prompt = list[int]


class BatchLimits(NamedTuple):
    max_tokens: int
    # The recurrent state of a row takes 2 MB in Qwen3.5-4B, whatever its length.
    max_rows: int


LIMITS = {"cpu": BatchLimits(1024, 64), "cuda": BatchLimits(8192, 128)}
# The layers that mix tokens pad each row to the longest. This bounds that, relative to max_tokens.
_MAX_PADDED_RATIO = 1.25


def split_into_batches(prompts: Sequence[Prompt], limits: BatchLimits) -> Iterator[list[Prompt]]:
    """Split `prompts`, which are sorted longest first. One that exceeds `limits` is alone."""
    batch: list[Prompt] = []
    token_count = 0
    for prompt in prompts:
        if batch and (
            len(batch) == limits.max_rows
            or token_count + len(prompt) > limits.max_tokens
            or (len(batch) + 1) * len(batch[0]) > _MAX_PADDED_RATIO * limits.max_tokens
        ):
            yield batch
            batch, token_count = [], 0
        batch.append(prompt)
        token_count += len(prompt)
    if batch:
        yield batch


class PackedBatch(NamedTuple):
    token_ids: Tensor
    # The index of each token within its row.
    positions: Tensor
    last_indices: Tensor
    padding_indices: Tensor
    packing_indices: Tensor

    @classmethod
    def from_prompts(cls, prompts: Sequence[Prompt], device: torch.device) -> Self:
        lengths = np.array([len(prompt) for prompt in prompts])
        row_starts = np.concatenate([[0], lengths.cumsum()])
        columns = np.arange(lengths.max())
        is_token = columns < lengths[:, None]
        last_indices = row_starts[1:] - 1
        arrays = (
            np.concatenate(prompts),
            is_token.nonzero()[1],
            last_indices,
            np.minimum(row_starts[:-1, None] + columns, last_indices[:, None]),
            np.flatnonzero(is_token),
        )
        tensors = (torch.from_numpy(np.ascontiguousarray(array, np.int64)) for array in arrays)
        if device.type == "cpu":
            return cls(*tensors)
        # A copy from pinned memory does not wait for the GPU to finish the previous batch.
        return cls(*(tensor.pin_memory().to(device, non_blocking=True) for tensor in tensors))

    def pad(self, values: Tensor) -> Tensor:
        """Convert [token, ...] to [row, position, ...]. Each row repeats its own last token."""
        rows = values.index_select(0, self.padding_indices.flatten())
        return rows.view(*self.padding_indices.shape, *values.shape[1:])

    def pack(self, values: Tensor) -> Tensor:
        """Invert `pad`."""
        return values.flatten(0, 1).index_select(0, self.packing_indices)
