"""Regression tests for findings that were lost with no error or warning."""

import random
from types import SimpleNamespace

import pytest
import spacy
from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine, Pattern, PatternRecognizer
from presidio_analyzer.predefined_recognizers import AzureAILanguageRecognizer

from presidio_ext.comparison import compare
from presidio_ext.redaction.analysis import analyze_texts
from spacy_piigate import Decision, GateError, Stats
from spacy_piigate.data.reader import read_records

from ..helpers.analyzers import (
    analyze_batch,
    analyze_each,
    build_nlp_engine,
    get_component,
    parametrize_analyze,
    wrap_analyzer,
)
from ..helpers.recognizers import MockRemoteRecognizer, SlowRecognizer
from ..helpers.support import record_model_inputs, to_tuples, write_jsonl
from ..helpers.texts import CLEAN, FILLER, PERSONAL

FIRST_SENTENCES = [
    "We bank with Acme Corp.",
    "It came from Harlow Bros.",
    "We shut because of COVID-19.",
]
FIRST_SENTENCES += [
    "He works for Redfern & Co.",
    "It went to Northwind S.A.",
    "Supplier: Vantage Foods\n",
]
SECOND_SENTENCES = [
    "Hazel Thompson has the login.",
    "Glenn will pay it.",
    "Glasgow was his home town.",
]
SECOND_SENTENCES += [
    "Kelly is my contact there.",
    "Darren will cover the shift.",
    "Herbert Greene signed.",
]


@pytest.fixture(scope="module")
def large_stock(offline_stock):
    return AnalyzerEngine()


@pytest.mark.parametrize("unit", ["span", "passage", "document"])
def test_a_name_after_a_full_stop_is_found_as_in_stock(large_stock, unit):
    texts = [f"{end} {start}" for end in FIRST_SENTENCES for start in SECOND_SENTENCES]
    texts += [f"{FILLER} {text} {FILLER}" for text in texts[::3]]
    expected = analyze_batch(large_stock, texts, batch_size=64)
    assert analyze_batch(wrap_analyzer(large_stock, unit=unit), texts) == expected
    with large_stock.nlp_engine.nlp["en"].select_pipes(disable=["parser"]):
        assert analyze_batch(large_stock, texts, batch_size=64) != expected


@pytest.mark.fast_paths
def test_the_parser_reads_only_around_such_an_entity(large_stock):
    texts = [f"{FILLER * 3} {FIRST_SENTENCES[0]} {SECOND_SENTENCES[0]} {FILLER * 3}", PERSONAL[2]]
    with record_model_inputs(get_component(large_stock, "parser")) as input_texts:
        results = analyze_each(wrap_analyzer(large_stock), texts)
    assert results == analyze_each(large_stock, texts)
    assert [len(text) < 400 for text in input_texts] == [True]


def test_a_name_that_another_entity_absorbs_without_punctuation_is_found(large_stock):
    text = "Sent 08/16/2000 09:11 AM Peter Will you be there?"
    assert analyze_each(wrap_analyzer(large_stock), [text]) == analyze_each(large_stock, [text])


def get_recognizer(analyzer, name):
    return next(
        recognizer for recognizer in analyzer.registry.recognizers if recognizer.name == name
    )


def change_regions(analyzer):
    get_recognizer(analyzer, "PhoneRecognizer").supported_regions = ["ES"]


def change_regex(analyzer):
    [pattern] = get_recognizer(analyzer, "Tickets").patterns
    pattern.regex, pattern.compiled_regex = r"CASE-\d+", None


def change_flags(analyzer):
    get_recognizer(analyzer, "Tickets").global_regex_flags = 2


def change_leniency(analyzer):
    get_recognizer(analyzer, "PhoneRecognizer").leniency = 0


def add_pattern(analyzer):
    get_recognizer(analyzer, "Tickets").patterns.append(Pattern("more", "CASE", 0.9))


