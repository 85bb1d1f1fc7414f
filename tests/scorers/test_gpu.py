"""Needs only torch and transformers. Without a GPU, the checks that can run on the CPU do."""

import importlib.util
import inspect
import os
import random
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
import transformers
from transformers.models.qwen3_5 import modeling_qwen3_5

from benchmarks.random_qwen import QUESTION
from spacy_piigate import forks
from spacy_piigate.scorers.llm import delta_rule
from spacy_piigate.scorers.llm.batching import LIMITS, PackedBatch, split_into_batches
from spacy_piigate.scorers.llm.checkpoint import Checkpoint
from spacy_piigate.scorers.llm.encoder import PromptEncoder

from ..helpers.texts import CLEAN, FILLER, PERSONAL

ROOT = Path(__file__).parents[2]
TEXTS = [*CLEAN, *PERSONAL, FILLER * 3, ""]
BLOCKS = [3, 4, 8]
HAS_FLA = bool(importlib.util.find_spec("fla"))
needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a CUDA GPU")
needs_fla = pytest.mark.skipif(not HAS_FLA, reason="needs flash-linear-attention")


def load_encoder(directory, device="cpu", dtype="float32"):
    return PromptEncoder.load(Checkpoint(str(directory)), QUESTION, BLOCKS, device, dtype)


get_shared_encoder = cache(load_encoder)


def compute_errors(states, expected):
    return np.linalg.norm(states - expected, axis=1) / np.linalg.norm(expected, axis=1)


@pytest.mark.parametrize(
    ("device", "dtype", "tolerance"),
    [
        ("cpu", "float32", 0.002),
        ("cpu", "bfloat16", 0.15),
        pytest.param("cuda", "float32", 0.002, marks=needs_gpu),
        pytest.param("cuda", "bfloat16", 0.15, marks=needs_gpu),
    ],
)
def test_states_match_the_full_forward_of_transformers(
    tiny_qwen, device, dtype, tolerance, monkeypatch
):
    prompt_encoder = get_shared_encoder(tiny_qwen, device, dtype)
    # The reference must not use flash-linear-attention, which would be comparing it with itself.
    rule = inspect.unwrap(modeling_qwen3_5.torch_chunk_gated_delta_rule)
    monkeypatch.setattr(modeling_qwen3_5, "torch_chunk_gated_delta_rule", rule)
    reference = transformers.AutoModelForCausalLM.from_pretrained(tiny_qwen, dtype=torch.float32)
    expected = []
    for token_ids in prompt_encoder.tokenize(TEXTS):
        with torch.no_grad():
            hidden = reference(torch.tensor([token_ids]), output_hidden_states=True).hidden_states
        expected.append(torch.cat([hidden[block][0, -1] for block in BLOCKS]).numpy())
    single = np.concatenate([prompt_encoder.encode([text]) for text in TEXTS])
    for states in (prompt_encoder.encode(TEXTS), single):
        assert compute_errors(states, np.array(expected)).max() < tolerance


@needs_gpu
@needs_fla
def test_the_fast_kernel_passes_its_check_on_a_gpu(tiny_qwen):
    forward = get_shared_encoder(tiny_qwen, "cuda", "bfloat16").forward
    assert forward.delta_rule is delta_rule.run_in_triton


@needs_gpu
def test_threads_on_a_gpu_get_their_own_states(tiny_qwen):
    prompt_encoder = get_shared_encoder(tiny_qwen, "cuda", "bfloat16")
    expected = prompt_encoder.encode(TEXTS)
    with ThreadPoolExecutor(16) as pool:
        states = np.concatenate(list(pool.map(prompt_encoder.encode, zip(TEXTS * 20))))
    nearest = np.linalg.norm(states[:, None] - expected, axis=2).argmin(axis=1)
    assert nearest.tolist() == list(range(len(TEXTS))) * 20


@needs_gpu
@pytest.mark.parametrize("library", ["torch", "cupy"])
def test_gpu_tensors_are_distinguished_from_an_idle_cuda_context(library):
    pytest.importorskip(library)
    script = f"""
import torch, {library}
from spacy_piigate.forks import has_gpu_tensors

# This is how Presidio detects a GPU.
str(torch.tensor([1.0], device="cuda"))
assert torch.cuda.is_initialized() and not has_gpu_tensors()
weights = {library}.ones(8){".cuda()" * (library == "torch")}
assert has_gpu_tensors()
"""
    subprocess.run([sys.executable, "-c", script], cwd=ROOT, check=True)


@needs_gpu
def test_a_real_fork_after_cuda_is_refused(tiny_qwen):
    prompt_encoder = get_shared_encoder(tiny_qwen, "cuda", "float32")
    if not (process_id := os.fork()):
        try:
            prompt_encoder.encode(CLEAN)
        finally:
            os._exit(str(sys.exception()) != forks.FORK_AFTER_CUDA)
    assert os.waitpid(process_id, 0)[1] == 0


@pytest.mark.parametrize("device", LIMITS)
def test_batches_cover_each_prompt_once_within_their_limits(device):
    limits, rng = LIMITS[device], random.Random(0)
    for count in range(0, 600, 13):
        max_length = rng.choice([3, 40, 600, 20_000])
        lengths = sorted((rng.randint(1, max_length) for _ in range(count)), reverse=True)
        prompts = [range(length) for length in lengths]
        batches = list(split_into_batches(prompts, limits))
        assert [prompt for batch in batches for prompt in batch] == prompts
        for batch in batches:
            assert len(batch) <= limits.max_rows
            assert len(batch) == 1 or sum(map(len, batch)) <= limits.max_tokens
            assert len(batch) == 1 or len(batch) * len(batch[0]) <= 1.25 * limits.max_tokens


