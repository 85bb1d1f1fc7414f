"""Users' own recognizers, analyzers and pipelines behind the gate."""

import pickle
import subprocess
import sys

import pytest
import spacy
from presidio_analyzer import AnalyzerEngine
from presidio_analyzer.predefined_recognizers import SpacyRecognizer

from presidio_ext import GatedAnalyzerEngine
from presidio_ext._compat import is_verified
from presidio_ext.comparison import compare
from presidio_ext.gating.context_hints import has_context_hint
from presidio_ext.redaction.analysis import analyze_texts
from spacy_piigate.data.reader import read_records

from ..helpers.analyzers import (
    analyze_batch,
    analyze_each,
    build_nlp_engine,
    get_component,
    parametrize_analyze,
    wrap_analyzer,
)
from ..helpers.recognizers import ArtifactRecognizer, SlowRecognizer
from ..helpers.support import record_model_inputs, write_jsonl
from ..helpers.texts import CLEAN, PATTERNS, PERSONAL, build_long_document

TEXTS = CLEAN + PERSONAL


def get_doc_entities(doc):
    return doc.ents


class IndirectDocRecognizer(ArtifactRecognizer):
    def get_spans(self, artifacts):
        return get_doc_entities(artifacts.tokens)


class LemmaAndDocRecognizer(ArtifactRecognizer):
    def get_spans(self, artifacts):
        return artifacts.lemmas and artifacts.tokens.ents


class WordRecognizer(ArtifactRecognizer):
    reads_only_words = True

    def get_spans(self, artifacts):
        return [artifacts.tokens[t.i : t.i + 1] for t in artifacts.tokens if t.text == "export"]


@parametrize_analyze
@pytest.mark.parametrize("recognizer_class", [IndirectDocRecognizer, LemmaAndDocRecognizer])
def test_an_unknown_recognizer_gets_stocks_doc_once(fresh_stock, analyze, recognizer_class):
    fresh_stock.registry.add_recognizer(recognizer_class())
    analyzer = wrap_analyzer(fresh_stock)
    with (
        record_model_inputs(get_component(analyzer, "ner")) as ner_inputs,
        record_model_inputs(get_component(analyzer, "parser")) as parser_inputs,
    ):
        results = analyze(analyzer, TEXTS)
    if is_verified():
        assert sorted(ner_inputs) == sorted(parser_inputs) == sorted(TEXTS)
    assert results == analyze(fresh_stock, TEXTS)
    assert (analyzer.stats.skipped_characters, analyzer.stats.reasons) == (0, {"entities_read": 12})


@parametrize_analyze
def test_a_recognizer_that_reads_only_words_allows_skips(fresh_stock, analyze):
    fresh_stock.registry.add_recognizer(WordRecognizer())
    analyzer = wrap_analyzer(fresh_stock)
    with record_model_inputs(get_component(analyzer, "tok2vec")) as input_texts:
        results = analyze(analyzer, TEXTS)
    assert analyzer.stats.skipped == len(CLEAN)
    assert set(input_texts).isdisjoint(CLEAN) == is_verified()
    assert results == analyze(fresh_stock, TEXTS)
    assert results[0]


@pytest.mark.parametrize(
    ("recognizer_class", "remedy"),
    [(SlowRecognizer, 'skip=["SlowRecognizer"]'), (IndirectDocRecognizer, "reads_only_words")],
)
def test_compare_names_the_recognizer_that_prevents_skips(
    fresh_stock, tmp_path, recognizer_class, remedy
):
    fresh_stock.registry.add_recognizer(recognizer_class())
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in TEXTS])
    report = compare(wrap_analyzer(fresh_stock), read_records([source]))
    [row] = report["remedies"]
    assert (report["skipped"], row["recognizer"]) == (
        len(CLEAN) * (recognizer_class is SlowRecognizer),
        recognizer_class.__name__,
    )
    assert remedy in row["remedy"]


def test_skip_may_name_a_recognizer_that_is_added_later(fresh_stock):
    analyzer = wrap_analyzer(fresh_stock, skip=["WordRecognizer"], may_miss=["THING"])
    analyzer.registry.add_recognizer(WordRecognizer())
    assert analyze_each(analyzer, CLEAN[:1]) == [[]] != analyze_each(fresh_stock, CLEAN[:1])


class NameFilterRecognizer(SpacyRecognizer):
    def analyze(self, text, entities, nlp_artifacts=None):
        results = super().analyze(text, entities, nlp_artifacts)
        return [result for result in results if "Chen" not in text[result.start : result.end]]


class ProperNounRecognizer(SpacyRecognizer):
    def analyze(self, text, entities, nlp_artifacts=None):
        proper_noun_starts = {e.start_char for e in nlp_artifacts.entities if e[0].pos_ == "PROPN"}
        return [
            r
            for r in super().analyze(text, entities, nlp_artifacts)
            if r.start in proper_noun_starts
        ]


@parametrize_analyze
@pytest.mark.parametrize(
    ("recognizer_class", "skipped"), [(NameFilterRecognizer, len(CLEAN)), (ProperNounRecognizer, 0)]
)
def test_a_subclass_of_the_spacy_recognizer(fresh_stock, analyze, recognizer_class, skipped):
    fresh_stock.registry.remove_recognizer("SpacyRecognizer")
    fresh_stock.registry.add_recognizer(recognizer_class(supported_entities=["PERSON", "LOCATION"]))
    analyzer = wrap_analyzer(fresh_stock)
    assert analyze(analyzer, TEXTS) == analyze(fresh_stock, TEXTS)
    assert analyzer.stats.skipped == skipped


