"""Batches bounded in count and in size."""

import re
from collections.abc import Callable, Iterable, Iterator

_WORD_PIECE = re.compile(r"[a-z]{1,7}|[A-Z][a-z]{0,4}|\d\d|\S")
# A CPU gains little from larger batches, and pays for all their padding.
_CPU_BATCH_PIECES, _CPU_PADDING = 400, 16
_GPU_BATCH_PIECES = 8192


def iter_batches[Item](
    items: Iterable[Item], max_items: int, get_size: Callable[[Item], int], max_size: int
) -> Iterator[list[Item]]:
    """Yield each batch as soon as it reaches `max_items` or `max_size`."""
    batch: list[Item] = []
    total_size = 0
    for item in items:
        batch.append(item)
        total_size += get_size(item)
        if len(batch) >= max_items or total_size >= max_size:
            yield batch
            batch, total_size = [], 0
    if batch:
        yield batch


def estimate_piece_count(text: str) -> int:
    """Estimate the word pieces in `text`, for a model whose tokenizer is not accessible."""
    return len(_WORD_PIECE.findall(text))


def iter_transformer_batches[Item](
    items: Iterable[Item], count_pieces: Callable[[Item], int], on_gpu: bool
) -> Iterator[list[Item]]:
    """Yield batches of `items` with similar word piece counts, sized for the device."""
    max_pieces = _GPU_BATCH_PIECES if on_gpu else _CPU_BATCH_PIECES
    sized_items = sorted(((count_pieces(item), item) for item in items), key=lambda pair: pair[0])
    batch: list[Item] = []
    total_size = 0
    for size, item in sized_items:
        padded_size = size * (len(batch) + 1)
        if batch and (
            padded_size > max_pieces
            or (not on_gpu and padded_size - total_size - size > _CPU_PADDING)
        ):
            yield batch
            batch, total_size = [], 0
        batch.append(item)
        total_size += size
    if batch:
        yield batch
