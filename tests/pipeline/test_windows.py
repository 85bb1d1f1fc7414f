"""The window planner for transformers, on a scripted NER."""

import random
import re
from itertools import pairwise

import pytest

from spacy_piigate.gate.decision import EntitySpan
from spacy_piigate.gate.type_resolver import TypeResolver
from spacy_piigate.ner.doc_state import GatedText
from spacy_piigate.ner.labels import LabelFilter
from spacy_piigate.ner.windows import UNCERTAIN, Transformer, resolve_overlaps, run_on_windows
from spacy_piigate.ranges import build_coverage_mask, sum_lengths

from ..helpers.texts import FILLER


@pytest.fixture(scope="module")
def label_filter(lite):
    return LabelFilter(TypeResolver(lite), lambda label: label not in ("MISC", "STAFF"))


def find_ranges(text, *patterns):
    return sorted(match.span() for pattern in patterns for match in re.finditer(pattern, text))


def build_gated_text(
    sentence, names=(), accepted=(), identifiers=(), accepted_type="PERSON", padding=FILLER
):
    text = f"{padding} {sentence} {padding}"
    entities = [
        EntitySpan(*span, accepted_type, 0.99, True) for span in find_ranges(text, *accepted)
    ]
    flags = find_ranges(text, *names, *accepted, *identifiers)
    likely = find_ranges(text, *names, *accepted)
    return GatedText(text, flags, likely, find_ranges(text, *identifiers), entities)


def run_planner(
    gated, label_filter, predict_window=lambda window: [], labels=("PER", "LOC", "ID"), **options
):
    """Return the entities and the windows read. `predict_window` gives the entities of a window."""
    text, windows = gated.text, []

    def predict(packs):
        windows.extend(text[start:end] for _, ranges in packs for start, end in ranges)
        return [
            [
                EntitySpan(
                    start := text.index(words, window_start, window_end), start + len(words), label
                )
                for window_start, window_end in ranges
                for words, label in predict_window(text[window_start:window_end])
            ]
            for _, ranges in packs
        ]

    [result] = run_on_windows([gated], label_filter, Transformer(labels, predict, **options))
    return result and [(text[e.start : e.end], e.label) for e in result.entities], windows


def test_an_accepted_name_is_reported_under_the_ners_label_with_no_window(label_filter):
    gated = build_gated_text("Then ask Jordan Lee.", accepted=["Jordan Lee"])
    assert run_planner(gated, label_filter) == ([("Jordan Lee", "PER")], [])


def test_an_accepted_type_that_the_ner_lacks_is_left_to_the_ner(label_filter):
    entities, windows = run_planner(
        build_gated_text("Then ask Jordan.", accepted=["Jordan"]), label_filter, labels=["ORG"]
    )
    assert (entities, "Jordan" in windows[0]) == ([], True)


@pytest.mark.parametrize(
    ("predicted_label", "expected"),
    [("DOCTOR", "DOCTOR"), ("STAFF", "STAFF"), ("MISC", "PATIENT"), (None, "PATIENT")],
)
def test_a_ner_with_several_labels_for_a_type_chooses_among_them(
    label_filter, predicted_label, expected
):
    gated = build_gated_text("Then ask Jordan Lee.", accepted=["Jordan Lee"])
    labels = ["DOCTOR", "PATIENT", "STAFF"]

    def predict_window(_):
        return [("Jordan Lee", predicted_label)] * bool(predicted_label)

    entities, windows = run_planner(gated, label_filter, predict_window, labels)
    assert (entities, "Jordan Lee" in windows[0]) == ([("Jordan Lee", expected)], True)


@pytest.mark.parametrize("name", ["Jordan Lee Ill", "I Jordan Lee", "bin Jordan Lee"])
def test_a_possible_part_beside_an_accepted_name_is_read(label_filter, name):
    gated = build_gated_text(f"Then ask {name} again.", accepted=["Jordan Lee"])
    assert run_planner(gated, label_filter, lambda window: [(name, "PER")])[0] == [(name, "PER")]


@pytest.mark.parametrize(
    ("accepted_type", "expected"),
    [
        ("PERSON", [("Bank of", "ORG"), ("Jordan", "PER")]),
        ("LOCATION", [("Bank of Jordan", "ORG")]),
    ],
)
def test_a_longer_entity_absorbs_an_accepted_location_but_no_person(
    label_filter, accepted_type, expected
):
    gated = build_gated_text(
        "At the Bank of Jordan.", ["Bank"], ["Jordan"], accepted_type=accepted_type
    )
    assert (
        run_planner(gated, label_filter, lambda window: [("Bank of Jordan", "ORG")])[0] == expected
    )


def test_a_likely_name_that_is_not_reported_gets_exactly_one_retry(label_filter):
    gated = build_gated_text("Ask Jordan Lee.", ["Jordan Lee"])

    def predict_window(window):
        return [("Jordan Lee", "PER")] if len(window) > 120 else [("Ask Jordan", "ORG")]

    entities, windows = run_planner(gated, label_filter, predict_window)
    assert (entities, len(windows)) == ([("Ask", "ORG"), ("Jordan Lee", "PER")], 2)
    assert len(run_planner(gated, label_filter)[1]) == 2
    assert len(run_planner(gated, label_filter, lambda window: [("Jordan Lee", "PER")])[1]) == 1


