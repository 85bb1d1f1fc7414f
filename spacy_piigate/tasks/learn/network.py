"""The `lite` network, and its export to a single ONNX file."""

import copy
import json
from collections.abc import Sequence

import numpy as np
import onnx
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from ...scorers.lite.words import AFFIX_ROWS, DILATIONS, SHAPE_ROWS, build_neighbour_indices

WORD_WIDTH = 24
_FREQUENT_WORDS = 12000


class _Dropout(nn.Module):
    """Samples each row's mask from a small pool, since fresh masks cost a fifth of a step."""

    def __init__(self, rate: float) -> None:
        super().__init__()
        self.rate = rate

    def forward(self, rows: Tensor) -> Tensor:
        if not self.training:
            return rows
        masks = nn.functional.dropout(rows.new_ones(64, rows.shape[1]), self.rate)
        return rows * masks.index_select(0, torch.randint(len(masks), (len(rows),)))


class LearnedLexicon(nn.Module):
    """Projects pretrained word vectors, so that words unseen in training get an embedding.

    `word_features` has a row per lexicon word: the unknown word, then the rest by descending
    frequency. The attribute names `condense` and `own` are keys in saved checkpoints.
    """

    def __init__(self, word_features: NDArray[np.float32]) -> None:
        super().__init__()
        self.word_features = torch.from_numpy(word_features)
        self.condense = nn.Sequential(
            _Dropout(0.15),
            nn.Linear(word_features.shape[1], 192),
            nn.GELU(),
            nn.Linear(192, WORD_WIDTH),
        )
        self.own = nn.Embedding(_FREQUENT_WORDS + 1, WORD_WIDTH, padding_idx=_FREQUENT_WORDS)
        nn.init.zeros_(self.own.weight)

    def forward(self, words: Tensor) -> Tensor:
        distinct, inverse = words.unique(return_inverse=True)
        rows: Tensor = self.condense(self.word_features[distinct]) + self.own(
            distinct.clamp(max=_FREQUENT_WORDS)
        )
        return rows.index_select(0, inverse)


class _QuantizedEmbedding(nn.Module):
    """An embedding table quantized to int8."""

    def __init__(self, table: Tensor) -> None:
        super().__init__()
        self.step = nn.Buffer(table.abs().amax(dim=0) / 127)
        self.table = nn.Buffer((table / self.step).round().to(torch.int8))

    def forward(self, rows: Tensor) -> Tensor:
        return nn.functional.embedding(rows, self.table).float() * self.step


class Network(nn.Module):
    """Word, shape and affix embeddings under residual dilated convolutions.

    `words` is any module that maps rows of the lexicon to vectors of `WORD_WIDTH`.
    """

    def __init__(self, words: nn.Module, outputs: Sequence[str], width: int) -> None:
        super().__init__()
        self.outputs = tuple(outputs)
        self.words = words
        affixes = nn.Embedding(AFFIX_ROWS, WORD_WIDTH)
        self.affixes: nn.Module = affixes
        self.shapes = nn.Embedding(SHAPE_ROWS, WORD_WIDTH)
        self.mix = nn.Sequential(_Dropout(0.1), nn.Linear(3 * WORD_WIDTH, width))
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in DILATIONS)
        self.convolutions = nn.ModuleList(nn.Linear(3 * width, width) for _ in DILATIONS)
        self.output = nn.Linear(width, len(outputs))
        nn.init.normal_(affixes.weight, std=0.03)
        nn.init.normal_(self.shapes.weight, std=0.2)
        nn.init.constant_(self.output.bias, -4)

    def forward(self, features: Tensor, neighbours: Tensor) -> tuple[Tensor, Tensor]:
        affixes = (
            self.affixes(features[:, 2])
            + self.affixes(features[:, 3])
            + self.affixes(features[:, 4])
        )
        state = self.mix(
            torch.cat([self.words(features[:, 0]), self.shapes(features[:, 1]), affixes], dim=1)
        )
        width = state.shape[1]
        for layer, (norm, convolution) in enumerate(
            zip(self.norms, self.convolutions, strict=True)
        ):
            padded = torch.cat([norm(state), state.new_zeros(1, width)])
            window = padded.index_select(0, neighbours[layer].flatten()).view(-1, 3 * width)
            state = state + convolution(window).relu()
        return self.output(state), state


@torch.no_grad()
def export_onnx(network: Network, words: Sequence[str]) -> bytes:
    """Return the ONNX model for `LiteScorer`. `words` is the lexicon, with "" for unknown."""
    frozen = copy.deepcopy(network).eval()
    frozen.words = _QuantizedEmbedding(
        torch.cat([frozen.words(rows) for rows in torch.arange(len(words)).split(20000)])
    )
    frozen.affixes = _QuantizedEmbedding(frozen.affixes(torch.arange(AFFIX_ROWS)))
    tokens = torch.export.Dim("tokens")
    program = torch.onnx.export(
        frozen,
        (torch.zeros(7, 5, dtype=torch.int64), torch.from_numpy(build_neighbour_indices([7]))),
        input_names=["features", "neighbours"],
        output_names=["logits", "state"],
        dynamic_shapes=({0: tokens}, {1: tokens}),
        opset_version=18,
        verbose=False,
    )
    assert program is not None
    model = program.model_proto
    # Remove the source paths and stack traces that the exporter attaches to every element.
    graph = model.graph
    for part in (
        graph,
        *graph.node,
        *graph.value_info,
        *graph.input,
        *graph.output,
        *graph.initializer,
    ):
        part.ClearField("metadata_props")
    metadata = {"words": "\n".join(words), "outputs": json.dumps(network.outputs)}
    onnx.helper.set_model_props(model, metadata)
    return bytes(model.SerializeToString())
