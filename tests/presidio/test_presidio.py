import pickle
import random
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pandas
import pytest
import spacy
from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine, PatternRecognizer
from presidio_analyzer.nlp_engine import SpacyNlpEngine
from presidio_structured import PandasAnalysisBuilder

from presidio_ext import GatedAnalyzerEngine
from presidio_ext._compat import is_verified
from spacy_piigate import GateError

from ..helpers.analyzers import (
    analyze_batch,
    analyze_each,
    build_nlp_engine,
    get_component,
    parametrize_analyze,
    wrap_analyzer,
)
from ..helpers.recognizers import ArtifactRecognizer, LemmaRecognizer
from ..helpers.scorers import FaultyScorer
from ..helpers.support import record_model_inputs, to_tuples
from ..helpers.texts import CLEAN, DATED, PATTERNS, PERSONAL, build_long_document

ALL_TEXTS = [*CLEAN, *PERSONAL, *PATTERNS, DATED, "", " "]


@pytest.fixture(scope="module")
def skip_all_gate(lite):
    return lite.with_threshold(1.0)


@pytest.fixture
def patterns_only(fresh_stock):
    fresh_stock.registry.remove_recognizer("SpacyRecognizer")
    return fresh_stock


@parametrize_analyze
def test_ner_runs_only_where_needed(stock, analyze):
    analyzer, texts = wrap_analyzer(stock), CLEAN + PERSONAL
    with (
        record_model_inputs(get_component(stock, "ner")) as ner_inputs,
        record_model_inputs(get_component(stock, "tok2vec")) as tok2vec_inputs,
    ):
        results = analyze(analyzer, texts)
    assert len(ner_inputs) == len(PERSONAL)
    assert all(any(model_input.strip() in text for text in PERSONAL) for model_input in ner_inputs)
    # en_core_web_sm labels one name as ORG, and a sentence start might have split that entity.
    assert tok2vec_inputs == (PERSONAL[:1] if is_verified() else PERSONAL)
    assert results == analyze(stock, texts)
    assert (analyzer.stats.texts, analyzer.stats.skipped) == (12, 8)
    assert sum(analyzer.stats.reasons.values()) == 12
    assert type(stock) is AnalyzerEngine
    assert isinstance(analyzer.nlp_engine, SpacyNlpEngine)
    assert vars(analyzer.nlp_engine) is vars(stock.nlp_engine)


def test_wrapping_again_replaces_the_gate(stock, skip_all_gate):
    first = wrap_analyzer(stock, gate=skip_all_gate)
    assert analyze_batch(wrap_analyzer(first), PERSONAL) == analyze_batch(stock, PERSONAL)
    assert first.stats.texts == 0


@parametrize_analyze
def test_a_gate_that_skips_nothing_is_stock(stock, lite, analyze):
    assert analyze(wrap_analyzer(stock, gate=lite.with_threshold(0.0)), ALL_TEXTS) == analyze(
        stock, ALL_TEXTS
    )


@parametrize_analyze
@pytest.mark.parametrize(
    "request_options", [{}, {"return_decision_process": True}, {"context": ["ssn"]}]
)
def test_a_gate_that_skips_all_leaves_pattern_scores_unchanged(
    stock, patterns_only, skip_all_gate, analyze, request_options
):
    with record_model_inputs(get_component(stock, "ner")) as input_texts:
        results = analyze(wrap_analyzer(stock, gate=skip_all_gate), ALL_TEXTS, **request_options)
    assert input_texts == []
    assert results == analyze(patterns_only, ALL_TEXTS, **request_options)


