"""Properties of the span rule and the runner, on seeded random text."""

import random
from dataclasses import replace

import numpy as np
import pytest
import spacy
from spacy.training import Example

from spacy_piigate import Gate
from spacy_piigate.gate.entities import DEFAULT_ENTITIES
from spacy_piigate.gate.type_resolver import TypeResolver
from spacy_piigate.gate.unsupported_text import UNSUPPORTED_MARGIN_CHARS
from spacy_piigate.ner import embedder
from spacy_piigate.ner.caller import RunOptions
from spacy_piigate.ner.convolutional import Windows
from spacy_piigate.ner.doc_state import GatedText, set_state
from spacy_piigate.ner.labels import LabelFilter
from spacy_piigate.ner.pipeline_info import PipelineInfo
from spacy_piigate.ner.runner import insert_runners
from spacy_piigate.ner.tokens import Tokens, TokenSpan
from spacy_piigate.pipeline.language import with_components
from spacy_piigate.ranges import overlaps_any
from spacy_piigate.scorers.lite import scorer

from ..helpers.analyzers import analyze_batch, analyze_each, wrap_analyzer
from ..helpers.pipelines import load_gated_pipeline
from ..helpers.support import get_entity_tuples, record_model_inputs
from ..helpers.texts import CLEAN, DATED, FILLER, PATTERNS, PERSONAL, build_long_document

UNUSUAL_STRINGS = [
    "👩‍👩‍👧",
    "𝒳",
    "Zoë",
    "  ",
    "\t",
    "\r\n",
    "\n\n\n",
    "林",
    "e\u0301",
    "\u00a0",
    "“ok”",
    "İ",
]


def generate_texts(count, parts, seed=0):
    rng = random.Random(seed)
    return [" ".join(rng.choices(parts, k=rng.randint(1, 14))) for _ in range(count)]


PROSE = generate_texts(40, [*CLEAN * 2, *PERSONAL, *PATTERNS[:5], DATED])
UNICODE = generate_texts(40, [*CLEAN * 2, *PERSONAL, *UNUSUAL_STRINGS], seed=1)


@pytest.fixture(scope="module")
def ner():
    return spacy.load("en_core_web_sm", enable=["ner"])


def run_on_ranges(nlp, text, ranges):
    options = RunOptions("span", LabelFilter(TypeResolver(Gate.load()), lambda label: True))
    steps = insert_runners(nlp.pipeline, PipelineInfo(nlp, nlp.pipeline), options)
    return with_components(nlp, steps)(set_state(nlp.make_doc(text), GatedText(text, ranges)))


def test_with_every_token_flagged_results_are_stocks(stock, lite):
    analyzer = wrap_analyzer(stock, gate=lite.with_threshold(0.0))
    assert analyze_batch(analyzer, PROSE) == analyze_batch(stock, PROSE)
    assert analyzer.stats.skipped_characters == 0


def test_results_do_not_depend_on_the_batch(stock):
    analyzer, texts = wrap_analyzer(stock), PROSE[:20] + UNICODE[:20]
    expected = analyze_each(analyzer, texts)
    assert analyze_batch(analyzer, texts) == analyze_batch(analyzer, texts[::-1])[::-1] == expected
    assert analyzer.stats.skipped_characters > analyzer.stats.characters / 4


def test_offsets_and_tokens_hold_for_any_unicode(ner):
    nlp, name_count = load_gated_pipeline(), 0
    for doc, stock_doc in zip(nlp.pipe(UNICODE), ner.pipe(UNICODE), strict=True):
        assert [(t.text, t.idx) for t in doc] == [(t.text, t.idx) for t in stock_doc]
        for entity in stock_doc.ents:
            if any(entity.text in text for text in PERSONAL) and entity.label_ == "PERSON":
                name_count += 1
                assert any(e.start <= entity.start and e.end >= entity.end for e in doc.ents)
    assert name_count > 20


def test_any_range_gets_the_entities_of_the_whole_text(ner):
    rng, entity_count = random.Random(0), 0
    for text in PROSE:
        starts = sorted(rng.sample(range(len(text)), 3))
        ranges = [(start, start + rng.randint(1, 12)) for start in starts]
        actual, expected = (
            [e for e in get_entity_tuples(doc) if any(a < e[1] and b > e[0] for a, b in ranges)]
            for doc in (run_on_ranges(ner, text, ranges), ner(text))
        )
        assert actual == expected
        entity_count += len(actual)
    assert entity_count > 10


