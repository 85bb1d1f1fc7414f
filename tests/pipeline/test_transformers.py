"""BERT and en_core_web_trf behind the gate."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import spacy
import torch
from presidio_analyzer import AnalyzerEngineProvider
from presidio_analyzer.predefined_recognizers import HuggingFaceNerRecognizer, MedicalNERRecognizer
from thinc.api import NumpyOps, set_current_ops

from presidio_ext.comparison import compare
from presidio_ext.results import is_accepted
from spacy_piigate import GateError
from spacy_piigate.data.reader import read_records
from spacy_piigate.ner import curated
from spacy_piigate.ner.hugging_face_calls import run_in_batches
from spacy_piigate.ranges import overlaps_any, sum_lengths

from ..helpers.analyzers import (
    analyze_batch,
    analyze_each,
    build_nlp_engine,
    get_component,
    wrap_analyzer,
)
from ..helpers.support import ROOT, get_entity_tuples, record_model_inputs, write_jsonl
from ..helpers.texts import CLEAN, FILLER, PERSONAL

BERT_CONFIG = ROOT / "configs/presidio_bert.yaml"
LONG_TEXT = f"{FILLER} {PERSONAL[0]} {FILLER} {PERSONAL[2]} {CLEAN[0]}"
NAMES = {"Marta Lindqvist", "Sheffield", "Sarah Whitcombe", "Denver"}
DENSE_TEXT = " ".join(PERSONAL * 2)


@pytest.fixture(scope="module")
def bert(offline_stock):
    return AnalyzerEngineProvider(BERT_CONFIG).create_engine()


@pytest.fixture
def token_counts(bert):
    """Record the token count of each forward pass of the engine's BERT."""
    sizes, model = [], get_component(bert, "presidio_hf_token_pipe").pipeline.model
    hook = model.register_forward_hook(lambda _, __, out: sizes.append(out.logits[..., 0].numel()))
    yield sizes
    hook.remove()


def get_entity_texts(text, results):
    return {text[result[0] : result[1]] for result in results}


def test_bert_reads_only_what_the_gate_does_not_accept(bert, token_counts):
    [expected], stock_token_count = analyze_each(bert, [LONG_TEXT]), sum(token_counts)
    for accept_threshold, max_ratio in ((None, 0.2), (1, 0.4)):
        token_counts.clear()
        analyzer = wrap_analyzer(bert, accept_threshold=accept_threshold)
        [results] = analyze_each(analyzer, [LONG_TEXT])
        assert (
            get_entity_texts(LONG_TEXT, results) == get_entity_texts(LONG_TEXT, expected) == NAMES
        )
        assert sum(token_counts) < max_ratio * stock_token_count
        assert (analyzer.stats.accepted_findings > 0) == (accept_threshold is None)
        assert analyze_batch(analyzer, [DENSE_TEXT, LONG_TEXT, PERSONAL[1]])[1] == results
    assert analyze_each(
        wrap_analyzer(bert, unit="document"), [LONG_TEXT, DENSE_TEXT]
    ) == analyze_each(bert, [LONG_TEXT, DENSE_TEXT])


def test_an_accepted_finding_is_marked_counted_and_cached(bert, token_counts, tmp_path):
    analyzer, text = wrap_analyzer(bert, cache_size=10), "Please ask Robert Chen about it."
    [entity] = analyzer.gate.decide([text], ["PERSON"])[0].entities
    for options in ({}, {}, {"return_decision_process": True}):
        [result] = analyzer.analyze(text, "en", **options)
        assert (result.start, result.end, result.entity_type, result.score) == entity[:4]
        assert result.recognition_metadata["pii_gate_accepted"]
    assert "pii_gate" in result.analysis_explanation.textual_explanation
    stats = analyzer.stats
    assert (token_counts, stats.accepted_findings, stats.cache_hits) == ([], 3, 1)
    assert stats.skipped_characters == stats.characters
    assert not is_accepted(wrap_analyzer(bert, accept_threshold=1).analyze(text, "en")[0])
    report = compare(analyzer, read_records([write_jsonl(tmp_path / "a.jsonl", [{"text": text}])]))
    assert (report["accepted_findings"], report["findings"][0]["accepted"]) == (1, 1)


def test_a_name_that_is_the_whole_text_is_accepted_unless_its_context_requires_the_ner(bert):
    analyzer = wrap_analyzer(bert)
    assert is_accepted(analyzer.analyze("Robert Chen", "en")[0])
    assert not is_accepted(analyzer.analyze("Robert Chen", "en", context=["name"])[0])


