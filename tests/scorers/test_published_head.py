"""`Gate.load("qwen")`, with a head that is fitted on SmolLM2 in place of the published one."""

import json
import random
import shutil

import huggingface_hub
import numpy as np
import pytest
from scipy.stats import binom

from piigate_cli import main
from spacy_piigate import Gate, GateError
from spacy_piigate.scorers import published_head
from spacy_piigate.scorers.llm import encoder

from ..helpers.support import write_jsonl
from ..helpers.texts import CLEAN, PERSONAL

SMOLLM2 = "HuggingFaceTB/SmolLM2-135M-Instruct"
# Model-written, and unrelated to the sentences of the self-test.
NAMES = "Marta Lindqvist,Daniel Okafor,Sarah Whitcombe,Robert Chen,Leila Haddad,Hugo Varga"
PII_TEMPLATES = """I am {name} and my passport number is {number}.
Call {name} on 212-555-{number}.
{name} was born on 1974-02-11 and has the patient ID {number}.
The account {number} belongs to {name}.
Write to {name} at user{number}@example.org.
{name} has moved to {number} Oak Avenue in Denver.
The password of {name} is Wren{number}.
Hello {name}, your policy number is {number}."""
SUBJECTS = """Careful planning,A warm climate,Fresh fruit,The new process,Daily practice
Good lighting,This method,A simple design,Clean energy,Proper storage"""
PREDICATES = """can lower the cost of production and save time
is often recommended for beginners
helps many animals to survive the winter
should be reviewed before the work begins
improves the taste and the texture of the dish
has been studied widely, with mixed results"""


