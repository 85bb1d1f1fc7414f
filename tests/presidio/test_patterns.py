"""The fast path ahead of Presidio's patterns must change no result."""

import random
from itertools import islice
from types import SimpleNamespace

import pytest
from presidio_analyzer import Pattern, PatternRecognizer, pattern_recognizer, predefined_recognizers

from presidio_ext import GatedAnalyzerEngine
from presidio_ext.fast_paths.patterns import PatternScreen
from presidio_ext.gating.recognizers import is_plain_pattern
from presidio_ext.services import make_safe

PATTERN_PARTS = """4111 1111 1111 1111|219-09-9999|A1234567|ada@example.org|example.com|::|fe80::1
|HTTP://X.ORG/a|10.0.0.1|aa:bb:cc:dd:ee:ff|12-Jan|2020-01-02|DE89370400440532013000|M5V 2T6|ſ|K
|§|😂|ł|ı|林|\xa0|é|Ñ|ß|º|¿|«|josé@example.org|KÖ AB 123|٣|’|—|123|4567|AB|x|_|.|-|/|"|\n|\x0b"""


def generate_texts(parts, count):
    rng, parts = random.Random(0), parts.replace("\n|", "|", 1).split("|")
    for _ in range(count):
        selected_parts = rng.choices(parts, k=rng.randint(1, 7))
        yield "".join(part + rng.choice(["", " ", " "]) for part in selected_parts)


def list_results(recognizers, text):
    results = (result for r in recognizers for result in r.analyze(text, r.supported_entities))
    return sorted((r.start, r.end, r.entity_type, r.score) for r in results)


@pytest.mark.parametrize(
    ("part_count", "text_count", "max_match_share"),
    [(1, 1500, 0.2), (25, 40, 0.8)],
    ids=["short", "long"],
)
def test_screened_recognizers_give_the_same_results(part_count, text_count, max_match_share):
    classes = (k for k in vars(predefined_recognizers).values() if isinstance(k, type))
    recognizers = [make_safe(cls()) for cls in classes if issubclass(cls, PatternRecognizer)]
    recognizers.append(PatternRecognizer("FUZZY", patterns=[Pattern("a", "(?:4568){s<=1}", 0.5)]))
    recognizers = list(filter(is_plain_pattern, recognizers))
    screen, fallback_screen = PatternScreen(recognizers), PatternScreen(recognizers)
    fallback_screen._automaton, match_count = SimpleNamespace(Match=lambda text: None), 0
    parts = generate_texts(PATTERN_PARTS, 10**6)
    if part_count > 1:
        # In a long text, one such character would nearly always force the fallback.
        parts = (part for part in parts if not set(part) & set("ſKı٣\xa0\x0b"))
    for index in range(text_count):
        text = " and so on ".join(islice(parts, part_count))
        expected, matching = list_results(recognizers, text), screen.select([text])
        assert list_results(matching, text) == expected
        if index % 10 == 0:
            assert list_results(fallback_screen.select([text]), text) == expected
        match_count += len(matching)
    assert len(screen._automaton_rows) > 50
    assert text_count < match_count < text_count * len(recognizers) * max_match_share


def test_every_default_pattern_is_in_the_combined_scan(stock):
    screen = GatedAnalyzerEngine.wrap(stock).plan("en").screen
    assert [screen._patterns[row][1].pattern for row in screen._other_rows] == []


@pytest.mark.parametrize("text", ["a" * 60 + "b", "aa " + "a" * 60 + "b"], ids=["first", "later"])
def test_a_pattern_that_times_out_is_an_error(stock, monkeypatch, text):
    monkeypatch.setattr(pattern_recognizer, "REGEX_TIMEOUT_SECONDS", 0.05)
    slow_recognizer = PatternRecognizer("SLOW", patterns=[Pattern("a", r"(a|aa)+\b", 0.5)])
    with pytest.raises(TimeoutError):
        GatedAnalyzerEngine.wrap(stock).analyze(text, "en", ad_hoc_recognizers=[slow_recognizer])