def test_a_ner_with_probabilities_gets_the_retry_only_where_it_is_uncertain(label_filter):
    gated = build_gated_text("Ask Osric.", ["Osric"])

    def predict_window(window):
        return [("Osric", "PER" if len(window) > 120 else UNCERTAIN)]

    assert run_planner(gated, label_filter, predict_window, reports_uncertainty=True)[0] == [
        ("Osric", "PER")
    ]
    assert len(run_planner(gated, label_filter, reports_uncertainty=True)[1]) == 1


@pytest.mark.parametrize(
    ("reported", "expected"),
    [
        ([("Anneke", "PER"), ("Van Dijk-Roos", "MISC")], "Anneke Van Dijk-Roos"),
        ([("Roos", "PER")], "Anneke Van Dijk-Roos"),
        ([("Anne", "PER"), ("Roos", "PER")], "Anneke Van Dijk-Roos"),
    ],
)
def test_a_likely_name_that_is_reported_in_part_is_reported_whole(label_filter, reported, expected):
    gated = build_gated_text("Yours, Anneke Van Dijk-Roos Consultant.", ["Anneke.*Roos"])
    entities, _ = run_planner(
        gated, label_filter, lambda window: reported, reports_uncertainty=True
    )
    assert entities == [(expected, "PER")]


def test_offsets_that_include_the_leading_space_do_not_mask_the_previous_word(label_filter):
    gated = build_gated_text("Please call Osric today.", ["Osric"])
    assert run_planner(gated, label_filter, lambda window: [(" Osric", "PER")])[0] == [
        ("Osric", "PER")
    ]


def test_an_entity_at_a_window_edge_is_read_again(label_filter):
    name = "Royal Society for the Protection of Birds and Other Small Animals"
    gated = build_gated_text(name, ["Royal"])._replace(names=())
    entities, _ = run_planner(
        gated, label_filter, lambda w: [(w[w.index("Royal") :][: len(name)], "ORG")]
    )
    assert entities == [(name, "ORG")]


def test_a_text_that_fits_one_pack_is_retried_whole(label_filter):
    gated = build_gated_text("Ask Old Osric.", ["Osric"], padding="and so on " * 13)

    def predict_window(window):
        return [("Old", "PER"), ("Osric", "LOC")] if window == gated.text else []

    entities, windows = run_planner(gated, label_filter, predict_window)
    assert (entities, len(windows)) == ([("Old", "PER"), ("Osric", "LOC")], 2)


@pytest.mark.parametrize(("gap_words", "is_whole"), [(30, True), (40, False)])
def test_a_text_is_read_whole_if_windows_cover_over_two_fifths(label_filter, gap_words, is_whole):
    gated = build_gated_text(f"Osric {'word ' * gap_words}" * 20, ["Osric"], padding="")
    _, windows = run_planner(gated, label_filter, reports_uncertainty=True)
    assert (windows == [gated.text]) == is_whole


def test_an_unreported_identifier_gets_the_context_that_the_ner_needs(label_filter):
    gated = build_gated_text("Quote 8372154 today.", identifiers=["8372154"])

    def predict_window(window):
        return [("8372154", "ID")] * (len(window) > 120)

    def predict_in_context(index, ranges):
        return [EntitySpan(0, 3, "PER"), EntitySpan(*ranges[0], "DATE")]

    assert run_planner(gated, label_filter, predict_window)[0] == [("8372154", "ID")]
    assert run_planner(gated, label_filter, labels=["DATE"]) == (None, [])
    entities, _ = run_planner(
        gated, label_filter, labels=["DATE"], predict_in_context=predict_in_context
    )
    assert entities == [("8372154", "DATE")]


@pytest.mark.parametrize("seed", range(30))
def test_every_flag_is_read_or_accepted_in_at_most_two_passes(label_filter, seed):
    rng, words = random.Random(seed), ["word", "Name", "Accepted", "x" * 90, "\n", "林林"]
    sample = rng.choices(words, [60, seed / 3 + 0.5, 2, 1, 2, 1], k=rng.randint(20, 900))
    gated, calls = build_gated_text(" ".join(["Name", *sample]), ["Name"], ["Accepted"]), []
    ner = Transformer(["PER"], lambda packs: calls.append(packs) or [[] for _ in packs])
    [result] = run_on_windows([gated], label_filter, ner)
    assert [entity[:2] for entity in result.entities] == [e[:2] for e in gated.entities]
    mask = build_coverage_mask(result.examined, len(gated.text))
    assert all(all(mask[start:end]) for start, end in find_ranges(gated.text, "Name"))
    assert len(calls) == 2
    assert sum(sum_lengths(ranges) for packs in calls for _, ranges in packs) <= 1.4 * len(
        gated.text
    )


@pytest.mark.parametrize("seed", range(30))
def test_resolving_overlaps_uncovers_no_letter(label_filter, seed):
    rng = random.Random(seed)
    text, labels = "".join(rng.choices("ab .", k=60)), ["PER", "LOC", "ORG", "MISC"]
    entities = [
        EntitySpan(*sorted(rng.sample(range(61), 2)), rng.choice(labels), 1, rng.random() < 0.3)
        for _ in range(6)
    ]
    resolved = resolve_overlaps(text, entities, label_filter)
    assert all(left.end <= right.start for left, right in pairwise(resolved))
    before, after = (
        {i for e in spans for i in range(e.start, e.end) if text[i].isalpha() and e.label != "MISC"}
        for spans in (entities, resolved)
    )
    assert before == after