def test_context_scores_are_stocks_on_random_text(stock, patterns_only, skip_all_gate):
    words = """number numbers numbered called calling phones saved savings using used made dates
        dated drivers licenses the of was is a , : . note:the cards banking checks please went
        :* * policy
        219-09-9999 212-555-0147 945456787654 A1234567 04/11/2019 example.org 10.0.0.1""".split()
    rng = random.Random(0)
    texts = [" ".join(rng.choices(words, k=rng.choice([4, 12, 30, 300]))) for _ in range(120)]
    results = analyze_batch(wrap_analyzer(stock, gate=skip_all_gate), texts)
    assert results == analyze_batch(patterns_only, texts)
    assert {0.4, 0.75} <= {
        score for row in results for *_, entity_type, score in row if "PHONE" in entity_type
    }


@pytest.mark.fast_paths
def test_a_weak_pattern_does_not_start_the_tagger(stock, skip_all_gate):
    with record_model_inputs(get_component(stock, "tok2vec")) as input_texts:
        assert wrap_analyzer(stock, gate=skip_all_gate).analyze(
            "The script setup.py broke in v2.", "en"
        )
    assert input_texts == []


@parametrize_analyze
def test_a_waived_type_is_guarded_when_requested(stock, analyze):
    analyzer = wrap_analyzer(stock, may_miss=["DATE_TIME"])
    assert analyzer.guarded_types() == {"PERSON", "LOCATION", "NRP", "DATE_OF_BIRTH", "ID"}
    assert analyze(analyzer, [DATED]) == [[]]
    assert analyze(analyzer, [DATED], entities=["DATE_TIME"]) == analyze(stock, [DATED]) != [[]]
    assert analyze(wrap_analyzer(stock), [DATED], entities=["PERSON"]) == [[]]


def test_batches_are_scored_together_at_the_default_batch_size(stock, lite):
    sizes = []

    class RecordingScorer(FaultyScorer):
        def score(self, texts, *arguments):
            sizes.append(len(texts))
            return super().score(texts, *arguments)

    analyze_batch(
        wrap_analyzer(stock, gate=replace(lite, scorer=RecordingScorer(lite.scorer))), CLEAN * 10
    )
    assert sizes == [80]


@parametrize_analyze
def test_a_failing_scorer_loses_nothing(stock, lite, analyze):
    texts = [CLEAN[0], f"throw {PERSONAL[0]}", f"nan {PERSONAL[1]}"]
    gate = replace(lite.with_threshold(1.0), scorer=FaultyScorer(lite.scorer))
    assert analyze(wrap_analyzer(stock, gate=gate), texts) == analyze(stock, texts)


@parametrize_analyze
def test_passages_find_the_same_with_less_ner(stock, analyze):
    texts = [build_long_document(*PERSONAL, PATTERNS[0]), build_long_document(), PERSONAL[0]]
    with record_model_inputs(get_component(stock, "ner")) as input_texts:
        results = analyze(wrap_analyzer(stock, unit="passage"), texts)
    assert results == analyze(stock, texts)
    assert sum(map(len, input_texts)) < len(texts[0]) / 3


@parametrize_analyze
def test_rulers_always_run(analyze):
    nlp = spacy.load("en_core_web_sm")
    nlp.add_pipe("entity_ruler", before="ner").add_patterns(
        [{"label": "PERSON", "pattern": "dark theme"}]
    )
    stock = AnalyzerEngine(nlp_engine=build_nlp_engine(en=nlp))
    texts = [CLEAN[1], build_long_document(PERSONAL[0])]
    assert all(analyze(stock, texts))
    assert analyze(wrap_analyzer(stock, unit="passage"), texts) == analyze(stock, texts)


class EntityListRecognizer(ArtifactRecognizer):
    def get_spans(self, artifacts):
        return artifacts.entities


class DocRecognizer(ArtifactRecognizer):
    def get_spans(self, artifacts):
        return artifacts.tokens.ents


@pytest.mark.parametrize(
    ("recognizer_class", "skipped"),
    [(EntityListRecognizer, 0), (DocRecognizer, 0), (LemmaRecognizer, 1)],
)
def test_a_custom_recognizer_added_after_wrap_loses_nothing(
    fresh_stock, skip_all_gate, recognizer_class, skipped
):
    analyzer = wrap_analyzer(fresh_stock, gate=skip_all_gate)
    analyzer.registry.add_recognizer(recognizer_class())
    [expected] = analyze_each(fresh_stock, PERSONAL[3:], entities=["THING"])
    assert expected
    assert analyze_each(analyzer, PERSONAL[3:], entities=["THING"]) == [expected]
    assert analyzer.stats.skipped == skipped


