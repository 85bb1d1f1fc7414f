import multiprocessing
import pickle
import shutil
from concurrent.futures import ThreadPoolExecutor
from itertools import cycle, islice

import numpy as np
import pytest
import spacy
from spacy.cli._util import app
from spacy.language import Language
from spacy.training import Example
from typer.testing import CliRunner

from spacy_piigate import Gate, GateError

from ..helpers.pipelines import load_gated_pipeline
from ..helpers.support import ROOT, get_entity_tuples, record_model_inputs
from ..helpers.texts import CLEAN, DATED, PERSONAL, build_long_document

MIXED_TEXTS = [text for pair in zip(CLEAN, PERSONAL, strict=False) for text in pair]
EXPECTED_SKIPS = [True, False] * len(PERSONAL)


@Language.component("mark_doc")
def mark_doc(doc):
    doc.cats["marked"] = 1.0
    return doc


@pytest.fixture(scope="module")
def stock_nlp():
    return spacy.load("en_core_web_sm")


@pytest.fixture(scope="module")
def nlp():
    return load_gated_pipeline()


@pytest.fixture
def assert_gated(stock_nlp):
    def assert_docs(docs):
        docs = list(docs)
        assert [doc.text for doc in docs] == MIXED_TEXTS
        assert [doc._.pii_skipped for doc in docs] == EXPECTED_SKIPS
        assert [doc.has_annotation("ENT_IOB") for doc in docs] == [
            not skip for skip in EXPECTED_SKIPS
        ]
        assert [get_entity_tuples(doc) for doc in docs[1::2]] == [
            get_entity_tuples(stock_nlp(text)) for text in PERSONAL
        ]

    return assert_docs


def test_ner_runs_only_where_needed_and_other_annotations_stay(nlp, stock_nlp, assert_gated):
    with record_model_inputs(nlp.get_pipe("ner")) as input_texts:
        assert_gated(map(nlp, MIXED_TEXTS))
        assert_gated(nlp.pipe(MIXED_TEXTS, batch_size=3))
    assert len(input_texts) == 2 * len(PERSONAL)
    assert all(any(model_input.strip() in text for text in PERSONAL) for model_input in input_texts)
    assert [t.lemma_ for t in nlp(CLEAN[0])] == [t.lemma_ for t in stock_nlp(CLEAN[0])]
    assert type(nlp.get_pipe("ner")) is type(stock_nlp.get_pipe("ner"))
    assert type(stock_nlp) is spacy.lang.en.English


def test_tuples_and_an_infinite_clean_stream(nlp):
    pairs = nlp.pipe(zip(MIXED_TEXTS, range(8), strict=True), as_tuples=True)
    assert [(doc.text, n) for doc, n in pairs] == list(zip(MIXED_TEXTS, range(8), strict=True))
    assert all(doc._.pii_skipped for doc in islice(nlp.pipe(cycle(CLEAN), batch_size=4), 10))


@pytest.mark.parametrize("method", ["fork", "spawn"])
def test_worker_processes(nlp, assert_gated, monkeypatch, method):
    monkeypatch.setattr(spacy.language, "mp", multiprocessing.get_context(method))
    assert_gated(nlp.pipe(MIXED_TEXTS, n_process=2, batch_size=2))


def test_threads(nlp, assert_gated):
    before = nlp.get_pipe("pii_gate").stats.texts
    with ThreadPoolExecutor(8) as pool:
        for docs in list(pool.map(lambda _: list(map(nlp, MIXED_TEXTS)), range(8))):
            assert_gated(docs)
    assert nlp.get_pipe("pii_gate").stats.texts == before + 64


def test_a_stored_pipeline_includes_its_gate(lite, assert_gated, tmp_path):
    lite.with_threshold(0.25).save(tmp_path / "gate")
    nlp = load_gated_pipeline(model=str(tmp_path / "gate"))
    nlp.to_disk(tmp_path / "pipeline")
    shutil.rmtree(tmp_path / "gate")
    from_bytes = spacy.util.load_model_from_config(nlp.config).from_bytes(nlp.to_bytes())
    for copy in (spacy.load(tmp_path / "pipeline"), from_bytes, pickle.loads(pickle.dumps(nlp))):
        assert copy.get_pipe("pii_gate").gate.threshold == 0.25
        assert_gated(copy.pipe(MIXED_TEXTS))
    overridden = spacy.load(tmp_path / "pipeline", config={"components.pii_gate.model": "lite"})
    assert overridden.get_pipe("pii_gate").gate.threshold == lite.threshold