@parametrize_analyze
@pytest.mark.parametrize(
    "change", [change_regions, change_regex, change_flags, change_leniency, add_pattern]
)
def test_a_change_after_the_first_call_takes_effect(fresh_stock, analyze, change):
    patterns = [Pattern("ticket", r"TICKET-\d+", 0.9)]
    tickets = PatternRecognizer("TICKET", "Tickets", patterns=patterns, global_regex_flags=0)
    fresh_stock.registry.add_recognizer(tickets)
    fresh_stock.registry.remove_recognizer("SpacyRecognizer")
    analyzer = wrap_analyzer(fresh_stock)
    texts = ["See CASE-12", "See ticket-12", "Ring 612 34 56 78", "Ring (111) 111-1111"]
    before = analyze(analyzer, texts)
    change(analyzer)
    assert analyze(analyzer, texts) == analyze(fresh_stock, texts) != before


def test_a_context_passed_after_the_batch_is_checked_again(stock, lite):
    analyzer, texts = wrap_analyzer(stock, gate=lite.with_threshold(1.0)), ["Open", "Sarah Chen"]
    [(_, first), (_, second)] = analyzer.nlp_engine.process_batch(texts, "en")
    assert not analyzer.analyze(texts[0], "en", nlp_artifacts=first, context=["status"])
    assert analyzer.analyze(texts[1], "en", nlp_artifacts=second, context=["assignee"])


@spacy.Language.component("prepend_filler")
def prepend_filler(doc):
    words = f"{FILLER} {doc.text} Thanks to Robert Chen".split()
    return spacy.tokens.Doc(doc.vocab, words, user_data=doc.user_data)


def test_a_component_that_changes_the_text_invalidates_the_flags(offline_stock):
    nlp = spacy.load("en_core_web_sm", enable=["ner"])
    nlp.add_pipe("prepend_filler", before="ner")
    texts, stock = [CLEAN[0], PERSONAL[2]], AnalyzerEngine(nlp_engine=build_nlp_engine(en=nlp))
    assert analyze_batch(wrap_analyzer(stock), texts) == analyze_batch(stock, texts)
    expected = [[entity.text for entity in doc.ents] for doc in nlp.pipe(texts)]
    nlp.add_pipe("pii_gate", first=True)
    docs = list(nlp.pipe(texts))
    assert [[entity.text for entity in doc.ents] for doc in docs] == expected
    assert {(doc._.pii_skipped, doc._.pii_reason) for doc in docs} == {(False, "text_changed")}


def test_a_rulers_own_label_is_not_the_ners(offline_stock, tmp_path):
    nlp = spacy.load("en_core_web_sm")
    nlp.add_pipe("entity_ruler", before="ner").add_patterns([{"label": "TICKET", "pattern": "T1"}])
    nlp.add_pipe("pii_gate", first=True)
    text = "Robert Chen opened T1."
    for _ in range(3):
        assert [entity.label_ for entity in nlp(text).ents] == ["PERSON", "TICKET"]
    nlp.to_disk(tmp_path)
    assert len(spacy.load(tmp_path)(text).ents) == 2
    nlp.remove_pipe("pii_gate")
    stock = AnalyzerEngine(nlp_engine=build_nlp_engine(en=nlp))
    assert analyze_each(wrap_analyzer(stock), [text] * 2) == analyze_each(stock, [text] * 2)


@pytest.mark.parametrize("entities", [None, ["PII"], ["PER"], ["person"], ["PERSON"]])
def test_the_spacy_audit_sees_losses_however_they_are_named(entities):
    nlp = spacy.load("en_core_web_sm", enable=["ner"])
    config = {"threshold": 1.0, "audit_rate": 1.0, "entities": entities}
    stats = nlp.add_pipe("pii_gate", first=True, config=config).stats
    assert nlp(PERSONAL[3]).ents
    assert (stats.miss_rate, stats.missed_types) == (1.0, {"PERSON": 1})


