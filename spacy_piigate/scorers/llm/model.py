"""The weights of a transformers model, rearranged for inference with merged projections."""

from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional

_TYPICAL_TOKEN_COUNT = 256


class Projection:
    """Linear layers with one input, as one matrix product whose outputs are concatenated."""

    def __init__(self, *layers: torch.nn.Linear) -> None:
        weight = torch.cat([layer.weight.detach() for layer in layers])
        biases = [layer.bias.detach() for layer in layers if layer.bias is not None]
        self.bias = torch.cat(biases) if biases else None
        self.parameter_count = weight.numel()
        if weight.is_cpu and weight.dtype == torch.float32 and torch.backends.mkldnn.is_available():
            # oneDNN on prepacked weights is twice as fast as torch's default for a short text.
            # Only these private operators, which torch.compile also emits, keep them packed.
            weight = torch.ops.mkldnn._reorder_linear_weight(weight, _TYPICAL_TOKEN_COUNT)
        self.weight = weight

    def apply(self, inputs: Tensor) -> Tensor:
        if self.weight.is_mkldnn:
            outputs: Tensor = torch.ops.mkldnn._linear_pointwise(
                inputs, self.weight, self.bias, "none", [], ""
            )
            return outputs
        return functional.linear(inputs, self.weight, self.bias)


@dataclass(frozen=True)
class Norm:
    scale: Tensor
    epsilon: float

    def apply(self, values: Tensor) -> Tensor:
        """Return the RMS norm of the last dimension, computed in float32."""
        normed = functional.rms_norm(values.float(), values.shape[-1:], self.scale, self.epsilon)
        return normed.to(values.dtype)


@dataclass(frozen=True)
class Attention:
    # Queries, keys and values. Qwen3.5 puts an output gate after the query of each head.
    input_projection: Projection
    output_projection: Projection
    query_key_norms: tuple[Norm, Norm] | None
    key_head_count: int
    head_size: int
    is_gated: bool


@dataclass(frozen=True)
class DeltaNet:
    # Queries, keys, values, the output gate, and the update strength and decay of each head.
    input_projection: Projection
    output_projection: Projection
    convolution_weight: Tensor
    decay_scale: Tensor
    decay_bias: Tensor
    output_norm: Norm
    key_head_count: int
    key_size: int
    value_size: int


@dataclass(frozen=True)
class Block:
    mixer_norm: Norm
    mixer: Attention | DeltaNet
    mlp_norm: Norm
    mlp_input: Projection
    mlp_output: Projection


class Model:
    """Takes over the blocks of `source` one at a time, so that no weights are held twice."""

    def __init__(self, source: Any) -> None:
        self._config = source.config
        self.embeddings: Tensor = source.embed_tokens.weight.detach()
        self.device = self.embeddings.device
        self.activation = source.layers[0].mlp.act_fn
        self._rotary = type(source.rotary_emb)(source.config).to(self.device)
        self.final_norm = self._convert_norm(source.norm) if source.norm else None
        self.blocks = [self._convert_block(source.layers.pop(0)) for _ in range(len(source.layers))]

    def compute_rotation(self, positions: Tensor) -> tuple[Tensor, Tensor]:
        """Return the cosines and sines of the rotary embedding, each as [token, 1, frequency]."""
        positions = positions[None]
        if hasattr(self._rotary, "mrope_section"):
            # Qwen3.5 has positions for time, height and width, which are equal in text.
            positions = positions.expand(3, 1, -1)
        cos, sin = self._rotary(self.embeddings, positions)
        half = cos.shape[-1] // 2
        return cos[0, :, None, :half], sin[0, :, None, :half]

    def _convert_norm(self, norm: Any) -> Norm:
        # Qwen3.5 stores each scale minus 1, except in the output norm of a linear block.
        offset = self._config.model_type == "qwen3_5_text"
        return Norm(norm.weight.detach().float() + offset, self._config.rms_norm_eps)

    def _convert_block(self, layer: Any) -> Block:
        is_linear, mlp = hasattr(layer, "linear_attn"), layer.mlp
        return Block(
            self._convert_norm(layer.input_layernorm),
            self._convert_delta_net(layer.linear_attn)
            if is_linear
            else self._convert_attention(layer.self_attn),
            self._convert_norm(layer.post_attention_layernorm),
            Projection(mlp.gate_proj, mlp.up_proj),
            Projection(mlp.down_proj),
        )

    def _convert_attention(self, layer: Any) -> Attention:
        has_norms = hasattr(layer, "q_norm")
        return Attention(
            Projection(layer.q_proj, layer.k_proj, layer.v_proj),
            Projection(layer.o_proj),
            (self._convert_norm(layer.q_norm), self._convert_norm(layer.k_norm))
            if has_norms
            else None,
            key_head_count=layer.k_proj.out_features // layer.head_dim,
            head_size=layer.head_dim,
            is_gated=layer.q_proj.out_features > layer.o_proj.in_features,
        )

    def _convert_delta_net(self, layer: Any) -> DeltaNet:
        return DeltaNet(
            Projection(layer.in_proj_qkv, layer.in_proj_z, layer.in_proj_b, layer.in_proj_a),
            Projection(layer.out_proj),
            convolution_weight=layer.conv1d.weight.detach(),
            decay_scale=-layer.A_log.detach().float().exp(),
            decay_bias=layer.dt_bias.detach().float(),
            output_norm=Norm(layer.norm.weight.detach().float(), self._config.rms_norm_eps),
            key_head_count=layer.num_k_heads,
            key_size=layer.head_k_dim,
            value_size=layer.head_v_dim,
        )