def test_without_the_gate_all_ner_runs():
    nlp = load_gated_pipeline()
    with nlp.select_pipes(disable=["pii_gate"]):
        assert nlp(CLEAN[0]).has_annotation("ENT_IOB")
    assert nlp(CLEAN[0], disable=["pii_gate"]).has_annotation("ENT_IOB")
    with nlp.select_pipes(enable=["pii_gate", "ner"]):
        assert nlp(CLEAN[0])._.pii_skipped
    nlp.rename_pipe("pii_gate", "gate")
    nlp.rename_pipe("ner", "names")
    assert not nlp(CLEAN[0]).has_annotation("ENT_IOB")
    nlp.remove_pipe("gate")
    assert nlp(CLEAN[0]).has_annotation("ENT_IOB")


def test_targets_may_come_later_and_lack_pipe():
    nlp = spacy.blank("en")
    nlp.add_pipe("pii_gate", config={"skip": ["mark_doc"]})
    with pytest.raises(GateError, match="Unknown component to skip"):
        nlp(CLEAN[0])
    nlp.add_pipe("mark_doc")
    assert [not doc.cats for doc in nlp.pipe(MIXED_TEXTS)] == EXPECTED_SKIPS


def test_a_sourced_gate_warns_that_it_skips_nothing(nlp):
    other = spacy.blank("en")
    other.add_pipe("pii_gate", source=nlp)
    with pytest.warns(UserWarning, match="source="):
        assert not other(CLEAN[0])._.pii_skipped


def test_waived_dates_leave_birth_dates_guarded(nlp):
    assert nlp(DATED)._.pii_reason == "may_hold:DATE_TIME"
    waived = load_gated_pipeline(may_miss=["DATE_TIME"])
    assert waived(DATED)._.pii_skipped
    assert waived("She was born on 9 May 1954.").ents


@pytest.mark.parametrize(
    ("options", "remedy"),
    [
        ({}, "first=True"),
        ({"first": True, "config": {"treshold": 0.1}}, "treshold"),
        ({"first": True, "config": {"entities": ["DRUG"]}}, "may_miss"),
        ({"first": True, "config": {"may_miss": ["DATE_TIM"]}}, "DATE_TIME"),
        ({"first": True, "config": {"unit": "pasage"}}, "passage"),
        ({"first": True, "config": {"skip": ["tok2vec", "ner"]}}, "garbage"),
    ],
)
def test_an_invalid_config_fails_in_add_pipe(stock_nlp, options, remedy):
    nlp = spacy.load("en_core_web_sm")
    with pytest.raises(ValueError, match=remedy):
        nlp.add_pipe("pii_gate", **options)
    assert nlp.pipe_names == stock_nlp.pipe_names


def build_listener_pipeline(**gate):
    listener = {"@architectures": "spacy.Tok2VecListener.v1", "width": 96}
    nlp = spacy.blank("en")
    nlp.add_pipe("pii_gate", config=gate)
    nlp.add_pipe("tok2vec")
    nlp.add_pipe(
        "ner", config={"model": {**spacy.pipeline.ner.DEFAULT_NER_MODEL, "tok2vec": listener}}
    )
    nlp.add_pipe("spancat", config={"threshold": 0.0})
    text = "Ask Daniel now"
    gold = {"entities": [(4, 10, "PERSON")], "spans": {"sc": [(4, 10, "PERSON")]}}
    examples = [Example.from_dict(nlp.make_doc(text), gold)]
    nlp.initialize(lambda: examples)
    return nlp, examples


def test_training_works_and_an_embedder_is_skipped_with_its_listeners():
    nlp, examples = build_listener_pipeline(unit="document")
    assert nlp.update(examples)["ner"] > 0
    nlp.evaluate(examples)
    assert nlp.get_pipe("pii_gate").stats.texts == len(examples)
    with record_model_inputs(nlp.get_pipe("tok2vec")) as input_texts:
        docs = list(nlp.pipe(MIXED_TEXTS))
    assert sorted(input_texts) == sorted(PERSONAL)
    assert [len(doc.spans["sc"]) == 0 for doc in docs] == EXPECTED_SKIPS