@parametrize_analyze
def test_ad_hoc_recognizers_and_allow_lists(stock, analyze):
    request = {
        "ad_hoc_recognizers": [PatternRecognizer("UI", deny_list=["dashboard"])],
        "allow_list": ["Denver"],
    }
    results = analyze(wrap_analyzer(stock), [CLEAN[1], PERSONAL[2]], **request)
    assert results == analyze(stock, [CLEAN[1], PERSONAL[2]], **request)
    assert [[r[2] for r in row] for row in results] == [["UI"], ["PERSON"]]


def test_the_callers_artifacts_are_used_as_they_are(stock, skip_all_gate):
    artifacts = stock.nlp_engine.process_text(PERSONAL[0], "en")
    assert analyze_each(
        wrap_analyzer(stock, gate=skip_all_gate), PERSONAL[:1], nlp_artifacts=artifacts
    ) == analyze_each(stock, PERSONAL[:1])


def test_gated_artifacts_are_complete_for_other_analyzers(stock, skip_all_gate):
    engine = wrap_analyzer(stock, gate=skip_all_gate).nlp_engine
    [(text, artifacts, context)] = engine.process_batch([(PERSONAL[0], 7)], "en", as_tuples=True)
    assert context == 7
    assert '"replacement"' in artifacts.to_json()
    assert analyze_each(stock, [text], nlp_artifacts=artifacts) == analyze_each(stock, [text])


def test_nested_dicts_with_none_and_numbers(stock):
    def flatten_results(results):
        for result in results:
            inner = result.recognizer_results
            if isinstance(result.value, dict):
                yield from flatten_results(inner)
            else:
                yield (
                    result.key,
                    list(map(to_tuples, inner))
                    if isinstance(result.value, list)
                    else to_tuples(inner),
                )

    data = {
        "a": None,
        "b": 2125550147,
        "c": [PERSONAL[0], None, 3.5, CLEAN[0]],
        "d": {"e": ["Sarah Chen"]},
    }
    analyzed = [
        list(flatten_results(BatchAnalyzerEngine(a).analyze_dict(data, "en")))
        for a in (stock, wrap_analyzer(stock))
    ]
    assert analyzed[0] == analyzed[1]
    assert dict(analyzed[1])["e"] == [[(0, 10, "PERSON", 0.85)]]


def test_a_key_that_suggests_a_name_runs_ner(stock):
    analyzer = wrap_analyzer(stock)
    analyzer.analyze("Pending", "en", context=["customerName"])
    analyzer.analyze("Pending", "en", context=["status"])
    assert analyzer.stats.reasons == {"context": 1, "below_threshold": 1}


def test_presidio_structured_finds_a_column_of_bare_names(stock):
    frame = pandas.DataFrame({"who": ["Sarah Chen", "Robert Novak", "Daniel"], "note": CLEAN[:3]})
    assert PandasAnalysisBuilder(wrap_analyzer(stock)).generate_analysis(frame).entity_mapping == {
        "who": "PERSON"
    }


def test_a_second_language_is_never_skipped(stock):
    nlp = stock.nlp_engine.nlp["en"]
    analyzer = GatedAnalyzerEngine(
        nlp_engine=build_nlp_engine(en=nlp, es=nlp), supported_languages=["en", "es"]
    )
    for language in ("en", "es"):
        analyzer.analyze(CLEAN[0], language)
    assert analyzer.stats.reasons == {"below_threshold": 1, "other_language": 1}