def test_a_window_grows_until_its_entity_is_whole(ner):
    text = f"{FILLER} She works for the Royal Society for the Protection of Birds now. {FILLER}"
    [expected] = [e for e in get_entity_tuples(ner(text)) if "Royal" in text[e[0] : e[1]]]
    offset = text.index("Birds")
    with record_model_inputs(ner.get_pipe("ner")) as input_texts:
        assert get_entity_tuples(run_on_ranges(ner, text, [(offset, offset + 5)])) == [expected]
    assert len(input_texts) > 1
    assert max(map(len, input_texts)) < len(text) / 3


def test_a_window_grows_to_include_an_entity_in_its_margin(ner):
    text = f"{FILLER} Please send it to Robert Chen now. {FILLER}"
    offset = text.index("it to Robert")
    assert [e.text for e in run_on_ranges(ner, text, [(offset, offset + 2)]).ents] == [
        "Robert Chen"
    ]


def test_a_long_doc_is_embedded_in_parts_with_the_same_entities(ner, monkeypatch):
    monkeypatch.setattr(embedder, "_CONVOLUTION_BLOCK_TOKENS", 3)
    monkeypatch.setattr(embedder, "_WORD_BLOCK_TOKENS", 20)
    for text in PROSE[:10]:
        assert get_entity_tuples(run_on_ranges(ner, text, None)) == get_entity_tuples(ner(text))


def test_the_margin_is_the_models_receptive_field(ner):
    assert [target.receptive_field for target in PipelineInfo(ner, ner.pipeline).targets] == [4]
    nlp, model = spacy.blank("en"), spacy.pipeline.ner.DEFAULT_NER_MODEL
    wide_model = {**model, "tok2vec": {**model["tok2vec"], "depth": 3, "window_size": 2}}
    nlp.add_pipe("ner", config={"model": wide_model})
    assert [target.receptive_field for target in PipelineInfo(nlp, nlp.pipeline).targets] == [6]


@pytest.mark.parametrize("with_tagger", [False, True])
def test_a_listener_gets_the_right_rows_of_a_shared_tok2vec(with_tagger):
    spacy.util.fix_random_seed(0)
    nlp, listener = spacy.blank("en"), {"@architectures": "spacy.Tok2VecListener.v1", "width": 96}
    nlp.add_pipe("tok2vec")
    if with_tagger:
        model = {"@architectures": "spacy.Tagger.v2", "tok2vec": listener}
        nlp.add_pipe("tagger", config={"model": model})
    model = {**spacy.pipeline.ner.DEFAULT_NER_MODEL, "tok2vec": listener}
    nlp.add_pipe("ner", config={"model": model})
    examples = []
    for text in [*CLEAN, *[PERSONAL[3]] * 4]:
        doc = nlp.make_doc(text)
        gold = {"entities": [(4, 15, "PERSON")] * (text not in CLEAN), "tags": ["X"] * len(doc)}
        examples.append(Example.from_dict(doc, gold))
    nlp.initialize(lambda: examples)
    for _ in range(25):
        nlp.update(examples)
    text = build_long_document(PERSONAL[3])
    expected = get_entity_tuples(nlp(text))
    nlp.add_pipe("pii_gate", first=True)
    with record_model_inputs(nlp.get_pipe("tok2vec")) as input_texts:
        assert get_entity_tuples(nlp(text)) == expected != []
    assert (input_texts == [text]) if with_tagger else sum(map(len, input_texts)) < len(text) / 5


def test_an_unsupported_character_flags_only_its_margin(lite):
    text = f"{FILLER} {FILLER} signed\x00 {FILLER} {FILLER}"
    [decision] = lite.decide([text], DEFAULT_ENTITIES)
    offset = text.index("\x00")
    assert decision.reason == "odd_characters"
    assert decision.ranges == (
        (offset - UNSUPPORTED_MARGIN_CHARS, offset + UNSUPPORTED_MARGIN_CHARS),
    )