def test_passages_reach_listeners_and_span_groups():
    nlp, _ = build_listener_pipeline(unit="passage")
    with record_model_inputs(nlp.get_pipe("tok2vec")) as input_texts:
        doc = nlp(build_long_document(*PERSONAL[:2]))
    assert 0 < len(input_texts[0]) < len(doc.text) / 4
    doc = nlp(doc.text, disable=["ner", "tok2vec"])
    assert len(doc.spans["sc"]) == len(doc.spans["sc"].attrs["scores"]) > 0
    for span in doc.spans["sc"]:
        assert any(a - 2 <= span.start_char and span.end_char <= b + 2 for a, b in doc._.pii_ranges)


def test_passages_give_the_same_entities_and_keep_a_rulers(stock_nlp):
    nlp, text = load_gated_pipeline(unit="passage"), build_long_document(*PERSONAL)
    with record_model_inputs(nlp.get_pipe("ner")) as input_texts:
        doc = nlp(text)
    assert get_entity_tuples(doc) == get_entity_tuples(stock_nlp(text))
    assert len(input_texts[0]) < len(text) / 3
    assert (len(doc._.pii_ranges), doc._.pii_skipped) == (4, False)
    nlp.add_pipe("entity_ruler", before="ner").add_patterns(
        [{"label": "UI", "pattern": "dark theme"}]
    )
    ruled_doc = nlp(text)
    assert sum(e.label_ == "UI" for e in ruled_doc.ents) == text.count("dark theme")
    assert set(get_entity_tuples(doc)) < set(get_entity_tuples(ruled_doc))


def test_shadow_mode_loses_nothing_and_counts_the_misses(stock_nlp):
    nlp = load_gated_pipeline(threshold=1.0, audit_rate=1.0)
    assert [get_entity_tuples(doc) for doc in nlp.pipe(MIXED_TEXTS)] == [
        get_entity_tuples(stock_nlp(text)) for text in MIXED_TEXTS
    ]
    stats = nlp.get_pipe("pii_gate").stats
    assert (stats.skipped, stats.audited, stats.audit_misses, stats.miss_rate) == (0, 8, 4, 1.0)


def test_unusual_input_behaves_as_in_stock(nlp):
    assert len(nlp("")) == 0
    assert nlp("a\x00b").has_annotation("ENT_IOB")
    for invalid_input, error in (
        (None, ValueError),
        ("\ud800", UnicodeEncodeError),
        ("a " * 600_000, ValueError),
    ):
        with pytest.raises(error):
            nlp(invalid_input)


def assemble_pipeline(config, directory, *overrides):
    small_model_options = ["--paths.source", "en_core_web_sm", "--paths.vectors", "null"]
    result = CliRunner().invoke(
        app,
        [
            "assemble",
            str(ROOT / "configs" / config),
            str(directory),
            *small_model_options,
            *overrides,
        ],
    )
    assert result.exit_code == 0, result.output


def test_the_lite_config_assembles_and_gates_a_stock_presidio(assert_gated, tmp_path, monkeypatch):
    from presidio_analyzer import AnalyzerEngineProvider

    monkeypatch.chdir(tmp_path)
    assemble_pipeline("spacy_lite.cfg", "en_gated")
    assert_gated(spacy.load("en_gated").pipe(MIXED_TEXTS))
    analyzer = AnalyzerEngineProvider(ROOT / "configs/presidio_stock.yaml").create_engine()
    with record_model_inputs(analyzer.nlp_engine.nlp["en"].get_pipe("ner")) as input_texts:
        assert [not analyzer.analyze(text, "en") for text in MIXED_TEXTS] == EXPECTED_SKIPS
    assert len(input_texts) == len(PERSONAL)


def test_the_qwen_config_assembles_with_a_head(head_file, tmp_path):
    scores = Gate.load(head_file(), device="cpu").score(CLEAN)
    gate = {"model": head_file(), "device": "cpu", "threshold": float(np.median(scores))}
    assemble_pipeline(
        "spacy_qwen.cfg",
        tmp_path / "model",
        *(f"--components.pii_gate.{k}={v}" for k, v in gate.items()),
    )
    nlp = spacy.load(tmp_path / "model")
    expected = [*(scores <= gate["threshold"]), False]
    assert [doc._.pii_skipped for doc in nlp.pipe([*CLEAN, DATED])] == expected