def test_a_flagged_word_counts_with_the_ners_own_probability(bert, monkeypatch):
    pipeline = get_component(bert, "presidio_hf_token_pipe").pipeline
    forward, label_ids = pipeline.model.forward, pipeline.model.config.label2id

    def forward_with_fixed_probabilities(**inputs):
        output = forward(**inputs)
        output.logits[:] = -100
        output.logits[..., label_ids["O"]], output.logits[..., label_ids["B-PER"]] = np.log(
            [0.6, 0.4]
        )
        return output

    monkeypatch.setattr(pipeline.model, "forward", forward_with_fixed_probabilities)
    text = f"{FILLER} Please ask Osric today. {FILLER}"
    [[result]] = analyze_each(wrap_analyzer(bert, accept_threshold=1), [text])
    assert (text[result[0] : result[1]], result[3]) == ("Osric", 0.4)


@pytest.mark.parametrize(
    ("name", "context"),
    [
        ("Joy", "I will send it tonight. Joy Is the draft ready for review?"),
        ("Dale", "Sent 09:14 AM Dale: FYI, the rest of the call went well."),
    ],
)
def test_a_name_that_the_gate_is_confident_of_needs_nothing_from_the_ner(bert, name, context):
    text = f"{FILLER * 2} {context} {FILLER * 2}"
    [results] = analyze_each(wrap_analyzer(bert), [text])
    assert name in get_entity_texts(text, results)


@pytest.mark.parametrize("street", ["Chrzanowska", "Waterhouse"])
def test_bert_keeps_a_street_that_the_gate_flags_with_a_low_score(bert, street):
    text = f"{FILLER} The bus drops you off at 9383 ul. {street} 61 St. {FILLER}"
    [results] = analyze_each(wrap_analyzer(bert), [text])
    assert any(street in actual for actual in get_entity_texts(text, results))


def test_a_batch_has_little_padding(bert, token_counts):
    pipeline = get_component(bert, "presidio_hf_token_pipe").pipeline
    # The two groups have equal word counts, but very different word piece counts.
    texts = [f"{word * 20}{number}" for word in ("house ", "xqzjv ") for number in range(3)]
    run_in_batches(pipeline, pipeline, texts)
    assert sum(token_counts) == sum(len(pipeline.tokenizer.encode(text)) for text in texts)


def test_pieces_of_one_token_do_not_drop_the_rest_of_the_name(bert):
    text = f"{FILLER} Again I apologize, but it 'll be better over there. R.E. Glenn"
    [results] = analyze_each(wrap_analyzer(bert), [text])
    assert all(
        overlaps_any([r[:2] for r in results], offset, offset + 1)
        for offset in (len(text) - 10, len(text) - 1)
    )


def test_ner_dtype_runs_a_copy_and_compare_reports_it_separately(bert, tmp_path):
    analyzer = wrap_analyzer(bert, ner_dtype="bfloat16", accept_threshold=1)
    model, dtype_counts = get_component(bert, "presidio_hf_token_pipe").pipeline.model, Counter()

    def count_forward_pass(module, inputs):
        if isinstance(module, type(model)):
            dtype_counts[module.dtype] += 1

    source = write_jsonl(tmp_path / "a.jsonl", [{"text": PERSONAL[2]}])
    with torch.nn.modules.module.register_module_forward_pre_hook(count_forward_pass):
        report = compare(analyzer, read_records([source]))
    # Both the ungated run and the gated run without `ner_dtype` are in float32.
    assert dtype_counts[torch.float32] == 2 * dtype_counts[torch.bfloat16] > 0
    seconds = report["seconds"]
    assert report["speed_up_without_ner_dtype"] == seconds["ungated"] / seconds["gate_alone"]
    assert report["lost_share"] == 0
    [actual_value], [stock_value] = (a.analyze(PERSONAL[3], "en") for a in (analyzer, bert))
    assert 0 < abs(actual_value.score - stock_value.score) < 0.02
    assert model.dtype == torch.float32
    with pytest.raises(GateError, match="bfloat16 or float16"):
        wrap_analyzer(bert, ner_dtype="half")


def test_ner_dtype_is_refused_where_it_would_do_nothing():
    with pytest.raises(GateError, match="has none"):
        nlp = spacy.load("en_core_web_sm")
        nlp.add_pipe("pii_gate", first=True, config={"ner_dtype": "bfloat16"})


