import json
import multiprocessing
import pickle
import shutil

import huggingface_hub
import numpy as np
import pytest
import torch
import transformers

from benchmarks.full_forward import FullForward
from benchmarks.head_interfaces import INTERFACES, Job
from benchmarks.oracle import Oracle
from benchmarks.random_qwen import TINY, build_random_head, save_checkpoint, save_tokenizer
from spacy_piigate import Gate, GateError
from spacy_piigate.scorers.llm.forward import ForwardPass

from ..helpers.support import run_in_fork
from ..helpers.texts import CLEAN, DATED, FILLER, PERSONAL

TEXTS = [*CLEAN[:4], *PERSONAL, FILLER * 3, "", " ", "\n\nleading", "trailing.\n", "林", CLEAN[0]]
SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"


@pytest.fixture(scope="module")
def oracle(tiny_qwen):
    return Oracle(tiny_qwen, batch_size=1)


@pytest.mark.parametrize("block", [1, 3, 4, 6, 8])
def test_qwen35_matches_anyjev_whatever_the_batch(head_file, oracle, block):
    path = head_file(block)
    gate = Gate.load(path, device="cpu")
    expected = oracle.run_full_forward(TEXTS, json.loads(path.read_text()))
    assert expected.std() > 0.001
    assert len(gate.scorer.second.encoder.model.blocks) == block
    np.testing.assert_allclose(gate.score(TEXTS), expected, atol=1e-4)
    np.testing.assert_allclose([gate.score([text])[0] for text in TEXTS], expected, atol=1e-4)


def test_the_benchmarks_own_references_match_anyjev(head_file, tiny_qwen, oracle):
    head = json.loads(head_file(6).read_text())
    prompts = oracle.backend.tokenizer(oracle.render_prompts(TEXTS, head))["input_ids"]
    float32_forward, upcast_forward = (
        FullForward(str(tiny_qwen), "cpu", t, 4) for t in ("float32", "bfloat16")
    )
    upcast_forward.use_float32(6)
    scores = [forward.predict(prompts, head) for forward in (float32_forward, upcast_forward)]
    np.testing.assert_allclose(scores, [oracle.run_full_forward(TEXTS, head)] * 2, atol=1e-4)


@pytest.mark.parametrize("interface", INTERFACES)
def test_each_interface_decides_as_anyjev_scores(head_file, oracle, tmp_path, interface):
    head = json.loads(head_file(6).rename(tmp_path / "a.head.json").read_text())
    texts = [*CLEAN[:6], DATED, PERSONAL[0]]
    job = Job(tmp_path, "cpu", "float32", texts, oracle.run_full_forward(texts, head))
    metrics = INTERFACES[interface](job)
    assert (metrics["skipped"], metrics["same_decisions"]) == (4, 8)
    assert metrics.get("max_difference", 0) < 1e-4


def test_qwen3_matches_anyjev(tmp_path):
    sizes = {name: size for name, size in TINY.items() if "linear" not in name}
    torch.manual_seed(0)
    transformers.Qwen3ForCausalLM(
        transformers.Qwen3Config(**sizes, initializer_range=0.2)
    ).save_pretrained(tmp_path)
    save_tokenizer(tmp_path, TEXTS, 4096)
    head = build_random_head(tmp_path, 5, 8, 64)
    (tmp_path / "a.head.json").write_text(json.dumps(head))
    expected = Oracle(tmp_path).run_full_forward(TEXTS, head)
    np.testing.assert_allclose(Gate.load(tmp_path, device="cpu").score(TEXTS), expected, atol=1e-4)


def test_smollm2_matches_a_head_that_anyjev_fitted_and_saved(tmp_path):
    from anyjev import Decider, Question

    decider, question = Decider(Oracle(SMOLLM2).backend), Question.noul("Does it name a person?")
    decider.fit_head(question, CLEAN + PERSONAL * 2, [1] * 8 + [0] * 8, layers=[6])
    decider.save_artifacts(str(tmp_path / "heads.json"))
    texts = TEXTS[2:8] + TEXTS[9:]
    expected = [d.probs[0] for d in decider.decide_batch(texts, question, level="L2")]
    gate = Gate.load(tmp_path / "heads.json", device="cpu")
    np.testing.assert_allclose(gate.score(texts), expected, atol=1e-4)
    assert len(gate.scorer.second.encoder.identity["revision"]) == 40


def test_a_long_text_scores_as_its_highest_window(head_file):
    gate, text = Gate.load(head_file()), FILLER * 12
    windows = [text[start : start + 2048] for start in range(0, len(text) - 256, 1792)]
    assert len(windows) > 2
    assert gate.score([text])[0] == pytest.approx(gate.score(windows).max(), abs=1e-5)


def test_a_batch_that_runs_out_of_memory_is_halved(head_file, monkeypatch):
    gate, run, row_counts = Gate.load(head_file()), ForwardPass.run, []
    expected = gate.score(CLEAN)

    def run_two_rows_at_most(forward, batch):
        row_counts.append(len(batch.last_indices))
        if row_counts[-1] > 2:
            raise torch.OutOfMemoryError
        return run(forward, batch)

    monkeypatch.setattr(ForwardPass, "run", run_two_rows_at_most)
    np.testing.assert_allclose(gate.score(CLEAN), expected, atol=1e-5)
    assert row_counts == [8, 4, 2, 2, 4, 2, 2]


