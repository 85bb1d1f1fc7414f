"""Build Presidio analyzers and run them on lists of texts."""

import pytest
from presidio_analyzer import BatchAnalyzerEngine
from presidio_analyzer.nlp_engine import SpacyNlpEngine

from presidio_ext import GatedAnalyzerEngine

from .support import to_tuples

wrap_analyzer = GatedAnalyzerEngine.wrap


def analyze_each(analyzer, texts, language="en", **request):
    return [to_tuples(analyzer.analyze(text, language, **request)) for text in texts]


def analyze_batch(analyzer, texts, language="en", **request):
    engine = BatchAnalyzerEngine(analyzer)
    return list(map(to_tuples, engine.analyze_iterator(texts, language, **request)))


def get_component(analyzer, name):
    return analyzer.nlp_engine.nlp["en"].get_pipe(name)


def build_nlp_engine(**pipelines):
    engine = SpacyNlpEngine()
    engine.nlp = pipelines
    return engine


parametrize_analyze = pytest.mark.parametrize("analyze", [analyze_each, analyze_batch])