@pytest.mark.parametrize("recognizer_class", [HuggingFaceNerRecognizer, MedicalNERRecognizer])
def test_a_hugging_face_recognizer_reads_windows(fresh_stock, recognizer_class):
    mapping = {"PER": "PERSON", "LOC": "LOCATION"}
    recognizer = recognizer_class(
        model_name="dslim/bert-base-NER", label_mapping=mapping, device="cpu"
    )
    fresh_stock.registry.remove_recognizer("SpacyRecognizer")
    fresh_stock.registry.add_recognizer(recognizer)
    analyzer = wrap_analyzer(fresh_stock)
    results = analyze_batch(analyzer, [LONG_TEXT, DENSE_TEXT])
    covered = {
        word for actual in get_entity_texts(LONG_TEXT, results[0]) for word in actual.split()
    }
    assert covered == set(" ".join(NAMES).split())
    assert analyzer.stats.skipped_characters > 0.6 * len(LONG_TEXT)
    assert analyzer.stats.accepted_findings > 2
    assert analyze_batch(
        wrap_analyzer(fresh_stock, unit="document"), [DENSE_TEXT]
    ) == analyze_batch(fresh_stock, [DENSE_TEXT])


def test_the_shipped_config_redacts_a_long_text(piigate, tmp_path):
    (tmp_path / "a.txt").write_text(LONG_TEXT)
    status, out, stderr = piigate("redact", tmp_path / "a.txt", "--config", BERT_CONFIG)
    assert (status, out.count("<PERSON>"), out.count("<LOCATION>")) == (0, 2, 2), stderr


def test_the_audit_counts_gains(bert):
    analyzer = wrap_analyzer(bert, audit_rate=1.0)
    analyzer.analyze(f"{CLEAN[0]} {CLEAN[1]} {PERSONAL[3]}", "en")
    assert (analyzer.stats.audited, analyzer.stats.audit_gained_findings) == (1, 0)
    # Stock Presidio drops a name that BERT reports in pieces of one token.
    analyzer.analyze(f"{FILLER} It was signed by J.R.R. Tolkien and R.E. Glenn.", "en")
    assert (analyzer.stats.audited, analyzer.stats.audit_lost_findings) == (2, 0)
    assert analyzer.stats.summarize()["audit_gained_findings"] > 0


@pytest.fixture(scope="module")
def trf():
    return spacy.load("en_core_web_trf")


def test_trf_reads_windows_unless_the_tagger_needs_it_all(trf):
    expected = trf(LONG_TEXT)
    trf.add_pipe("pii_gate", first=True)
    try:
        with record_model_inputs(trf.get_pipe("transformer")) as input_texts:
            doc = trf(LONG_TEXT, disable=["tagger", "parser", "attribute_ruler", "lemmatizer"])
            assert sum(map(len, input_texts)) < 0.4 * len(LONG_TEXT)
            input_texts.clear()
            assert get_entity_tuples(trf(LONG_TEXT)) == get_entity_tuples(expected)
            assert input_texts == [LONG_TEXT]
        other_components = ["tagger", "parser", "attribute_ruler", "lemmatizer"]
        accepted = trf("Please ask Robert Chen about it.", disable=other_components)
    finally:
        trf.remove_pipe("pii_gate")
    assert {entity.text for entity in doc.ents} == NAMES
    assert (doc[0].ent_iob_, doc.ents[1][0].nbor(-1).ent_iob_) == ("", "O")
    # It has one label for persons, which need no window, and several for locations.
    assert (accepted._.pii_accepted, accepted._.pii_ranges) == (((11, 22),), ())
    assert (get_entity_tuples(accepted), accepted._.pii_skipped) == ([(11, 22, "PERSON")], False)


def test_an_accepted_name_does_not_replace_the_entity_of_a_ruler(trf):
    ruler = trf.add_pipe("entity_ruler", before="ner")
    ruler.add_patterns([{"label": "CUSTOMER", "pattern": "Robert Chen"}])
    trf.add_pipe("pii_gate", first=True)
    try:
        doc = trf(PERSONAL[3], disable=["tagger", "parser", "attribute_ruler", "lemmatizer"])
    finally:
        trf.remove_pipe("pii_gate")
        trf.remove_pipe("entity_ruler")
    assert get_entity_tuples(doc) == [(4, 15, "CUSTOMER")]


