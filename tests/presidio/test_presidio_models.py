"""Engines and recognizers other than spaCy's NER, and the YAML provider."""

import numpy as np
import pytest
import yaml
from presidio_analyzer import AnalyzerEngine, AnalyzerEngineProvider
from presidio_analyzer.nlp_engine import SlimSpacyNlpEngine, SpacyNlpEngine
from presidio_analyzer.predefined_recognizers import HuggingFaceNerRecognizer

from presidio_ext import GatedAnalyzerEngineProvider
from presidio_ext._compat import is_verified
from spacy_piigate import Gate, GateError

from ..helpers.analyzers import (
    analyze_batch,
    analyze_each,
    get_component,
    parametrize_analyze,
    wrap_analyzer,
)
from ..helpers.recognizers import LemmaRecognizer, MockRemoteRecognizer
from ..helpers.support import ROOT, record_forward_calls
from ..helpers.texts import CLEAN, DATED, PATTERNS, PERSONAL, build_long_document

QWEN_CONFIG = ROOT / "configs/presidio_qwen.yaml"


@pytest.fixture(scope="module")
def bert(offline_stock):
    return AnalyzerEngineProvider(QWEN_CONFIG).create_engine()


@pytest.fixture(scope="module")
def stock_results(bert):
    """Return the ungated results by text. Stock Presidio runs BERT on one text at a time."""
    texts = [*CLEAN, *PERSONAL, DATED, *PATTERNS]
    return dict(zip(texts, analyze_each(bert, texts), strict=True))


@parametrize_analyze
def test_the_transformers_engine_is_gated(bert, stock_results, lite, analyze):
    analyzer, texts = wrap_analyzer(bert, unit="document"), [*CLEAN, *PERSONAL, DATED]
    assert analyzer.guarded_types() == {"PERSON", "LOCATION"}
    skipping_analyzer = wrap_analyzer(bert, gate=lite.with_threshold(1.0))
    expected_call_count = 1 if analyze is analyze_batch else len(PERSONAL)
    with record_forward_calls(
        get_component(bert, "presidio_hf_token_pipe").pipeline.model
    ) as calls:
        results = analyze(analyzer, texts)
        assert len(calls) == expected_call_count
        results += analyze(skipping_analyzer, PATTERNS, return_decision_process=True)
        assert len(calls) == expected_call_count
    assert results == [stock_results[text] for text in texts + PATTERNS]


def test_bert_reads_the_passages_of_a_text_in_shared_packs(bert):
    text = build_long_document(*PERSONAL[:3])
    with record_forward_calls(
        get_component(bert, "presidio_hf_token_pipe").pipeline.model
    ) as calls:
        [results] = analyze_batch(wrap_analyzer(bert, unit="passage"), [text])
    assert len(calls) < 3
    assert {"Marta Lindqvist", "Daniel Okafor", "Denver"} <= {text[r[0] : r[1]] for r in results}


def test_a_hugging_face_recognizer_is_gated_by_its_real_labels(fresh_stock):
    recognizer = HuggingFaceNerRecognizer(
        ["PERSON"], model_name="dslim/bert-base-NER", device="cpu"
    )
    fresh_stock.registry.add_recognizer(recognizer)
    analyzer, texts = wrap_analyzer(fresh_stock, unit="document"), CLEAN[:3] + PERSONAL[:2]
    assert {"ORGANIZATION", "MISC"} <= analyzer.guarded_types("en", ["PERSON"])
    with record_forward_calls(recognizer.ner_pipeline.model) as calls:
        results = analyze_batch(analyzer, texts)
    assert len(calls) == (1 if is_verified() else 2)
    assert results == analyze_batch(fresh_stock, texts)


@parametrize_analyze
@pytest.mark.parametrize("unit", ["document", "passage"])
def test_a_remote_recognizer_is_sent_only_what_needs_it(fresh_stock, analyze, unit):
    service, texts = MockRemoteRecognizer(), [CLEAN[0], build_long_document(PERSONAL[0])]
    fresh_stock.registry.add_recognizer(service)
    results = analyze(wrap_analyzer(fresh_stock, unit=unit), texts)
    [received_text] = service.received_texts
    assert (received_text == texts[1]) == (unit == "document")
    assert results == analyze(fresh_stock, texts)


