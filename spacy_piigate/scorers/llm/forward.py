"""A forward pass that continues from a shared prefix, and keeps the last state of each prompt.

The linear layers read the rows packed end to end. The layers that mix tokens read them padded on
the right, which no causal layer can see.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.attention.bias import causal_lower_right

from .batching import PackedBatch, Prompt
from .delta_rule import DeltaRule, run_in_torch, scan_rows
from .model import Attention, DeltaNet, Model

# The keys and values of attention, or the last convolution inputs and the state of a DeltaNet.
LayerCache = tuple[Tensor, Tensor]


@dataclass(frozen=True)
class ForwardPass:
    """Computes the last token's state after each of `output_blocks`, which count from 1."""

    model: Model
    output_blocks: Sequence[int]
    prefix: Prompt
    prefix_caches: Sequence[LayerCache]
    delta_rule: DeltaRule = run_in_torch

    @classmethod
    def from_model(cls, model: Model, output_blocks: Sequence[int]) -> Self:
        """Return a pass with an empty prefix."""
        caches = [_build_empty_cache(block.mixer, model.embeddings) for block in model.blocks]
        return cls(model, output_blocks, [], caches)

    def with_prefix(self, prefix: Prompt) -> Self:
        """Return a pass whose rows follow `prefix`. This pass must have an empty prefix."""
        caches: list[LayerCache] = []
        self.run(PackedBatch.from_prompts([prefix], self.model.device), caches)
        return replace(self, prefix=prefix, prefix_caches=caches)

    @torch.inference_mode()
    def run(self, batch: PackedBatch, new_caches: list[LayerCache] | None = None) -> Tensor:
        """Return [row, output block * hidden]. `new_caches` collects the caches of a single row."""
        model, states = self.model, []
        hidden = functional.embedding(batch.token_ids, model.embeddings)
        rotation = model.compute_rotation(batch.positions + len(self.prefix))
        layers = zip(model.blocks, self.prefix_caches, strict=True)
        for number, (block, cache) in enumerate(layers, 1):
            mixer, normed = block.mixer, block.mixer_norm.apply(hidden)
            if isinstance(mixer, DeltaNet):
                mixed = self._run_delta_net(mixer, normed, batch, cache, new_caches)
            else:
                mixed = _run_attention(mixer, normed, rotation, batch, cache, new_caches)
            if is_last := number == len(model.blocks):
                # Only the last token of each row is read from here on.
                hidden, mixed = hidden[batch.last_indices], mixed[batch.last_indices]
            hidden += mixer.output_projection.apply(mixed)
            gate, values = block.mlp_input.apply(block.mlp_norm.apply(hidden)).chunk(2, -1)
            hidden += block.mlp_output.apply(model.activation(gate) * values)
            if number in self.output_blocks:
                states.append(hidden if is_last else hidden[batch.last_indices])
        if model.final_norm:
            states[-1] = model.final_norm.apply(states[-1])
        return torch.cat(states, dim=1).float()

    def _run_delta_net(
        self,
        layer: DeltaNet,
        normed: Tensor,
        batch: PackedBatch,
        cache: LayerCache,
        new_caches: list[LayerCache] | None,
    ) -> Tensor:
        (last_inputs, state), weight = cache, layer.convolution_weight
        key_width, head_count = layer.key_head_count * layer.key_size, len(layer.decay_bias)
        value_width = head_count * layer.value_size
        projected, gate, strengths, decays = layer.input_projection.apply(normed).split(
            [len(weight), value_width, head_count, head_count], -1
        )
        projected = _prepend(last_inputs, batch.pad(projected))
        convolved = functional.conv1d(projected.mT, weight, groups=len(weight))
        queries, keys, values = functional.silu(convolved, inplace=True).mT.split(
            [key_width, key_width, value_width], -1
        )
        inputs = (
            queries.unflatten(-1, (-1, layer.key_size)),
            keys.unflatten(-1, (-1, layer.key_size)),
            values.unflatten(-1, (-1, layer.value_size)),
            batch.pad(layer.decay_scale * functional.softplus(decays.float() + layer.decay_bias)),
            batch.pad(strengths.sigmoid()),
        )
        if new_caches is not None:
            last_inputs = projected[:, -last_inputs.shape[1] :].clone()
            new_caches.append((last_inputs, scan_rows(inputs, state)[1]))
        outputs = layer.output_norm.apply(batch.pack(self.delta_rule(inputs, state)))
        return outputs.flatten(1) * functional.silu(gate)


def _run_attention(
    layer: Attention,
    normed: Tensor,
    rotation: tuple[Tensor, Tensor],
    batch: PackedBatch,
    cache: LayerCache,
    new_caches: list[LayerCache] | None,
) -> Tensor:
    heads = layer.input_projection.apply(normed).view(len(normed), -1, layer.head_size)
    count = layer.key_head_count
    queries, keys, values = heads.split([heads.shape[1] - 2 * count, count, count], 1)
    if layer.is_gated:
        queries, gate = queries[:, 0::2], queries[:, 1::2]
    if norms := layer.query_key_norms:
        queries, keys = norms[0].apply(queries), norms[1].apply(keys)
    keys = _prepend(cache[0], batch.pad(_rotate(keys, *rotation)))
    values = _prepend(cache[1], batch.pad(values))
    queries = batch.pad(_rotate(queries, *rotation))
    if new_caches is not None:
        new_caches.append((keys, values))
    # Unlike a mask tensor, this bias lets a GPU use flash attention, with no plan per shape.
    outputs = functional.scaled_dot_product_attention(
        queries.transpose(1, 2),
        keys.transpose(1, 2),
        values.transpose(1, 2),
        causal_lower_right(queries.shape[1], keys.shape[1]),
        enable_gqa=True,
    )
    outputs = batch.pack(outputs.transpose(1, 2))
    return (outputs * gate.sigmoid() if layer.is_gated else outputs).flatten(1)


def _prepend(prefix: Tensor, rows: Tensor) -> Tensor:
    return torch.cat([prefix.expand(len(rows), *prefix.shape[1:]), rows], dim=1)


def _rotate(heads: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    half = cos.shape[-1]
    first, second, rest = heads.split([half, half, heads.shape[-1] - 2 * half], dim=-1)
    return torch.cat([first * cos - second * sin, second * cos + first * sin, rest], dim=-1)


def _build_empty_cache(layer: Attention | DeltaNet, embeddings: Tensor) -> LayerCache:
    if isinstance(layer, Attention):
        empty = embeddings.new_zeros(1, 0, layer.key_head_count, layer.head_size)
        return empty, empty
    channel_count, _, kernel_size = layer.convolution_weight.shape
    state = layer.decay_bias.new_zeros(1, len(layer.decay_bias), layer.key_size, layer.value_size)
    return embeddings.new_zeros(1, kernel_size - 1, channel_count), state
