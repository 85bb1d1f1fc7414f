"""Results are the same with and without the cache of NER results."""

import pickle
import random
from concurrent.futures import ThreadPoolExecutor

import pytest
import spacy
from presidio_analyzer import AnalyzerEngine, AnalyzerEngineProvider, PatternRecognizer
from presidio_analyzer.predefined_recognizers import HuggingFaceNerRecognizer
from spacy.training import Example

from presidio_ext import GatedAnalyzerEngineProvider
from spacy_piigate import GateError

from ..helpers.analyzers import (
    analyze_batch,
    analyze_each,
    build_nlp_engine,
    get_component,
    parametrize_analyze,
    wrap_analyzer,
)
from ..helpers.recognizers import MockRemoteRecognizer
from ..helpers.support import ROOT, record_model_inputs
from ..helpers.texts import CLEAN, DATED, PATTERNS, PERSONAL, generate_labelled_rows

TEXTS = [*CLEAN, *PERSONAL, *PATTERNS, DATED, "Pending"]


@parametrize_analyze
def test_a_repeated_text_needs_no_ner_and_no_remote_call(fresh_stock, analyze):
    fresh_stock.registry.add_recognizer(service := MockRemoteRecognizer())
    analyzer = wrap_analyzer(fresh_stock, cache_size=100)
    expected, calls = analyze(analyzer, TEXTS), len(service.received_texts)
    with record_model_inputs(get_component(fresh_stock, "ner")) as input_texts:
        assert analyze(analyzer, TEXTS) == expected
    assert (input_texts, len(service.received_texts), analyzer.stats.cache_hits) == (
        [],
        calls,
        len(TEXTS),
    )
    assert expected == analyze(wrap_analyzer(fresh_stock), TEXTS)


def test_any_sequence_of_requests_gives_the_same_results(stock):
    requests = [
        {},
        {"entities": ["PERSON"]},
        {"entities": ["LOCATION", "PHONE_NUMBER"]},
        {"context": ["assignee"]},
        {"context": ["ssn"]},
        {"allow_list": ["Denver"], "score_threshold": 0.5},
        {"ad_hoc_recognizers": [PatternRecognizer("UI", deny_list=["dashboard"])]},
        {"return_decision_process": True},
    ]
    rng = random.Random(0)
    uncached = wrap_analyzer(stock)
    cached = wrap_analyzer(stock, cache_size=40)
    for _ in range(60):
        analyze, request = rng.choice([analyze_each, analyze_batch]), rng.choice(requests)
        texts = rng.sample(TEXTS, 6)
        assert analyze(cached, texts, **request) == analyze(uncached, texts, **request)
    assert cached.stats.cache_hits > 50


def test_a_change_to_the_model_or_the_registry_invalidates_the_cache(offline_stock):
    nlp = spacy.load("en_core_web_sm", enable=["ner"])
    stock = AnalyzerEngine(nlp_engine=build_nlp_engine(en=nlp))
    analyzer = wrap_analyzer(stock, cache_size=100)

    def train_ner():
        optimizer = nlp.resume_training()
        for _ in range(15):
            example = Example.from_dict(nlp.make_doc(PERSONAL[3]), {"entities": []})
            nlp.update([example], sgd=optimizer)

    changes = [
        lambda: setattr(stock.nlp_engine.ner_model_configuration, "default_score", 0.7),
        lambda: stock.registry.add_recognizer(MockRemoteRecognizer()),
        train_ner,
        lambda: nlp.add_pipe("entity_ruler").add_patterns([{"label": "GPE", "pattern": "app"}]),
    ]
    before = analyze_each(analyzer, TEXTS)
    for change in changes:
        change()
        after = analyze_each(analyzer, TEXTS)
        assert after == analyze_each(wrap_analyzer(stock), TEXTS) != before
        before = after


def test_the_cache_is_bounded_under_threads_and_holds_no_text(stock):
    analyzer = wrap_analyzer(stock, cache_size=50)
    texts = [row["text"] for row in generate_labelled_rows(120)]
    with ThreadPoolExecutor(4) as pool:
        results = list(pool.map(lambda _: analyze_each(analyzer, texts), range(4)))
    assert results == [analyze_batch(wrap_analyzer(stock), texts)] * 4
    entries = analyzer.cache._entries
    assert len(entries) == analyzer.cache._used_slots == 50
    assert not any(
        word.encode() in pickle.dumps(entries) for word in " ".join(texts).split() if len(word) > 4
    )
    assert not pickle.loads(pickle.dumps(analyzer.cache))._entries


def test_the_cache_is_off_unless_a_size_is_set(stock, small_config, tmp_path):
    assert wrap_analyzer(stock).cache is None
    (tmp_path / "a.yaml").write_text(small_config.read_text() + "    cache_size: 10\n")
    analyzer = GatedAnalyzerEngineProvider(tmp_path / "a.yaml").create_engine()
    analyze_each(analyzer, PERSONAL[:1] * 3)
    assert analyzer.stats.as_dict()["cache_hits"] == 2
    with pytest.raises(GateError, match="whole number"):
        wrap_analyzer(stock, cache_size=-1)


@parametrize_analyze
@pytest.mark.parametrize("model_owner", ["engine", "recognizer"])
def test_a_failure_of_the_ner_is_not_cached(fresh_stock, analyze, model_owner):
    if model_owner == "engine":
        stock = AnalyzerEngineProvider(ROOT / "configs/presidio_bert.yaml").create_engine()
        model = get_component(stock, "presidio_hf_token_pipe").pipeline.model
    else:
        bert = HuggingFaceNerRecognizer(["PERSON"], model_name="dslim/bert-base-NER", device="cpu")
        stock, model = fresh_stock, bert.ner_pipeline.model
        stock.registry.recognizers = [bert]

    def raise_out_of_memory(*_):
        raise RuntimeError("out of memory")

    analyzer, texts = wrap_analyzer(stock, cache_size=10, unit="document"), PERSONAL[3:4]
    with (
        model.register_forward_pre_hook(raise_out_of_memory),
        pytest.raises(GateError, match="The NER raised"),
    ):
        analyze(analyzer, texts)
    assert analyze(analyzer, texts) == analyze(stock, texts) != [[]]
    analyze(analyzer, texts)
    assert analyzer.stats.cache_hits == 1