@pytest.mark.parametrize("seed", range(10))
def test_packed_rows_keep_their_tokens_and_positions(seed):
    rng = random.Random(seed)
    prompts = [rng.choices(range(999), k=rng.choice([1, 63, 64, 65, 200])) for _ in range(6)]
    batch = PackedBatch.from_prompts(prompts, torch.device("cpu"))
    padded = batch.pad(batch.token_ids)
    for row, prompt in zip(padded.tolist(), prompts, strict=True):
        assert row == prompt + prompt[-1:] * (len(row) - len(prompt))
    assert batch.pack(padded).tolist() == [token for prompt in prompts for token in prompt]
    assert batch.positions.tolist() == [i for prompt in prompts for i in range(len(prompt))]
    assert batch.token_ids[batch.last_indices].tolist() == [prompt[-1] for prompt in prompts]


def test_an_overflow_in_one_row_does_not_reach_the_others(tiny_qwen):
    prompt_encoder, texts = load_encoder(tiny_qwen), [CLEAN[0], "~", CLEAN[1], "a"]
    expected, prompts = prompt_encoder.encode(texts), prompt_encoder.tokenize(texts)
    [token] = set(prompts[1]) - set(prompts[3])
    prompt_encoder.model.embeddings[token] = torch.inf
    states = prompt_encoder.encode(texts)
    assert np.isnan(states[1]).all()
    np.testing.assert_array_equal(states[[0, 2, 3]], expected[[0, 2, 3]])


def raise_compiler_error(*_, **__):
    raise RuntimeError("Failed to find C compiler.")


def run_with_rounding(inputs, state):
    return delta_rule.run_in_torch([part.bfloat16() for part in inputs], state).float()


@pytest.mark.parametrize(
    ("kernel", "cause"),
    [
        (run_with_rounding, None),
        (raise_compiler_error, "Triton needs a C compiler"),
        (lambda inputs, state: delta_rule.run_in_torch(inputs, state * 0), "differs"),
        (lambda inputs, state: delta_rule.run_in_torch(inputs, state.mT), "differs"),
        (lambda inputs, state: inputs[2] * torch.nan, "differs"),
    ],
    ids=["correct", "no compiler", "ignores the prefix", "transposed state", "nan"],
)
def test_a_fast_kernel_is_used_only_if_it_agrees_and_the_log_says_why_not(
    tiny_qwen, monkeypatch, caplog, kernel, cause
):
    monkeypatch.setattr(delta_rule, "run_in_triton", kernel)
    prompt_encoder = load_encoder(tiny_qwen)
    prompt_encoder.enable_fast_kernel()
    assert prompt_encoder.forward.delta_rule is (delta_rule.run_in_torch if cause else kernel)
    messages = [record.message for record in caplog.records if record.name == "spacy_piigate"]
    assert [cause in message for message in messages] == [True] * bool(cause)


@pytest.mark.parametrize("fla", [None, SimpleNamespace(__version__="0.4.2")])
def test_a_missing_or_old_flash_linear_attention_is_not_used(tiny_qwen, fla, monkeypatch, caplog):
    prompt_encoder = load_encoder(tiny_qwen)
    monkeypatch.setitem(sys.modules, "fla", fla)
    module = SimpleNamespace(chunk_gated_delta_rule=print)
    monkeypatch.setitem(sys.modules, "fla.ops.gated_delta_rule", module)
    monkeypatch.setattr(delta_rule, "_import_kernel", delta_rule._import_kernel.__wrapped__)
    prompt_encoder.enable_fast_kernel()
    assert prompt_encoder.forward.delta_rule is delta_rule.run_in_torch
    assert '"gpu" extra' in caplog.text


@needs_fla
@pytest.mark.skipif(torch.cuda.is_available(), reason="a GPU runs the kernel itself")
def test_the_gpu_kernel_gives_the_same_states_in_tritons_interpreter(tiny_qwen):
    script = """
import sys
import numpy as np
import triton.language as tl
from fla.ops.common import chunk_delta_h
from triton.runtime.autotuner import Autotuner
from spacy_piigate.scorers.llm import delta_rule
from spacy_piigate.scorers.llm.checkpoint import Checkpoint
from spacy_piigate.scorers.llm.encoder import PromptEncoder

texts = ["Ask Robert Chen. " * 8, "Ask Maria about that. " * 7, "Thanks."]
encoder = PromptEncoder.load(Checkpoint(sys.argv[1]), "Is it?", [2], "cpu", "float32")
expected = encoder.encode(texts)
# There is no GPU to time each configuration on.
Autotuner._bench = lambda *_, **__: [0, 0, 0]
# The interpreter counts loops in Python's integers, and this kernel needs Triton's.
chunk_delta_h.range = lambda *bounds: (tl.full([], n, tl.int32) for n in range(*bounds))
encoder.enable_fast_kernel()
assert encoder.forward.delta_rule is delta_rule.run_in_triton
np.testing.assert_allclose(encoder.encode(texts), expected, atol=1e-3)
"""
    environment = os.environ | {"TRITON_INTERPRET": "1"}
    subprocess.run([sys.executable, "-c", script, tiny_qwen], cwd=ROOT, env=environment, check=True)


@pytest.mark.skipif(
    not os.environ.get("PIIGATE_TEST_QWEN"), reason="set PIIGATE_TEST_QWEN=1 to download 9 GB"
)
def test_the_published_head_on_the_real_model():
    from spacy_piigate import Gate

    gate = Gate.load("qwen")
    assert not any(decision.skip for decision in gate.decide(PERSONAL))
    assert np.median(gate.score(CLEAN)) < gate.score(PERSONAL).min()
