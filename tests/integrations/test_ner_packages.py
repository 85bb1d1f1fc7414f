"""GLiNER's real classes on tiny random models, and the spaCy components of other NER packages."""

from itertools import chain

import pytest
import spacy
from presidio_analyzer.predefined_recognizers import GLiNERRecognizer

from ..helpers.analyzers import analyze_batch, analyze_each, wrap_analyzer
from ..helpers.support import get_entity_tuples
from ..helpers.texts import CLEAN, FILLER, PERSONAL

LONG_TEXT = f"{FILLER} {FILLER} {PERSONAL[2]} {FILLER} {FILLER}"


def save_tiny_gliner(directory, **config):
    gliner = pytest.importorskip("gliner")
    import torch
    import transformers

    torch.manual_seed(0)
    tokenizer = transformers.AutoTokenizer.from_pretrained("dslim/bert-base-NER")
    sizes = {"hidden_size": 16, "num_hidden_layers": 1, "num_attention_heads": 2}
    encoder = transformers.BertConfig(vocab_size=len(tokenizer), intermediate_size=16, **sizes)
    for part in (tokenizer, transformers.BertModel(encoder)):
        part.save_pretrained(directory / "encoder")
    settings = {
        "model_name": str(directory / "encoder"),
        "hidden_size": 16,
        "max_width": 3,
        **config,
    }
    gliner.GLiNER.from_config(gliner.GLiNERConfig(**settings)).save_pretrained(directory / "gliner")
    return str(directory / "gliner")


def install_gliner(analyzer, model):
    recognizer = GLiNERRecognizer(
        entity_mapping={"person": "PERSON"}, model_name=model, map_location="cpu", threshold=0.01
    )
    analyzer.registry.recognizers = [recognizer]
    calls, inference = [], recognizer.gliner.inference

    def record_inference(texts, *arguments, **options):
        calls.append(texts)
        return inference(texts, *arguments, **options)

    recognizer.gliner.inference = record_inference
    return recognizer, calls


def test_gliner_sees_stocks_chunks_but_only_those_with_a_flag(fresh_stock, tmp_path):
    _, calls = install_gliner(fresh_stock, save_tiny_gliner(tmp_path))
    [expected], stock_chunks = analyze_each(fresh_stock, [LONG_TEXT]), set(chain(*calls))
    calls.clear()
    analyzer = wrap_analyzer(fresh_stock)
    [results] = analyze_each(analyzer, [LONG_TEXT])
    assert set(chain(*calls)) == {
        chunk for chunk in stock_chunks if "Sarah" in chunk or "Denver" in chunk
    }
    start = LONG_TEXT.index(PERSONAL[2])
    actual_nearby, expected_nearby = (
        [r for r in rs if start <= r[0] < start + 40] for rs in (results, expected)
    )
    assert actual_nearby == expected_nearby != []
    assert analyzer.stats.skipped_characters > len(LONG_TEXT) / 2
    assert analyze_each(wrap_analyzer(fresh_stock, unit="document"), [LONG_TEXT]) == [expected]


def test_gliner_guards_every_type_that_it_would_be_prompted_with(fresh_stock, tmp_path):
    default_recognizers = fresh_stock.registry.recognizers
    _, calls = install_gliner(fresh_stock, save_tiny_gliner(tmp_path))
    fresh_stock.registry.recognizers += default_recognizers
    analyzer = wrap_analyzer(fresh_stock)
    assert "EMAIL_ADDRESS" in analyzer.guarded_types()
    analyze_each(analyzer, [CLEAN[0], PERSONAL[0]])
    assert calls == [PERSONAL[:1]]


def test_gliner_gets_a_batch_sorted_by_length(fresh_stock, tmp_path):
    _, calls = install_gliner(fresh_stock, save_tiny_gliner(tmp_path))
    results = analyze_batch(wrap_analyzer(fresh_stock), [CLEAN[0], *PERSONAL])
    [call] = calls
    assert (sorted(call), call[0]) == (sorted(PERSONAL), PERSONAL[3])
    assert results == [[], *analyze_batch(fresh_stock, PERSONAL)]
    assert all(results[1:])


def test_a_relation_model_serves_batches_of_any_size(fresh_stock, tmp_path):
    recognizer, _ = install_gliner(fresh_stock, save_tiny_gliner(tmp_path, relations_layer="dot"))
    assert isinstance(recognizer.gliner.inference(PERSONAL[:1], ["person"]), tuple)
    expected = analyze_each(wrap_analyzer(fresh_stock), PERSONAL)
    assert all(expected)
    for size in (2, 3):
        assert analyze_batch(wrap_analyzer(fresh_stock), PERSONAL[:size]) == expected[:size]


def assert_groups_exist_and_are_audited(nlp):
    stats = nlp.add_pipe("pii_gate", first=True, config={"threshold": 1.0}).stats
    doc = nlp("Ask Robert Chen")
    assert (doc._.pii_skipped, list(doc.spans["sc"])) == (True, [])
    stats.audit_rate = 1.0
    assert nlp("Ask Robert Chen").spans["sc"]
    assert (stats.miss_rate, stats.missed_types) == (1.0, {"PERSON": 1})
    return stats


def test_gliner_spacy_with_span_groups(tmp_path):
    pytest.importorskip("gliner_spacy.pipeline")
    config = {"gliner_model": save_tiny_gliner(tmp_path), "labels": ["person"], "threshold": 0.01}
    nlp = spacy.blank("en")
    component = nlp.add_pipe("gliner_spacy", config={**config, "style": "span"})
    # It loads a model without its tokenizer, which the tiny one needs.
    component.model = type(component.model).from_pretrained(config["gliner_model"])
    assert_groups_exist_and_are_audited(nlp)


def test_spacy_llm_with_span_groups(recwarn):
    registry = pytest.importorskip("spacy_llm.registry").registry

    def answer_prompts(prompts):
        return [["PERSON: Robert Chen" for _ in shards] for shards in prompts]

    registry.llm_models.register("test.Canned.v1", func=lambda: answer_prompts)
    task = {"@llm_tasks": "spacy.SpanCat.v2", "labels": ["PERSON"]}
    config = {"task": task, "model": {"@llm_models": "test.Canned.v1"}, "validate_types": False}
    nlp = spacy.blank("en")
    nlp.add_pipe("llm", config=config)
    stats = assert_groups_exist_and_are_audited(nlp)
    assert (stats.remote_calls, stats.ungated_remote_calls) == (1, 2)
    assert not any("Chen" in str(warning.message) for warning in recwarn)


def test_spacy_huggingface_pipelines_reads_windows():
    pytest.importorskip("spacy_huggingface_pipelines")
    nlp = spacy.blank("en")
    nlp.add_pipe("hf_token_pipe", config={"model": "dslim/bert-base-NER"})
    expected = [get_entity_tuples(nlp(text)) for text in (LONG_TEXT, PERSONAL[0], CLEAN[0])]
    nlp.add_pipe("pii_gate", first=True)
    docs = list(nlp.pipe([LONG_TEXT, PERSONAL[0], CLEAN[0]]))
    assert list(map(get_entity_tuples, docs)) == expected
    assert sum(end - start for start, end in docs[0]._.pii_ranges) < 200
    assert (bool(docs[0]._.pii_accepted), docs[0][0].ent_iob_) == (True, "")
