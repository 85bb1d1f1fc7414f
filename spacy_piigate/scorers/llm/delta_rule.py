"""The gated delta rule of Qwen3.5's linear blocks, in torch and with flash-linear-attention.

The inputs are queries, keys, values, log decays and update strengths, as [row, token, head, ...].
Each key head serves several value heads, and every row starts from the same `state`. transformers
has a torch version too, but up to 5.24 it passes even CPU tensors to the Triton kernel.
"""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import torch
from packaging.version import Version
from torch import Tensor
from torch.nn import functional

logger = logging.getLogger("spacy_piigate")

DeltaRule = Callable[[Sequence[Tensor], Tensor], Tensor]

_CHUNK_TOKENS = 64
# The oldest version that was tested with fewer key heads than value heads.
_MIN_FLA_VERSION = Version("0.6.2")
# About ten times the relative precision of bfloat16.
_MAX_RELATIVE_ERROR = 0.05


def select_implementation(run_probe: Callable[[DeltaRule], object]) -> DeltaRule:
    """Return the Triton kernel if it agrees with the torch path, and else log why it is not used.

    `run_probe` runs one forward pass. Both get the same inputs in every layer, so rounding errors
    do not accumulate and the tolerance can be small.
    """
    failures: list[str] = []

    def compare_kernels(inputs: Sequence[Tensor], state: Tensor) -> Tensor:
        expected = run_in_torch(inputs, state)
        if not failures and (failure := _describe_failure(inputs, state, expected.float())):
            failures.append(failure)
        return expected

    run_probe(compare_kernels)
    if failures:
        logger.warning("Qwen3.5 falls back to a slower path in torch, because %s.", failures[0])
    return run_in_torch if failures else run_in_triton


def _describe_failure(inputs: Sequence[Tensor], state: Tensor, expected: Tensor) -> str | None:
    try:
        difference = (run_in_triton(inputs, state) - expected).norm() / expected.norm()
    except ImportError as error:
        return f'its kernel is missing ({error}). Install spacy-piigate with its "gpu" extra'
    # Triton compiles C at run time, and raises many types of error. The probe has no user's text.
    except Exception as error:
        return (
            f"its kernel raised {type(error).__name__} ({error}). Triton needs a C compiler and "
            "Python's headers at run time: install them, or set CC"
        )
    # NaN fails this comparison too.
    if difference <= _MAX_RELATIVE_ERROR:
        return None
    return f"the result of flash-linear-attention's kernel differs from that by {difference:.0%}"


def run_in_triton(inputs: Sequence[Tensor], state: Tensor) -> Tensor:
    # The library tunes a kernel for each row count, so that is rounded up to a power of two.
    row_count = len(inputs[0])
    padded_count = 1 << (row_count - 1).bit_length()
    padding = (0, padded_count - row_count)
    outputs: Tensor = _import_kernel()(
        *(functional.pad(part, (0, 0) * (part.ndim - 1) + padding) for part in inputs),
        initial_state=state.repeat(padded_count, 1, 1, 1),
        use_qk_l2norm_in_kernel=True,
    )[0]
    return outputs[:row_count]


@cache
def _import_kernel() -> Any:
    import fla
    from fla.ops.gated_delta_rule import chunk_gated_delta_rule

    if Version(fla.__version__) < _MIN_FLA_VERSION:
        raise ImportError(f"flash-linear-attention is older than {_MIN_FLA_VERSION}")
    return chunk_gated_delta_rule


def run_in_torch(inputs: Sequence[Tensor], state: Tensor) -> Tensor:
    return scan_rows(inputs, state)[0]


def scan_rows(inputs: Sequence[Tensor], state: Tensor) -> tuple[Tensor, Tensor]:
    """Return the outputs and the final states.

    A token decays the state, then corrects the value that it holds for the token's key. Within a
    chunk each correction is linear in the earlier ones, so one triangular solve gives them all.
    """
    query, key, value, log_decay, strength = inputs
    width, head_count, key_size = key.shape[1:]
    state, outputs = state.unflatten(1, (head_count, -1)), value.new_empty(value.shape)
    for start in range(0, width, _CHUNK_TOKENS):
        chunk = slice(start, start + _CHUNK_TOKENS)
        # [row, key head, value head of that key head, position, feature]
        queries, keys, values, decays, strengths = (
            part[:, chunk].transpose(1, 2).unflatten(1, (head_count, -1)).float().contiguous()
            for part in (query, key, value, log_decay[..., None], strength[..., None])
        )
        queries, keys = _normalize(queries) * key_size**-0.5, _normalize(keys)
        decays = decays.cumsum(-2)
        state_decay, pair_decay = decays.exp(), (decays - decays.mT).tril().exp().tril()
        corrections = torch.linalg.solve_triangular(
            strengths * pair_decay * (keys @ keys.mT),
            strengths * (values - state_decay * (keys @ state)),
            upper=False,
            unitriangular=True,
        )
        mixed = state_decay * (queries @ state) + (pair_decay * (queries @ keys.mT)) @ corrections
        outputs[:, chunk] = mixed.flatten(1, 2).transpose(1, 2)
        update = keys.mT @ (pair_decay[..., -1:, :].mT * corrections)
        state = update.addcmul_(state_decay[..., -1:, :], state)
    return outputs, state.flatten(1, 2)


def _normalize(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(-1, keepdim=True) + 1e-6).rsqrt()