def test_trf_in_presidio_keeps_its_parser(trf, offline_stock):
    from presidio_analyzer import AnalyzerEngine

    stock = AnalyzerEngine(nlp_engine=build_nlp_engine(en=trf))
    texts = [LONG_TEXT, "We bank with Acme Corp. Hazel Thompson has the login. Call 212-555-0147."]
    with record_model_inputs(trf.get_pipe("parser")) as input_texts:
        results = analyze_batch(wrap_analyzer(stock), texts)
    assert results == analyze_batch(stock, texts)
    assert 0 < sum(map(len, input_texts)) < 0.5 * len(LONG_TEXT)


@pytest.fixture
def piece_counts(trf):
    """Record the piece count of each forward pass of the transformer, including padding."""
    sizes, model = [], trf.get_pipe("transformer").model.get_ref("transformer").shims[0]._model
    hook = model.register_forward_pre_hook(lambda _, inputs: sizes.append(inputs[0].numel()))
    yield sizes
    hook.remove()


def test_the_transformer_copy_gives_stocks_vectors_with_less_padding(trf, piece_counts):
    texts, stock = [DENSE_TEXT, "", " \n", *PERSONAL], trf.get_pipe("transformer")
    expected = list(stock.pipe(map(trf.make_doc, texts)))
    padded_piece_count, docs = sum(piece_counts), list(map(trf.make_doc, texts))
    for doc, other in zip(curated.copy_for_docs(stock, docs).pipe(docs), expected, strict=True):
        actual_value, stock_value = (
            d._.trf_data.last_hidden_layer_state.data for d in (doc, other)
        )
        np.testing.assert_allclose(actual_value, stock_value, atol=1e-3)
    assert sum(piece_counts) - padded_piece_count < 0.6 * padded_piece_count


def test_another_thread_uses_the_ops_of_the_loaded_transformer(trf):
    """thinc's current ops are per thread, so on a GPU a server thread's differ from the model's."""

    class OtherDeviceOps(NumpyOps):
        def to_numpy(self, *_, **__):
            raise TypeError("The array is on another device.")

    def run_in_server_thread():
        set_current_ops(OtherDeviceOps())
        doc = trf.make_doc(PERSONAL[0])
        return curated.copy_for_docs(stock, [doc])(doc)

    stock = trf.get_pipe("transformer")
    with ThreadPoolExecutor(1) as pool:
        docs = pool.submit(run_in_server_thread).result(), stock(trf.make_doc(PERSONAL[0]))
    np.testing.assert_allclose(
        *(d._.trf_data.last_hidden_layer_state.data for d in docs), atol=1e-3
    )


def test_needed_tokens_get_stocks_vectors_from_a_few_spans(trf, piece_counts):
    text, stock = "\n\n".join([LONG_TEXT] * 3), trf.get_pipe("transformer")
    expected = stock(trf.make_doc(text))._.trf_data.last_hidden_layer_state
    full_piece_count = sum(piece_counts)
    rng, length = random.Random(0), len(expected.lengths)
    for token_index in 0, length - 1, *rng.sample(range(length), 3):
        piece_counts.clear()
        doc = trf.make_doc(text)
        doc.user_data[curated.NEEDED] = [(token_index, token_index + 1)]
        actual = curated.copy_for_docs(stock, [doc])(doc)._.trf_data.last_hidden_layer_state
        np.testing.assert_allclose(actual[token_index].data, expected[token_index].data, atol=1e-3)
        assert sum(piece_counts) <= 2 * 144 < 0.5 * full_piece_count


RECORD_PREFIX = f"{FILLER} We reviewed the scans for the patient with medical record number"


@pytest.mark.parametrize(
    "fragment",
    [f"{RECORD_PREFIX} 000771203.", f"{RECORD_PREFIX} 7291546.", "Rainwaters", "Re: Rainwaters"],
)
def test_trf_keeps_a_record_number_or_a_bare_surname(trf, fragment):
    text = f"{FILLER} {fragment} {FILLER * 3}"
    other_components = ["tagger", "parser", "attribute_ruler", "lemmatizer"]
    expected = trf(text, disable=other_components)
    trf.add_pipe("pii_gate", first=True)
    try:
        doc = trf(text, disable=other_components)
    finally:
        trf.remove_pipe("pii_gate")
    assert get_entity_tuples(doc) == get_entity_tuples(expected) != []
    assert sum_lengths(doc._.pii_ranges) < 0.3 * len(text)
