"""Presidio's context phrases and text normalizers give stock's results behind the gate."""

import random

import pytest
from presidio_analyzer import AnalyzerEngine, Pattern, PatternRecognizer
from presidio_analyzer.context_aware_enhancers import (
    CompositeContextAwareEnhancer,
    LemmaContextAwareEnhancer,
    PhraseContextAwareEnhancer,
)
from presidio_analyzer.text_normalizers import FullWidthAndInvisibleCharsNormalizer

from presidio_ext import redact

from ..helpers.analyzers import analyze_each, get_component, parametrize_analyze, wrap_analyzer
from ..helpers.support import record_model_inputs
from ..helpers.texts import CLEAN, FILLER

PHRASES = ["woman driver", "driver's permit", "badge no"]
PARTS = """women drivers|woman-driver|Woman Driver|driver’s permit|badge nos|the|health authority
|unique identifiers|permit|was issued for|ticket|ZX-123|ZX-456|401 023 2137|,|\n""".split("|")


def build_badge_recognizer(expression=r"ZX-\d{3}"):
    return PatternRecognizer("BADGE", patterns=[Pattern("a", expression, 0.2)], context=PHRASES)


@pytest.mark.parametrize(
    "enhancer",
    [
        None,
        LemmaContextAwareEnhancer(),
        PhraseContextAwareEnhancer(context_suffix_count=2, context_matching_mode="whole_word"),
        CompositeContextAwareEnhancer([PhraseContextAwareEnhancer, LemmaContextAwareEnhancer]),
    ],
)
def test_context_phrases_give_stocks_scores_on_random_text(stock, enhancer):
    stock_analyzer = AnalyzerEngine(nlp_engine=stock.nlp_engine, context_aware_enhancer=enhancer)
    stock_analyzer.registry.remove_recognizer("SpacyRecognizer")
    stock_analyzer.registry.add_recognizer(build_badge_recognizer())
    rng = random.Random(0)
    texts = [" ".join(rng.choices(PARTS, k=rng.randint(2, 14))) for _ in range(150)]
    expected = analyze_each(stock_analyzer, texts)
    assert analyze_each(wrap_analyzer(stock_analyzer), texts) == expected
    scores = {result[-1] for results in expected for result in results if "BADGE" in result}
    assert len(scores) == (1 if type(enhancer) is LemmaContextAwareEnhancer else 2)


@pytest.mark.fast_paths
def test_a_phrase_that_is_not_in_the_text_does_not_start_the_tagger(stock):
    with record_model_inputs(get_component(stock, "tok2vec")) as model_inputs:
        [results] = analyze_each(
            wrap_analyzer(stock), ["It failed on 550e8400-e29b-41d4-a716-446655440000."]
        )
    assert results
    assert not model_inputs


@pytest.fixture
def normalizing_stock(stock):
    normalizer = FullWidthAndInvisibleCharsNormalizer()
    analyzer = AnalyzerEngine(nlp_engine=stock.nlp_engine, text_normalizer=normalizer)
    analyzer.registry.add_recognizer(build_badge_recognizer("ZX-[０-９]{3}"))
    return analyzer


OBFUSCATED_TEXT = "\u200b" * 40 + "Ask Ro\u200bbert Chen, on ２１２-５５５-０１２３."


@parametrize_analyze
@pytest.mark.parametrize("audit_rate", [0.0, 1.0])
def test_the_gate_reads_the_normalized_text(normalizing_stock, analyze, audit_rate):
    texts = [
        OBFUSCATED_TEXT,
        f"{FILLER} {OBFUSCATED_TEXT}",
        "It is ZX-１２３.",
        f"\u200b{CLEAN[0]}",
    ]
    analyzer = wrap_analyzer(normalizing_stock, audit_rate=audit_rate)
    expected = analyze(normalizing_stock, texts)
    assert analyze(analyzer, texts) == expected
    assert [len(results) for results in expected] == [2, 2, 1, 0]
    assert not analyzer.stats.miss_rate


def test_redact_follows_the_normalizer(normalizing_stock):
    [masked] = redact([OBFUSCATED_TEXT], analyzer=wrap_analyzer(normalizing_stock))
    assert masked == "\u200b" * 40 + "Ask <PERSON>, on <PHONE_NUMBER>."
