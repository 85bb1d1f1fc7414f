"""`Decision.entities`: what the gate accepts."""

import random
from itertools import pairwise

import pytest

from spacy_piigate import GateError
from spacy_piigate.gate.settings import Settings

from ..helpers.texts import CLEAN, FILLER, PERSONAL, build_long_document

TEXT = f"{PERSONAL[2]} Her medical record number is MRN-0048213."


def get_entities(gate, text, types=None):
    [decision] = gate.decide([text], types)
    return [(text[entity.start : entity.end], entity.label) for entity in decision.entities]


@pytest.mark.parametrize("unit", ["span", "passage", "document"])
def test_persons_locations_and_identifiers_are_accepted_at_any_unit(lite, unit):
    entities = get_entities(
        lite.with_unit(unit), build_long_document(TEXT), ["PERSON", "LOCATION", "ID"]
    )
    assert entities == [
        ("Sarah Whitcombe", "PERSON"),
        ("Denver", "LOCATION"),
        ("MRN-0048213", "ID"),
    ]


def test_only_guarded_types_are_accepted_and_the_policy_guards_all(lite):
    assert get_entities(lite, TEXT, ["LOCATION"]) == [("Denver", "LOCATION")]
    assert len(get_entities(lite, TEXT)) == 3


def test_an_entity_has_the_gates_own_score(lite):
    [entity] = lite.decide(PERSONAL[3:], ["PERSON"])[0].entities
    assert entity.score == pytest.approx(lite.score_types(PERSONAL[3:])["PERSON"][0])
    assert not get_entities(lite.with_accept_threshold(entity.score), PERSONAL[3])


def test_a_name_is_accepted_beside_words_that_only_may_be_another_language(lite):
    text = (
        "The invoice was sent last week and we have had no reply. data backup rawat ke drive me "
        "hai Please take a look and call Sarah Whitcombe."
    )
    [(start, end)] = lite.decide([text], ["PERSON"])[0].unsupported
    assert "Sarah Whitcombe" in text[start:end]
    assert ("Sarah Whitcombe", "PERSON") in get_entities(lite, text, ["PERSON"])


def test_nothing_is_accepted_where_the_scores_are_not_valid(lite):
    text = f"{PERSONAL[3]} {FILLER} Ask Sarah\u200b Whitcombe."
    assert get_entities(lite, text, ["PERSON"]) == [("Robert Chen", "PERSON")]
    assert not get_entities(lite, PERSONAL[3], ["PERSON", "DIAGNOSIS"])
    german = "Die Rechnung wurde letzte Woche verschickt. Please call Sarah Whitcombe."
    assert not get_entities(lite, german, ["PERSON"])


@pytest.mark.parametrize("seed", range(10))
def test_entities_are_whole_words_in_order_and_shrink_as_the_threshold_rises(lite, seed):
    rng = random.Random(seed)
    parts = [*CLEAN, *PERSONAL * 2, "Ask JohnMcDonald.", "Zoë O'Neil", "\n", "  ", "(Leeds)"]
    text = " ".join([PERSONAL[3], *rng.choices(parts, k=20)])
    lenient_entities, strict_entities = (
        lite.with_accept_threshold(threshold).decide([text])[0].entities
        for threshold in sorted(rng.uniform(0.5, 0.999) for _ in range(2))
    )
    assert strict_entities
    assert all(left.end <= right.start for left, right in pairwise(lenient_entities))
    for start, end, *_ in lenient_entities:
        assert text[start].isalnum() and text[end - 1].isalnum()
        assert not text[start - 1].isalpha() and not text[end : end + 1].isalpha()
    covered = [
        {i for e in entities for i in range(e.start, e.end)}
        for entities in (lenient_entities, strict_entities)
    ]
    assert covered[1] <= covered[0]


@pytest.mark.parametrize("value", [-0.1, 2, "0.9"])
def test_a_bad_accept_threshold_is_refused(value):
    with pytest.raises(GateError, match="accept_threshold must be a number from 0 to 1"):
        Settings.from_mapping({"accept_threshold": value})