def test_a_type_that_no_gate_knows(fresh_stock):
    earlier_analyzer, service = wrap_analyzer(fresh_stock), MockRemoteRecognizer("DIAGNOSIS")
    fresh_stock.registry.add_recognizer(service)
    with pytest.raises(GateError, match=r'may_miss=\["DIAGNOSIS"\]'):
        wrap_analyzer(fresh_stock)
    waived = wrap_analyzer(fresh_stock, may_miss=["DIAGNOSIS"])
    waived.analyze(CLEAN[0], "en")
    waived.analyze(CLEAN[1], "en", entities=["DIAGNOSIS"])
    earlier_analyzer.analyze(CLEAN[2], "en")
    assert service.received_texts == CLEAN[1:3]


def test_other_recognizers_run_unless_listed(fresh_stock):
    fresh_stock.registry.add_recognizer(LemmaRecognizer())
    assert wrap_analyzer(fresh_stock).analyze("Please sign it.", "en")
    assert not wrap_analyzer(fresh_stock, skip=["LemmaRecognizer"], may_miss=["THING"]).analyze(
        "Please sign it.", "en"
    )


class HiddenNerEngine(SpacyNlpEngine):
    """Like Stanza's engine, it runs NER inside its tokenizer."""

    def __init__(self, tokenizer_nlp):
        import spacy

        super().__init__()
        self.nlp = {"en": spacy.blank("en", vocab=tokenizer_nlp.vocab)}
        self.nlp["en"].tokenizer = tokenizer_nlp


@parametrize_analyze
@pytest.mark.parametrize("engine_type", ["hidden", "models"])
def test_an_engine_without_separable_ner_matches_stock_and_is_logged(
    stock, analyze, engine_type, caplog
):
    models = [{"lang_code": "en", "model_name": "en_core_web_sm"}]
    engine = (
        HiddenNerEngine(stock.nlp_engine.nlp["en"])
        if engine_type == "hidden"
        else SlimSpacyNlpEngine(models)
    )
    stock_analyzer, texts = AnalyzerEngine(nlp_engine=engine), CLEAN + PERSONAL + PATTERNS
    analyzer = wrap_analyzer(stock_analyzer)
    assert "is ungated" in caplog.text
    assert analyze(analyzer, texts) == analyze(stock_analyzer, texts)
    assert analyzer.stats.skipped == 0


def test_the_qwen_config_builds_with_a_head(head_file):
    scores = Gate.load(head_file(), device="cpu").score(CLEAN)
    threshold = float(np.median(scores))
    provider = GatedAnalyzerEngineProvider(QWEN_CONFIG)
    analyzer = provider.create_engine(model=head_file(), device="cpu", threshold=threshold)
    for text, score in zip(CLEAN, scores, strict=True):
        skipped_before = analyzer.stats.skipped
        analyzer.analyze(text, "en")
        assert analyzer.stats.skipped - skipped_before == (score <= threshold)
    assert analyzer.stats.reasons == {"below_threshold": 4, "may_hold:PII": 4}
    assert analyzer.analyze(PERSONAL[2], "en")


def test_the_gate_may_be_configured_in_a_separate_nlp_file(small_config, tmp_path):
    nlp = yaml.safe_load(small_config.read_text())["nlp_configuration"]
    (tmp_path / "nlp.yaml").write_text(
        yaml.dump(nlp | {"pii_gate": {"threshold": 0.3, "unit": "passage"}})
    )
    gate = (
        GatedAnalyzerEngineProvider(nlp_engine_conf_file=tmp_path / "nlp.yaml").create_engine().gate
    )
    assert (gate.threshold, gate.unit) == (0.3, "passage")
    with pytest.raises(GateError, match="one file"):
        GatedAnalyzerEngineProvider(small_config, tmp_path / "nlp.yaml").create_engine()


@pytest.mark.parametrize(
    ("old", "new", "remedy"),
    [
        ("model: lite", "treshold: 0.1", "Did you mean 'threshold'"),
        ("pii_gate:", "piigate:", "Did you mean 'pii_gate'"),
        ("labels_to_ignore", "labels_to_ignor", "labels_to_ignore"),
        ("model_name: en_core_web_sm}", "model_name: x, pii_gate: {}}", "wrong place"),
        ("model: lite", "model: [lite", "as YAML"),
    ],
)
def test_the_provider_refuses_what_stock_would_ignore(small_config, tmp_path, old, new, remedy):
    (tmp_path / "bad.yaml").write_text(small_config.read_text().replace(old, new))
    with pytest.raises(GateError, match=remedy):
        GatedAnalyzerEngineProvider(tmp_path / "bad.yaml").create_engine()