def test_every_letter_of_another_script_is_unsupported(lite):
    text = "Перезвоните завтра утром " * 40
    assert not lite.with_threshold(1.0).decide([text])[0].is_partial(text)


def test_ranges_do_not_depend_on_block_edges(lite, monkeypatch):
    expected = [decision.ranges for decision in lite.decide(UNICODE)]
    monkeypatch.setattr(scorer, "_BLOCK_TOKENS", 40)
    assert [decision.ranges for decision in lite.decide(UNICODE)] == expected


def test_all_type_thresholds_move_in_the_same_direction(lite):
    old_thresholds = np.array(list(lite.thresholds.values()))
    for threshold in np.random.default_rng(0).random(50) ** 3:
        new_thresholds = np.array(list(lite.with_threshold(threshold).thresholds.values()))
        assert (
            np.sign(new_thresholds - old_thresholds) == np.sign(threshold - lite.threshold)
        ).all()
    assert lite.with_threshold(lite.threshold).thresholds == lite.thresholds


def test_a_lower_threshold_examines_all_that_a_higher_one_does(lite):
    def get_examined_offsets(threshold):
        decisions = lite.with_threshold(threshold).decide(PROSE, DEFAULT_ENTITIES)
        return {
            (n, offset) for n, d in enumerate(decisions) for r in d.ranges for offset in range(*r)
        }

    assert get_examined_offsets(0.9) < get_examined_offsets(0.05) < get_examined_offsets(0.0001)


def test_no_entities_means_the_default_policy(lite):
    assert lite.decide(PERSONAL, []) == lite.decide(PERSONAL)
    assert not any(d.skip for d in replace(lite, unit="document").decide(PERSONAL, []))


@pytest.mark.parametrize(("length", "is_checked"), [(4, False), (9, True)])
def test_a_long_entity_is_checked_for_a_sentence_start(lite, length, is_checked):
    doc = spacy.blank("en")(" ".join(["WORD"] * 12))
    windows = Windows(Tokens(doc), GatedText(doc.text, [(0, len(doc.text))]), 4)
    label_filter = LabelFilter(TypeResolver(lite), lambda _: False)
    windows.add_results(windows.runs, [TokenSpan(1, 1 + length, "MISC")], label_filter)
    assert bool(list(windows.iter_run_ons(label_filter))) == is_checked


def test_the_document_unit_gives_stocks_results_where_entities_meet_sentence_starts(stock, lite):
    rng, words = random.Random(0), " ".join(PERSONAL * 2 + CLEAN).replace(".", "").split()
    # Without punctuation, only the parser knows where a sentence starts.
    texts = [" ".join(rng.choices(words, k=rng.randint(15, 60))) for _ in range(300)]
    analyzer = wrap_analyzer(stock, gate=lite.with_threshold(0.0), unit="document")
    assert analyze_batch(analyzer, texts) == analyze_batch(stock, texts)


@pytest.mark.parametrize(
    "text",
    [
        "payment ka issue hai bhalla se baat karo please",
        "kal meeting me dutt ko bula lena ok",
        "team lead garg bol raha tha ki release hold pe hai",
    ],
)
def test_a_run_of_another_language_among_english_words_is_examined(lite, text):
    document = f"{FILLER}\n{text}\n{FILLER}"
    [decision] = lite.decide([document], ["PERSON"])
    [(start, end)] = decision.unsupported
    assert text in document[start:end]
    assert end - start < len(document) / 3


@pytest.mark.parametrize(
    ("template", "name"),
    [
        ("server down tha to {} ne restart kiya", "mannan"),
        ("data backup {} ke drive me hai", "rawat"),
    ],
)
def test_a_name_in_a_short_run_of_another_language_is_examined(lite, template, name):
    prefix = "The invoice was sent last week and we have had no reply. "
    document = f"{prefix}{template.format(name)} Please take a look when you have a moment."
    [decision] = lite.decide([document], ["PERSON"])
    assert overlaps_any(decision.ranges, document.index(name), document.index(name) + len(name))


def test_english_jargon_is_not_another_language(lite):
    text = "Bilateral pulmonary infiltrates suggest idiopathic interstitial fibrosis."
    assert lite.decide([text], ["PERSON"])[0].skip