class CustomAnalyzer(AnalyzerEngine):
    enhance_count = 0

    def analyze(self, text, language="en", **request):
        return super().analyze(text, language, **{"entities": ["PERSON"], **request})

    def find_names(self, text):
        return [text[result.start : result.end] for result in self.analyze(text)]

    def _enhance_using_context(self, *arguments):
        self.enhance_count += 1
        return super()._enhance_using_context(*arguments)


@pytest.mark.fast_paths
def test_a_wrapped_subclass_keeps_its_methods_defaults_and_hooks(stock):
    existing = CustomAnalyzer(nlp_engine=stock.nlp_engine)
    for analyzer in (wrap_analyzer(existing), pickle.loads(pickle.dumps(wrap_analyzer(existing)))):
        assert [analyzer.find_names(text) for text in (CLEAN[0], PERSONAL[2])] == [
            [],
            ["Sarah Whitcombe"],
        ]
        assert (analyzer.enhance_count, analyzer.stats.skipped, existing.enhance_count) == (2, 1, 0)
        assert isinstance(analyzer, GatedAnalyzerEngine)
        assert type(analyzer.ungated()) is CustomAnalyzer


def test_analyze_may_be_wrapped_on_the_instance(stock):
    analyzer, calls = wrap_analyzer(stock), []
    original_analyze = analyzer.analyze
    analyzer.analyze = lambda *a, **k: calls.append(1) or original_analyze(*a, **k)
    assert analyze_batch(analyzer, TEXTS) == analyze_batch(analyzer.ungated(), TEXTS)
    assert (len(calls), analyzer.stats.skipped) == (len(TEXTS), len(CLEAN))


@pytest.mark.parametrize(
    ("pattern", "runs_tagger"), [([{"LOWER": "theme"}], False), ([{"LEMMA": "crash"}], True)]
)
@pytest.mark.fast_paths
def test_the_tagger_runs_only_for_a_ruler_that_reads_it(pattern, runs_tagger, offline_stock):
    nlp = spacy.load("en_core_web_sm")
    nlp.add_pipe("entity_ruler").add_patterns([{"label": "PERSON", "pattern": pattern}])
    stock_analyzer = AnalyzerEngine(nlp_engine=build_nlp_engine(en=nlp))
    texts = [build_long_document(PERSONAL[0])]
    with record_model_inputs(nlp.get_pipe("tagger")) as input_texts:
        results = analyze_batch(wrap_analyzer(stock_analyzer), texts)
    assert bool(input_texts) == runs_tagger
    assert results == analyze_batch(stock_analyzer, texts)


@parametrize_analyze
@pytest.mark.fast_paths
def test_another_language_runs_the_tagger_only_beside_a_pattern(stock, analyze):
    nlp = stock.nlp_engine.nlp["en"]
    stock_analyzer = AnalyzerEngine(nlp_engine=build_nlp_engine(es=nlp), supported_languages=["es"])
    analyzer, texts = wrap_analyzer(stock_analyzer), [PERSONAL[0], build_long_document(PATTERNS[5])]
    adapter = analyzer.plan("es").adapter
    adapter.sparse_tagger = adapter.sparse_tagger._replace(bounds=None)
    with record_model_inputs(nlp.get_pipe("tagger")) as input_texts:
        results = analyze(analyzer, texts, "es")
    assert results == analyze(stock_analyzer, texts, "es")
    assert [len(text) < 250 for text in input_texts] == [True]


@pytest.mark.parametrize(
    ("column", "text", "expected"),
    [
        *((name, "Pending", True) for name in ("assignee", "Manager", "user", "lastName", "names")),
        *((name, "Pending", False) for name in ("filename", "customer_message", "file_name")),
        ("customer", CLEAN[0], False),
    ],
)
def test_a_context_hint_is_a_whole_word_for_a_bare_value(column, text, expected):
    assert has_context_hint(text, [column], {"PERSON"}) == expected


def test_cells_with_context_hints_share_one_batch(stock):
    analyzer, texts = wrap_analyzer(stock), ["Pending", "Open", "Closed", "Done"]
    analyze_texts(analyzer, texts, "en", [["status"], ["owner"]] * 2)
    assert analyzer.stats.reasons == {"below_threshold": 2, "context": 2}


def test_the_audit_sees_a_loss_inside_examined_text(stock, lite):
    analyzer = wrap_analyzer(stock, gate=lite.with_threshold(1.0), audit_rate=1.0)
    texts = [build_long_document("signed\x00", PERSONAL[3])]
    assert analyze_each(analyzer, texts) == analyze_each(stock, texts)
    assert (analyzer.stats.audit_lost_findings, analyzer.stats.missed_types) == (1, {"PERSON": 1})


def test_an_email_address_opens_no_network_connection(small_config, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": "Write to ada@example.org."}])
    script = f"""
import os, sys, tldextract
from piigate_cli import main
def exit_on_connect(event, _):
    if event in ("socket.connect", "socket.getaddrinfo"):
        os._exit(9)
sys.addaudithook(exit_on_connect)
for command in ("redact", "compare"):
    assert main([command, {str(source)!r}, "--config", {str(small_config)!r}]) == 0
assert tldextract.tldextract.TLD_EXTRACTOR._extractor is None
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (process.returncode, "<EMAIL_ADDRESS>" in process.stdout) == (0, True)
    assert "Traceback" not in process.stderr