@pytest.fixture(scope="module")
def fitted_head(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("fitted"), random.Random(0)
    rows = [
        {"text": template.format(name=name, number=rng.randint(1000, 9999)), "pii": True}
        for name in NAMES.split(",")
        for template in PII_TEMPLATES.splitlines()
    ] + [
        {"text": f"{subject} {predicate}.", "pii": False}
        for subject in SUBJECTS.replace("\n", ",").split(",")
        for predicate in PREDICATES.splitlines()
    ]
    source = write_jsonl(directory / "rows.jsonl", rows)
    options = f"--model {SMOLLM2} --layers 12 --miss-rate 0.3 --device cpu".split()
    assert main(["fit", str(source), "-o", str(directory / "gate"), *options]) == 0
    return json.loads((directory / "gate/gate.head.json").read_text())


@pytest.fixture
def publish(tmp_path, monkeypatch):
    """Provide a function that serves a head's fields as the published repo and returns its path."""
    path, download = tmp_path / published_head.HEAD_FILE, huggingface_hub.snapshot_download
    monkeypatch.setattr(
        huggingface_hub,
        "snapshot_download",
        lambda repo, **options: (
            tmp_path if repo == published_head.REPO else download(repo, **options)
        ),
    )

    def write_head(fields):
        path.write_text(json.dumps(fields))
        return path

    return write_head


def change_prompt(monkeypatch):
    """Simulate a chat template with a different generation prompt."""
    render_prompt = encoder._render_prompt
    monkeypatch.setattr(encoder, "_render_prompt", lambda *args: render_prompt(*args) + "<think>")


def test_a_fitted_head_passes_and_a_saved_copy_is_tested_again(
    fitted_head, publish, tmp_path, monkeypatch
):
    publish(fitted_head)
    gate = Gate.load("qwen", device="cpu")
    assert gate.threshold == 0.0297
    assert not any(decision.skip for decision in gate.decide(PERSONAL))
    gate.save(tmp_path / "saved")
    # The weights and the head are unchanged, so only the self-test can notice this.
    change_prompt(monkeypatch)
    with pytest.raises(GateError, match="failed its self-test"):
        Gate.load(tmp_path / "saved", device="cpu")


@pytest.mark.parametrize("block", [9, 15])
def test_a_head_on_the_wrong_block_is_refused(fitted_head, publish, block):
    publish(fitted_head | {"layer_abs": block})
    with pytest.raises(GateError, match=r'failed its self-test.*model="lite"'):
        Gate.load("qwen", device="cpu")


def test_a_head_with_another_prompt_is_refused(fitted_head, publish, monkeypatch):
    publish(fitted_head)
    change_prompt(monkeypatch)
    with pytest.raises(GateError, match="failed its self-test"):
        Gate.load("qwen", device="cpu")


def test_an_offline_copy_is_tested_and_any_other_head_is_not(head_file, tiny_qwen, tmp_path):
    path = head_file(model=published_head.BASE_MODEL)
    assert Gate.load(path, base_model=tiny_qwen).threshold is None
    with pytest.raises(GateError, match="failed its self-test"):
        Gate.load(path.rename(tmp_path / published_head.HEAD_FILE), base_model=tiny_qwen)


class ConstantScorer:
    def __init__(self, pii, clean):
        self.probabilities = np.concatenate([np.resize(pii, 12), np.resize(clean, 12)])

    def predict(self, texts):
        assert len(texts) == len(self.probabilities)
        return self.probabilities


@pytest.mark.parametrize(
    ("pii", "clean"),
    [(0.9, 0.9), (0.01, 0.001), (0.01, 0.9), (np.nan, np.nan), ([0.9, 0.9, 0.01], 0.001)],
    ids=["all high", "all low", "inverted", "nan", "a third of the PII skipped"],
)
def test_scores_that_do_not_separate_the_sentences_fail(pii, clean):
    published_head.run_self_test(ConstantScorer(0.9, 0.1))
    with pytest.raises(GateError, match="failed its self-test"):
        published_head.run_self_test(ConstantScorer(pii, clean))


def test_a_head_with_the_error_rates_of_its_card_fails_with_negligible_probability():
    pii_count, clean_count = map(
        len, (published_head.PII_SENTENCES, published_head.CLEAN_SENTENCES)
    )
    error_counts = np.convolve(
        binom.pmf(range(pii_count + 1), pii_count, 0.02),
        binom.pmf(range(clean_count + 1), clean_count, 0.04),
    )
    too_many_errors = error_counts[published_head._MAX_ERRORS + 1 :].sum()
    too_many_skipped = binom.sf(published_head._MAX_FALSE_NEGATIVES, pii_count, 0.005)
    assert too_many_errors + too_many_skipped < 1e-5


def test_qwen_fetches_the_head_and_only_the_shards_it_needs(
    head_file, tiny_qwen, tmp_path, monkeypatch
):
    published = tmp_path / "published"
    published.mkdir()
    head_file(2, model=published_head.BASE_MODEL).rename(published / published_head.HEAD_FILE)

    def snapshot_download(repo, allow_patterns, **_):
        snapshot = tmp_path / repo / "abc123"
        snapshot.mkdir(parents=True, exist_ok=True)
        source = {published_head.REPO: published, published_head.BASE_MODEL: tiny_qwen}[repo]
        for file in (file for pattern in allow_patterns for file in source.glob(pattern)):
            shutil.copy(file, snapshot)
        return snapshot

    monkeypatch.setattr(huggingface_hub, "snapshot_download", snapshot_download)
    # Random weights cannot pass it.
    monkeypatch.setattr(published_head, "run_self_test", lambda scorer: None)
    gate = Gate.load("qwen", device="cpu")
    assert gate.scorer.second.encoder.identity["revision"] == "abc123"
    assert len(list((tmp_path / "Qwen").rglob("*.safetensors"))) == 1
    np.testing.assert_allclose(
        gate.score(CLEAN), Gate.load(head_file(2), device="cpu").score(CLEAN)
    )
    with pytest.raises(GateError, match=r"Could not download nobody/nothing.*local path"):
        Gate.load("nobody/nothing")
