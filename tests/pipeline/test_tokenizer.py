import random
import string
from contextlib import nullcontext

import pytest
import spacy
from spacy.lang.char_classes import LIST_UNITS

from presidio_ext import GatedAnalyzerEngine, redact
from spacy_piigate.pipeline.tokenizer import TokenizerCopy

from ..helpers.texts import FILLER


def test_the_tokens_are_those_of_a_fresh_tokenizer():
    rng = random.Random(0)
    tokenize = TokenizerCopy(spacy.blank("en").tokenizer)
    stock = spacy.blank("en")
    words = [*FILLER.split(), "\n", "dont", "don't", "gonna", "Im", "id", "Mr.", "(id)", "5km", "é"]
    words += [
        "=" * 120,
        "(https://example.org/" + "a/b?c=d&" * 40 + ")",
        '{"a":"Robert Chen"},' * 30,
    ]
    for _ in range(20):
        text = " ".join(rng.choices(words, k=200))
        actual, expected = (
            [(token.text_with_ws, token.norm_) for token in doc]
            for doc in (tokenize(text), stock.make_doc(text))
        )
        assert actual == expected


def test_preconditions_change_no_token():
    rng, nlp = random.Random(0), spacy.blank("en")
    tokenize = TokenizerCopy(nlp.tokenizer)
    assert tokenize.tokenizer.suffix_search != nlp.tokenizer.suffix_search
    assert tokenize.tokenizer.infix_finditer != nlp.tokenizer.infix_finditer
    assert tokenize.tokenizer.url_match != nlp.tokenizer.url_match
    parts = [*LIST_UNITS, *string.printable, *"é°…’—²林", "'s", "US$", "." * 7, "http://", ".org"]
    words = ["".join(rng.choices(parts, k=rng.randint(1, 6))) for _ in range(20_000)]
    words += (f"{number}{unit}" for number in ("5", "a", "") for unit in LIST_UNITS)
    text = " ".join(words)
    assert [t.text_with_ws for t in tokenize(text)] == [t.text_with_ws for t in nlp.make_doc(text)]


def test_changes_to_the_tokenizer_apply_immediately():
    nlp = spacy.blank("en")
    nlp.add_pipe("pii_gate")
    assert [token.text for token in nlp("dont re-run")] == ["do", "nt", "re", "-", "run"]
    nlp.tokenizer.add_special_case("dont", [{"ORTH": "dont"}])
    assert [token.text for token in nlp("dont re-run")] == ["dont", "re", "-", "run"]
    nlp.tokenizer.infix_finditer = None
    assert [token.text for token in nlp("dont re-run")] == ["dont", "re-run"]


def test_a_pipeline_that_is_first_called_in_a_memory_zone_works_after_it():
    nlp, stock = spacy.load("en_core_web_sm"), spacy.load("en_core_web_sm")
    nlp.add_pipe("pii_gate", first=True)

    def annotate(pipeline, text):
        return [(token.text, token.norm_, token.ent_type_) for token in pipeline(text)]

    for index, uses_zone in enumerate([True, True, False, True, False]):
        text = f"I don't think Mr. Robert Chen{'a' * index} can't go :) e.g. to Paris."
        with nlp.memory_zone() if uses_zone else nullcontext():
            assert annotate(nlp, text) == annotate(stock, text)


@pytest.mark.parametrize("affix", ["*", "_", "$", "'s", '",', "%25", "a:"])
def test_no_interface_searches_a_long_run_once_for_each_affix(stock, monkeypatch, affix):
    nlp, search_lengths = stock.nlp_engine.nlp["en"], []
    suffix_search = nlp.tokenizer.suffix_search
    tokenizer = spacy.blank("en", vocab=nlp.vocab).tokenizer
    tokenizer.suffix_search = lambda text: search_lengths.append(len(text)) or suffix_search(text)
    monkeypatch.setattr(nlp, "tokenizer", tokenizer)
    gated_nlp = spacy.blank("en")
    gated_nlp.tokenizer = tokenizer
    gated_nlp.add_pipe("pii_gate")
    analyzer = GatedAnalyzerEngine.wrap(stock)
    text = f"Ask Robert Chen on 212-555-0123 {affix * 3000}"
    assert gated_nlp(text).text == text
    assert "PERSON" in {result.entity_type for result in analyzer.analyze(text, "en")}
    assert "Robert" not in redact([text], analyzer=analyzer)[0]
    assert 0 < sum(search_lengths) < 200 * len(text)