class MockAzureClient:
    """Like the service, returns an error result for a document that it rejects."""

    def __init__(self):
        self.sizes = []

    def recognize_pii_entities(self, texts, language):
        [text] = texts
        self.sizes.append(len(text))
        if len(text) > 5120 or not text.strip() or language != "en":
            return [
                SimpleNamespace(is_error=True, error=SimpleNamespace(code="Invalid", text=text))
            ]
        person = {"category": "Person", "length": 11, "confidence_score": 0.9}
        starts = (offset for offset in range(len(text)) if text.startswith("Robert Chen", offset))
        people = [SimpleNamespace(offset=start, **person) for start in starts]
        return [SimpleNamespace(is_error=False, entities=people)]


def install_azure_recognizer(analyzer):
    analyzer.registry.remove_recognizer("SpacyRecognizer")
    azure = AzureAILanguageRecognizer(["PERSON"], ta_client=MockAzureClient())
    analyzer.registry.add_recognizer(azure)
    return azure


@pytest.mark.parametrize("settings", [{}, {"unit": "passage"}, {"audit_rate": 1.0}])
def test_azure_language_is_sent_no_more_than_its_size_limit(fresh_stock, settings):
    azure, rng = install_azure_recognizer(fresh_stock), random.Random(0)
    text = " ".join(f"{FILLER[: rng.randrange(120)]} Ask Robert Chen." for _ in range(120))
    analyzer = wrap_analyzer(fresh_stock, **settings)
    for results in (analyzer.analyze(text, "en"), *analyze_texts(analyzer, [text], "en")):
        assert [text[start:end] for start, end, *_ in to_tuples(results)] == ["Robert Chen"] * 120
    assert analyzer.stats.remote_calls == len(azure.ta_client.sizes)
    assert analyzer.analyze(" ", "en") == []


def test_a_refusal_by_azure_language_is_an_error(fresh_stock):
    azure = install_azure_recognizer(fresh_stock)
    azure.ta_client.recognize_pii_entities = lambda texts, language: (
        MockAzureClient().recognize_pii_entities(texts, "xx")
    )
    with pytest.raises(GateError, match=r"refused a text \(Invalid\)") as error:
        wrap_analyzer(fresh_stock).analyze(PERSONAL[3], "en")
    assert "Chen" not in str(error.value)


def test_calls_and_characters_are_counted_gated_and_ungated(fresh_stock, tmp_path):
    fresh_stock.registry.add_recognizer(MockRemoteRecognizer())
    texts = [*CLEAN, f"{FILLER} {PERSONAL[0]}"]
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in texts])
    report = compare(wrap_analyzer(fresh_stock), read_records([source]))
    assert (report["remote_calls"], report["ungated_remote_calls"]) == (1, len(texts))
    assert report["remote_characters"] == len(texts[-1])
    assert report["ungated_remote_characters"] == sum(map(len, texts))


def test_a_slow_recognizer_changes_no_counter_and_is_named_once(fresh_stock, caplog):
    fresh_stock.registry.add_recognizer(SlowRecognizer())
    analyzer = wrap_analyzer(fresh_stock)
    BatchAnalyzerEngine(analyzer).analyze_iterator(CLEAN * 2, "en")
    assert (analyzer.stats.reasons, analyzer.stats.blockers) == ({"below_threshold": 16}, {})
    assert caplog.text.count('skip=["SlowRecognizer"]') == 1


def test_only_consecutive_failures_make_the_scorer_unhealthy():
    stats, full_range = Stats(), ((0, 1),)
    for _ in range(6):
        stats.record("a", Decision(0.9, False, "may_hold:PERSON", full_range))
        stats.record("a", Decision(float("nan"), False, "scorer_error", full_range))
    assert not stats.scorer_failing
    for _ in range(4):
        stats.record("a", Decision(float("nan"), False, "scorer_error", full_range))
    assert stats.scorer_failing


def test_a_name_whose_entity_starts_before_the_flag_is_found(large_stock):
    names = "Lundqvist Okafor Varga Novak Brennan Takeda Castillo Haddad Moreau Osei".split()
    texts = [f"This song by ex-Zombie {name} is a perfect example of that." for name in names]
    assert analyze_each(wrap_analyzer(large_stock), texts) == analyze_each(large_stock, texts)