def test_a_bare_head_scores_but_does_not_decide(head_file):
    with pytest.raises(GateError, match="piigate calibrate"):
        Gate.load(head_file()).decide(CLEAN)


def test_a_saved_gate_runs_only_on_its_own_weights(head_file, tiny_qwen, tmp_path):
    gate = Gate.load(head_file(), threshold=0.4)
    gate.save(tmp_path / "gate")
    moved = shutil.copytree(tiny_qwen, tmp_path / "moved")
    for copy in (Gate.load(tmp_path / "gate", base_model=moved), pickle.loads(pickle.dumps(gate))):
        assert copy.decide(CLEAN) == gate.decide(CLEAN)
    save_checkpoint(moved, TINY, CLEAN + PERSONAL, seed=1)
    with pytest.raises(GateError, match="not those that this gate was saved with"):
        Gate.load(tmp_path / "gate", base_model=moved)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"W": [[1, 2]]}, "W is not"),
        ({"b": [0, None]}, "b is not"),
        ({"temperature": 0}, "must be positive"),
        ({"layer_abs": 9}, "layer_abs"),
        ({"options": ["No", "Yes"]}, "options"),
        ({"method": "temperature"}, "method"),
        ({"n_blocks": 32}, "32 blocks"),
        ({"model": "/no/such/directory"}, "base_model="),
    ],
)
def test_a_bad_head_is_refused_at_start_up(head_file, changes, cause):
    with pytest.raises(GateError, match=cause):
        Gate.load(head_file(**changes))


@pytest.mark.parametrize("missing_pattern", ["*00001-of*", "token*", "config.json"])
def test_an_incomplete_model_is_refused(head_file, tiny_qwen, tmp_path, missing_pattern):
    partial = shutil.copytree(
        tiny_qwen, tmp_path / "partial", ignore=shutil.ignore_patterns(missing_pattern)
    )
    with pytest.raises(GateError, match="download it again"):
        Gate.load(head_file(), base_model=partial)


def test_a_missing_gpu_is_refused_before_any_download():
    with pytest.raises(GateError, match='device="cpu"'):
        Gate.load("qwen", device=f"cuda:{torch.cuda.device_count()}")


@pytest.mark.parametrize("model", ["qwen", "dslim/bert-base-NER"])
@pytest.mark.parametrize("cached", [False, True])
def test_a_repo_without_a_gate_is_refused(model, cached, tmp_path, monkeypatch):
    if cached:
        (tmp_path / "abc123").mkdir()
        (tmp_path / "abc123/config.json").touch()
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda *_, **__: tmp_path / "abc123")
    with pytest.raises(GateError, match=r"none of the files needed.*head\.json.*local path"):
        Gate.load(model)


def test_a_fork_scores_after_its_parent_has_used_threads(head_file):
    thread_count = torch.get_num_threads()
    torch.set_num_threads(2)
    try:
        gate = Gate.load(head_file(), device="cpu")
        expected, pickled = gate.score(TEXTS), pickle.dumps(gate)
        # As if another thread were scoring at the moment of the fork.
        with next(iter(gate.scorer.second.encoder._coalescer._queues.values())).condition:
            inherited = run_in_fork(lambda: gate.score(TEXTS))
        reloaded = run_in_fork(lambda: pickle.loads(pickled).score(TEXTS))
        assert torch.get_num_threads() == 2
    finally:
        torch.set_num_threads(thread_count)
    np.testing.assert_allclose([inherited, reloaded], [expected, expected], atol=1e-5)


def test_a_fork_after_cuda_is_refused_with_the_remedy(head_file, monkeypatch):
    def raise_bad_fork():
        raise RuntimeError("Cannot re-initialize CUDA in forked subprocess.")

    gate = Gate.load(head_file(), device="cpu")
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda **_: "fork")
    gate.check_fork()
    gate.scorer.second.encoder.uses_cuda = True
    monkeypatch.setattr(torch.cuda, "init", raise_bad_fork)
    with pytest.raises(GateError, match="without --preload"):
        run_in_fork(lambda: gate.score(CLEAN))
    with pytest.raises(GateError, match="n_process=1"):
        gate.check_fork()
    monkeypatch.setattr(multiprocessing, "get_start_method", lambda **_: "spawn")
    gate.check_fork()


def test_a_prompt_that_lacks_the_shared_prefix_gets_the_same_state(head_file):
    gate = Gate.load(head_file(6), device="cpu")
    expected, encoder = gate.score(TEXTS), gate.scorer.second.encoder
    # Only the texts that start like CLEAN[0] share this longer prefix.
    prefix = encoder.tokenize(CLEAN[:1])[0][: len(encoder.forward.prefix) + 3]
    encoder.forward = ForwardPass.from_model(encoder.model, [6]).with_prefix(prefix)
    np.testing.assert_allclose(gate.score(TEXTS), expected, atol=1e-4)
