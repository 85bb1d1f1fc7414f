"""The gate works with any scorer, and `lite` goes ahead of a head."""

from dataclasses import replace

import numpy as np
import pytest

from spacy_piigate import Gate
from spacy_piigate.scorers.base import Cascade

from ..helpers.texts import CLEAN, DATED, PERSONAL, build_long_document

RECORD_NUMBER = "The patient's medical record number is MRN-0048213."


class KeywordScorer:
    """A scorer with only P(PII), which is high for texts that hold `keyword`."""

    outputs, control_tokens = ("PII",), ("<stop>",)
    is_token_level = is_learned = uses_cuda = False

    def __init__(self, keyword):
        self.keyword, self.texts = keyword, []

    def score(self, texts, thresholds=None, on_flagged=None):
        self.texts += texts
        return np.array([[0.9 if self.keyword in text else 0.001] for text in texts])


@pytest.fixture
def gate(head_file):
    """Its head misses every name."""
    gate = Gate.load(head_file(), device="cpu", threshold=0.5)
    return replace(gate, scorer=replace(gate.scorer, second=KeywordScorer("secret")))


def get_reasons(gate, texts, entities=None):
    return [decision.reason for decision in gate.decide(texts, entities)]


def test_a_gate_needs_only_the_protocol():
    gate = Gate(KeywordScorer("secret"), {"PII": 0.5}, unit="document")
    reasons = get_reasons(gate, ["plain", "a secret", "a <stop>"])
    assert reasons == ["below_threshold", "may_hold:PII", "control_token"]
    assert gate.score(["plain", "a secret"]).tolist() == [0.001, 0.9]


@pytest.mark.parametrize("unit", ["document", "passage"])
@pytest.mark.parametrize(("text", "entity"), [(PERSONAL[3], "PERSON"), (RECORD_NUMBER, "ID")])
def test_a_confident_guarded_type_runs_the_ner_without_the_head(gate, unit, text, entity):
    document = build_long_document(text)
    [decision] = gate.with_unit(unit).decide([document], ["PERSON", "ID"])
    assert decision.reason == f"may_hold:{entity}"
    assert any(text in document[start:end] for start, end in decision.ranges)
    assert not any(text in scored for scored in gate.scorer.second.texts)


@pytest.mark.parametrize("entities", [None, ["PII"], ["URL"]])
def test_the_head_alone_decides_on_a_type_that_is_not_guarded(gate, entities):
    [decision] = gate.decide(PERSONAL[3:], entities)
    assert (decision.skip, decision.prob) == (True, 0.001)


def test_the_head_decides_where_lite_is_not_confident(gate, lite):
    texts = ["Open it in Safari first.", "That is a secret."]
    assert lite.thresholds["PERSON"] < lite.score_types(texts)["PERSON"][0] < 0.9
    assert get_reasons(gate, texts, ["PERSON"]) == ["below_threshold", "may_hold:PII"]


def test_the_head_is_not_run_for_types_that_it_does_not_cover(gate):
    assert get_reasons(gate, [DATED, "That is a secret."], ["DATE_TIME"]) == [
        "may_hold:DATE_TIME",
        "below_threshold",
    ]
    assert not gate.scorer.second.texts


def test_the_head_cannot_skip_a_text_on_which_lite_failed(lite):
    class NanScorer(KeywordScorer):
        outputs = ("PII", "DATE_TIME")

        def score(self, texts, *_):
            return np.full((len(texts), 2), np.nan)

    gate = replace(lite, scorer=Cascade(NanScorer(""), KeywordScorer("secret")))
    assert get_reasons(gate, [DATED], ["PII", "DATE_TIME"]) == ["scorer_error"]


def test_a_real_head_with_lite_ahead_of_it_survives_saving(head_file, tmp_path):
    gate = Gate.load(head_file(), device="cpu")
    scores = gate.score(CLEAN)
    gate.with_threshold(float(np.median(scores))).save(tmp_path / "gate")
    gate = Gate.load(tmp_path / "gate", device="cpu")
    texts = [PERSONAL[3], DATED, "a <think> b", "Перезвоните", *CLEAN]
    assert get_reasons(gate, texts, ["PERSON", "DATE_TIME"]) == [
        *("may_hold:PERSON", "may_hold:DATE_TIME", "control_token", "other_language"),
        *np.where(scores > np.median(scores), "may_hold:PII", "below_threshold"),
    ]
