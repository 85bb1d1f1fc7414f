"""Inserts texts into AnyJev's prompt, and returns the hidden states of a language model."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import takewhile
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray

from ...errors import GateError
from ...forks import FORK_AFTER_CUDA
from ...setting_syntax import format_setting
from .. import hub
from ..linear_head import LinearHead
from .batching import LIMITS, PackedBatch, Prompt, split_into_batches
from .checkpoint import Checkpoint, resolve_device
from .coalescing import Coalescer
from .delta_rule import select_implementation
from .forward import ForwardPass
from .model import Model

# The prompt is part of the head format, so not one character of it may change.
SYSTEM_PROMPT = (
    "You are a decision function. You will be given a state and one question. Reply with the "
    "answer label only: no words, no punctuation, no explanation."
)
USER_PROMPT = "State:\n{text}\n\nQuestion: {question}\nAnswer Yes or No."
_TEXT_PLACEHOLDER = "\ue000"
# Long enough to span several chunks of the delta rule.
_PROBE_TEXT = "Ask Robert Chen to call 212-555-0147 about the invoice for order 58213. " * 8
_IMPORTING_PROCESS_ID = os.getpid()


class PromptEncoder:
    """An `Encoder` whose rows concatenate the last prompt token's state after each of `blocks`.

    Concurrent calls share forward passes, which run one at a time to limit memory to one batch.
    """

    def __init__(self, model: Model, tokenizer: Any, question: str, blocks: Sequence[int]) -> None:
        self.model, self.question, self.blocks = model, question, sorted(blocks)
        self.identity: dict[str, str | None] = {}
        self.uses_cuda = model.device.type == "cuda"
        self.control_tokens = tuple(
            token.content
            for token in tokenizer.added_tokens_decoder.values()
            if token.content.strip()
        )
        self._before, self._after = _render_prompt(tokenizer, question).split(_TEXT_PLACEHOLDER)
        self._tokenizer = tokenizer.backend_tokenizer
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()
        # A text can merge with the tokens before it, so the prefix ends before those.
        samples = self.tokenize(["a", " a", "\n", "\n\na", "\r\n", "/", "\t"])
        columns = takewhile(lambda ids: len(set(ids)) == 1, zip(*samples, strict=False))
        self._forward_without_prefix = ForwardPass.from_model(model, self.blocks)
        self.forward = self._forward_without_prefix.with_prefix([ids[0] for ids in columns])
        self._coalescer = Coalescer(self._encode_prompts)
        # Triton would multiply float32 at a lower precision.
        if self.uses_cuda and model.embeddings.dtype != torch.float32:
            self.enable_fast_kernel()

    @classmethod
    def load(
        cls,
        checkpoint: Checkpoint,
        question: str,
        blocks: Sequence[int],
        device: str | None,
        dtype: str | None,
    ) -> Self:
        torch_device, dtype = resolve_device(device, dtype)
        _prepare_forked_process(torch_device.type == "cuda")
        model, fingerprint = checkpoint.load(max(blocks), torch_device, dtype)
        encoder = cls(model, checkpoint.tokenizer, question, blocks)
        encoder.identity = {
            "base_model": checkpoint.name,
            "revision": checkpoint.revision,
            "dtype": dtype,
            "fingerprint": fingerprint,
        }
        return encoder

    def __reduce__(self) -> tuple[Any, ...]:
        """Pickle a reference to the weights, which take gigabytes."""
        return _reload, (self.identity, self.question, self.blocks, str(self.model.device))

    def enable_fast_kernel(self) -> None:
        """Switch to the Triton kernel of the delta rule, if it reproduces the torch path."""
        forward = self.forward
        prompts = [ids[len(forward.prefix) :] for ids in self.tokenize([_PROBE_TEXT, "Thanks."])]
        probe = PackedBatch.from_prompts(prompts, self.model.device)
        rule = select_implementation(lambda rule: replace(forward, delta_rule=rule).run(probe))
        self.forward = replace(forward, delta_rule=rule)

    def tokenize(self, texts: Sequence[str]) -> list[Prompt]:
        prompts = [self._before + (text or "(empty)") + self._after for text in texts]
        encodings = self._tokenizer.encode_batch_fast(prompts, add_special_tokens=False)
        return [encoding.ids for encoding in encodings]

    def encode(self, texts: Sequence[str]) -> NDArray[np.float32]:
        _prepare_forked_process(self.uses_cuda)
        return self._coalescer.submit(self.tokenize(texts))

    def _encode_prompts(self, prompts: list[Prompt]) -> NDArray[np.float32]:
        prefix = self.forward.prefix
        has_prefix = [prompt[: len(prefix)] == prefix for prompt in prompts]
        order = sorted(range(len(prompts)), key=lambda i: (not has_prefix[i], -len(prompts[i])))
        groups = (
            (self.forward, [prompts[i][len(prefix) :] for i in order if has_prefix[i]]),
            (self._forward_without_prefix, [prompts[i] for i in order if not has_prefix[i]]),
        )
        parts = [
            self._run_batch(forward, batch)
            for forward, rows in groups
            for batch in split_into_batches(rows, LIMITS[self.model.device.type])
        ]
        # Until this copy, the host prepares each batch while a GPU runs the previous one.
        states: NDArray[np.float32] = torch.cat(parts).cpu().numpy()
        return states[np.argsort(order)]

    def _run_batch(self, forward: ForwardPass, prompts: list[Prompt]) -> torch.Tensor:
        try:
            return forward.run(PackedBatch.from_prompts(prompts, self.model.device))
        except torch.OutOfMemoryError:
            if len(prompts) == 1:
                raise
        # Retry outside the handler, whose traceback would keep the failed batch's tensors alive.
        halves = prompts[: len(prompts) // 2], prompts[len(prompts) // 2 :]
        return torch.cat([self._run_batch(forward, half) for half in halves])


def _render_prompt(tokenizer: Any, question: str) -> str:
    user = USER_PROMPT.format(text=_TEXT_PLACEHOLDER, question=question)
    if not tokenizer.chat_template:
        return f"{SYSTEM_PROMPT}\n\n{user}\nAnswer:"
    messages = [{"role": "system", "content": SYSTEM_PROMPT}, {"role": "user", "content": user}]
    return str(
        tokenizer.apply_chat_template(
            messages, tokenize=False, add_generation_prompt=True, enable_thinking=False
        )
    )


def _prepare_forked_process(uses_cuda: bool) -> None:
    """In a forked process, make torch usable or raise `GateError`."""
    if os.getpid() == _IMPORTING_PROCESS_ID:
        return
    if torch.get_num_threads() > 1:
        # OpenMP would deadlock on the threads of the parent.
        torch.set_num_threads(1)
    if uses_cuda:
        try:
            torch.cuda.init()
        except RuntimeError:
            raise GateError(FORK_AFTER_CUDA) from None


def _check_fingerprint(encoder: PromptEncoder, fingerprint: str | None) -> PromptEncoder:
    if fingerprint not in (None, encoder.identity["fingerprint"]):
        raise GateError(
            f"The weights of {encoder.identity['base_model']} are not those that this gate was "
            f"saved with. Name the originals, as in {format_setting('base_model', 'DIRECTORY')}, "
            "or calibrate the head again."
        )
    return encoder


def _reload(
    identity: dict[str, Any], question: str, blocks: list[int], device: str
) -> PromptEncoder:
    checkpoint = Checkpoint(identity["base_model"], identity["revision"])
    encoder = PromptEncoder.load(checkpoint, question, blocks, device, identity["dtype"])
    return _check_fingerprint(encoder, identity["fingerprint"])


def load_encoder(
    head: LinearHead,
    device: str | None = None,
    dtype: str | None = None,
    revision: str | None = None,
    base_model: str | Path | None = None,
    fingerprint: str | None = None,
) -> PromptEncoder:
    """Load the model that `head` was fitted on, up to the block that it reads."""
    name = str(base_model or head.model)
    remedy = "Leave base_model out, or point it at a local copy of the head's model."
    if name != head.model and hub.is_repo_id(name) and hub.is_repo_id(head.model):
        raise GateError(f"This head was fitted on {head.model}, not on {name}. {remedy}")
    checkpoint = Checkpoint(name, revision)
    block_count, size = checkpoint.config.num_hidden_layers, checkpoint.config.hidden_size
    if (block_count, size) != (head.n_blocks, head.hidden_size):
        raise GateError(
            f"This head was fitted on {head.model}, with {head.n_blocks} blocks of hidden size "
            f"{head.hidden_size}, but {name} has {block_count} of {size}. {remedy}"
        )
    encoder = PromptEncoder.load(checkpoint, head.question, [head.block], device, dtype)
    return _check_fingerprint(encoder, fingerprint)