def test_pickling(stock):
    copy = pickle.loads(pickle.dumps(wrap_analyzer(stock, may_miss=["DATE_TIME"])))
    assert analyze_batch(copy, [DATED, *PERSONAL]) == [[], *analyze_batch(stock, PERSONAL)]
    assert copy.stats.skipped == 1


def test_threads_give_the_serial_results_and_exact_counters(stock):
    serial, shared = wrap_analyzer(stock), wrap_analyzer(stock)
    expected = analyze_each(serial, ALL_TEXTS)
    with ThreadPoolExecutor(16) as pool:
        assert (
            list(pool.map(lambda _: analyze_each(shared, ALL_TEXTS), range(16))) == [expected] * 16
        )
    assert shared.stats.reasons == {reason: 16 * n for reason, n in serial.stats.reasons.items()}


@parametrize_analyze
@pytest.mark.parametrize(
    ("text", "error"), [("\ud800", UnicodeEncodeError), ("a " * 600_000, ValueError)], ids=range(2)
)
def test_what_stock_refuses_is_refused(stock, skip_all_gate, analyze, text, error):
    for analyzer in (stock, wrap_analyzer(stock, gate=skip_all_gate)):
        with pytest.raises(error):
            analyze(analyzer, [text])


def test_unusual_input_behaves_as_in_stock(stock, skip_all_gate):
    analyzer, texts = wrap_analyzer(stock, gate=skip_all_gate), ["", "Ask Robert Chen\x00", None]
    assert analyze_batch(analyzer, texts) == analyze_batch(stock, texts)
    assert analyzer.stats.reasons == {"below_threshold": 2, "odd_characters": 1}
    with pytest.raises(TypeError, match="NoneType"):
        analyzer.analyze(None, "en")


def test_worker_processes(stock):
    texts = [*ALL_TEXTS, build_long_document(*PERSONAL)]
    assert analyze_batch(wrap_analyzer(stock), texts, n_process=2) == analyze_batch(
        wrap_analyzer(stock), texts
    )


@parametrize_analyze
def test_shadow_mode_is_stock_and_measures_the_miss_rate(stock, skip_all_gate, analyze):
    analyzer = wrap_analyzer(stock, gate=skip_all_gate, audit_rate=1.0)
    texts = [*CLEAN, PERSONAL[3], *[f"{PERSONAL[2]} \x00"] * 3]
    assert analyze(analyzer, texts) == analyze(stock, texts)
    stats = analyzer.stats
    assert (stats.skipped, stats.audited, stats.audit_misses) == (0, 9, 1)
    assert stats.miss_rate == 0.25 < stats.miss_rate_upper
    assert stats.missed_types == {"PERSON": 1}


def test_the_audit_samples_at_audit_rate(stock):
    analyzer = wrap_analyzer(stock, audit_rate=0.25)
    analyze_batch(analyzer, CLEAN * 100)
    assert 120 < analyzer.stats.audited == 800 - analyzer.stats.skipped < 280


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"may_miss": ["DATE_TIM"]}, "DATE_TIME"),
        ({"may_miss": "NRP"}, "list of names"),
        ({"may_mis": []}, "may_miss"),
        ({"types": {"A": "PERSEN"}}, "PERSON"),
        ({"audit_rate": 2}, "from 0 to 1"),
    ],
)
def test_bad_settings_give_the_remedy(stock, settings, remedy):
    with pytest.raises(GateError, match=remedy):
        wrap_analyzer(stock, **settings)


@spacy.Language.component("relabel_as_norp")
def relabel_as_norp(doc):
    doc.ents = [spacy.tokens.Span(doc, e.start, e.end, "NORP") for e in doc.ents]
    return doc


def test_a_type_that_a_later_component_relabels_to_is_guarded():
    nlp = spacy.blank("en")
    nlp.add_pipe("ner").add_label("IN_HOUSE_LABEL")
    nlp.add_pipe("relabel_as_norp")
    assert (
        "NRP" in wrap_analyzer(AnalyzerEngine(nlp_engine=build_nlp_engine(en=nlp))).guarded_types()
    )
