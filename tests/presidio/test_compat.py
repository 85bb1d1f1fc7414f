"""On a version of Presidio that is not verified, gating uses its public names alone."""

import ast
import logging
from pathlib import Path

import presidio_analyzer
import pytest
from presidio_analyzer import AnalyzerEngine, Pattern, PatternRecognizer, RecognizerResult

from presidio_ext import SyntaxNormalizer, _compat, redact

from ..helpers.analyzers import get_component, parametrize_analyze, wrap_analyzer
from ..helpers.support import ROOT, record_model_inputs
from ..helpers.texts import CLEAN, PATTERNS, PERSONAL


@pytest.mark.fast_paths
def test_the_installed_version_is_verified():
    assert _compat.is_verified()


@parametrize_analyze
@pytest.mark.parametrize(
    "request_options", [{}, {"context": ["phone"]}, {"return_decision_process": True}]
)
def test_the_results_are_stocks(unverified, fresh_stock, analyze, request_options):
    fresh_stock.registry.add_recognizer(
        PatternRecognizer("KEY", patterns=[Pattern("key", r"\bkey\b", 0.3)], context=["api"])
    )
    texts = [*CLEAN, *PERSONAL, *PATTERNS, "Send the api key."]
    assert analyze(wrap_analyzer(fresh_stock), texts, **request_options) == analyze(
        fresh_stock, texts, **request_options
    )


@parametrize_analyze
def test_the_ner_is_still_skipped_and_one_warning_logged(unverified, stock, analyze, caplog):
    with (
        caplog.at_level(logging.WARNING),
        record_model_inputs(get_component(stock, "ner")) as inputs,
    ):
        analyzers = [wrap_analyzer(stock, entities=["PERSON", "EMAIL_ADDRESS"]) for _ in range(2)]
        assert analyze(analyzers[0], [CLEAN[0], "Ask Robert Chen."]) == [
            [],
            [(4, 15, "PERSON", 0.85)],
        ]
    assert (inputs, analyzers[0].stats.skipped) == (["Ask Robert Chen."], 1)
    assert caplog.text.count("is not verified") == 1


def test_a_subclass_with_a_custom_context_step_sees_skipped_texts(unverified, stock):
    class MarkingAnalyzer(AnalyzerEngine):
        def _enhance_using_context(self, *_):
            return [RecognizerResult("MARK", 0, 3, 1.0)]

    analyzer = wrap_analyzer(MarkingAnalyzer(nlp_engine=stock.nlp_engine))
    assert [result.entity_type for result in analyzer.analyze(CLEAN[0], "en")] == ["MARK"]
    assert analyzer.stats.skipped == 1


def test_redact_and_a_normalizer_work(unverified, fresh_stock):
    text = '{"name":"Robert Chen","fax":2125550147}'
    assert redact([text], analyzer=wrap_analyzer(fresh_stock)) == [
        '{"name":"<PERSON>","fax":"<PHONE_NUMBER>"}'
    ]
    fresh_stock.text_normalizer = SyntaxNormalizer()
    assert set(wrap_analyzer(fresh_stock).analyze(text, "en")) == set(
        fresh_stock.analyze(text, "en")
    )


def list_private_names(path, node_types):
    names = (
        getattr(n, "attr", None) or n.name
        for n in ast.walk(ast.parse(path.read_text()))
        if isinstance(n, node_types)
    )
    return {name for name in names if name.startswith("_") and not name.endswith("__")}


def test_only_compat_uses_presidios_private_functions():
    private = {
        name
        for path in Path(presidio_analyzer.__file__).parent.rglob("*.py")
        for name in list_private_names(path, ast.FunctionDef)
    }
    users = {
        path.name
        for path in (ROOT / "presidio_ext").rglob("*.py")
        if private & list_private_names(path, (ast.Attribute, ast.FunctionDef, ast.alias))
    }
    assert users == {"_compat.py"}


def test_the_fast_paths_do_not_import_gating():
    paths = list((ROOT / "presidio_ext/fast_paths").glob("*.py"))
    modules = {
        node.module
        for path in paths
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(node, ast.ImportFrom)
    }
    assert "lemmas" in modules and not any("gating" in str(module) for module in modules)
