"""No failure of a Hugging Face NER, and no naming of its labels, loses findings silently."""

import logging

import pytest
import spacy
from presidio_analyzer import AnalyzerEngine, AnalyzerEngineProvider
from presidio_analyzer.predefined_recognizers import HuggingFaceNerRecognizer

from presidio_ext.server import create_app_for
from spacy_piigate import GateError

from ..helpers.analyzers import analyze_batch, analyze_each, get_component, wrap_analyzer
from ..helpers.support import ROOT
from ..helpers.texts import CLEAN, FILLER, PERSONAL

BERT = "dslim/bert-base-NER"
TEXT = f"{FILLER} {PERSONAL[3]} {FILLER}"


class SubclassedRecognizer(HuggingFaceNerRecognizer):
    def analyze(self, text, entities, nlp_artifacts=None):
        return super().analyze(text, entities, nlp_artifacts)


@pytest.fixture(scope="module")
def engine(offline_stock):
    return AnalyzerEngineProvider(ROOT / "configs/presidio_bert.yaml").create_engine()


def build_analyzer(stock, recognizer_class=HuggingFaceNerRecognizer, **options):
    analyzer = AnalyzerEngine(nlp_engine=stock.nlp_engine)
    analyzer.registry.recognizers = [recognizer_class(model_name=BERT, device="cpu", **options)]
    return analyzer, analyzer.registry.recognizers[0].ner_pipeline


@pytest.fixture(params=["engine", HuggingFaceNerRecognizer, SubclassedRecognizer])
def analyzer_and_pipeline(request, engine, stock):
    if request.param == "engine":
        return engine, get_component(engine, "presidio_hf_token_pipe").pipeline
    return build_analyzer(stock, request.param)


def raise_with_text(*_, **__):
    raise RuntimeError(TEXT)


@pytest.mark.parametrize(
    "settings", [{"accept_threshold": 1}, {"unit": "document"}, {"audit_rate": 1.0}], ids=str
)
def test_a_failing_ner_is_an_error_that_is_counted_and_fails_health(
    analyzer_and_pipeline, settings, monkeypatch, caplog
):
    stock, pipeline = analyzer_and_pipeline
    analyzer = wrap_analyzer(stock, **settings)
    client, body = create_app_for(analyzer).test_client(), {"text": TEXT, "language": "en"}
    with monkeypatch.context() as patch, caplog.at_level(logging.INFO):
        patch.setattr(pipeline.model, "forward", raise_with_text)
        with pytest.raises(GateError, match="The NER raised RuntimeError") as error:
            analyzer.analyze(TEXT, "en")
        assert client.post("/analyze", json=body).status_code == 502
    assert "Chen" not in caplog.text + str(error.value)
    assert (client.get("/health").status_code, analyzer.stats.ner_errors) == (503, 2)
    assert client.post("/analyze", json=body).json
    assert client.get("/health").status_code == 200


@pytest.mark.parametrize("settings", [{"unit": "document"}, {"audit_rate": 1.0}], ids=str)
def test_blank_text_is_not_a_failure(analyzer_and_pipeline, settings, lite):
    stock, texts = analyzer_and_pipeline[0], ["", " ", "\n\n", "\x00", "a" + " " * 900 + "b"]
    analyzer = wrap_analyzer(stock, gate=lite.with_threshold(0.0), **settings)
    assert (
        analyze_batch(analyzer, texts)
        == analyze_each(analyzer, texts)
        == analyze_each(stock, texts)
    )


def test_a_lone_surrogate_is_the_clients_error_and_leaves_the_server_healthy(stock):
    client = create_app_for(wrap_analyzer(build_analyzer(stock)[0])).test_client()
    body = {"text": "Ask Rob\ud800ert.", "language": "en"}
    assert client.post("/analyze", json=body).status_code == 400
    batch = body | {"text": [PERSONAL[3], body["text"]]}
    assert client.post("/analyze", json=batch).status_code == 400
    assert client.get("/health").status_code == 200


def test_redact_writes_nothing_if_the_ner_fails(engine, piigate, tmp_path, monkeypatch):
    analyzer = wrap_analyzer(engine, unit="document")
    monkeypatch.setattr("presidio_ext.provider.build_analyzer", lambda *_, **__: analyzer)
    monkeypatch.setattr(
        get_component(engine, "presidio_hf_token_pipe").pipeline.model, "forward", raise_with_text
    )
    (tmp_path / "in.txt").write_text(TEXT)
    status, _, errors = piigate("redact", tmp_path / "in.txt", "-o", tmp_path / "out.txt")
    assert (status, "The NER raised" in errors, (tmp_path / "out.txt").exists()) == (2, True, False)


def test_a_failing_ner_is_an_error_in_spacy(engine, monkeypatch):
    nlp = spacy.blank("en")
    component = nlp.add_pipe("presidio_hf_token_pipe", config={"model": BERT})
    stats = nlp.add_pipe("pii_gate", first=True, config={"unit": "document"}).stats
    monkeypatch.setattr(component.pipeline.model, "forward", raise_with_text)
    with pytest.raises(GateError, match="The NER raised"):
        nlp(TEXT)
    assert stats.ner_errors == 1


def test_a_pipeline_without_the_private_settings_is_refused(engine, monkeypatch):
    pipeline = get_component(engine, "presidio_hf_token_pipe").pipeline
    monkeypatch.delattr(pipeline, "_postprocess_params")
    with pytest.raises(GateError, match="Install transformers 5"):
        wrap_analyzer(engine)


def test_a_batch_that_fails_is_retried_text_by_text(engine, monkeypatch):
    model, failures = get_component(engine, "presidio_hf_token_pipe").pipeline.model, []
    texts, forward = [f"{PERSONAL[3]} {number}" for number in range(3)], model.forward

    def run_one_row_at_most(input_ids, **inputs):
        if len(input_ids) > 1:
            failures.append(len(input_ids))
            raise MemoryError
        return forward(input_ids, **inputs)

    monkeypatch.setattr(model, "forward", run_one_row_at_most)
    assert analyze_batch(wrap_analyzer(engine, unit="document"), texts) == analyze_each(
        engine, texts
    )
    assert failures == [3]


def rename_tags(pipeline, monkeypatch, begin_tag, inside_tag):
    new_tags = {"B-PER": begin_tag, "I-PER": inside_tag}
    id2label = {
        index: new_tags.get(tag, "O") for index, tag in pipeline.model.config.id2label.items()
    }
    monkeypatch.setattr(pipeline.model.config, "id2label", id2label)


TAGS = [
    ("NAME-PATIENT", "NAME-PATIENT", "PATIENT"),
    ("b-PER", "i-PER", "PER"),
    ("person-actor", "person-actor", "actor"),
    ("S-PER", "E-PER", "PER"),
]


@pytest.mark.parametrize(("begin_tag", "inside_tag", "label"), TAGS)
def test_the_engine_reads_tags_as_transformers_does(
    engine, monkeypatch, begin_tag, inside_tag, label
):
    rename_tags(
        get_component(engine, "presidio_hf_token_pipe").pipeline, monkeypatch, begin_tag, inside_tag
    )
    settings = engine.nlp_engine.ner_model_configuration
    monkeypatch.setattr(settings, "model_to_presidio_entity_mapping", {label: "PERSON"})
    [expected], analyzer = analyze_each(engine, [TEXT]), wrap_analyzer(engine)
    [results, _] = analyze_each(analyzer, [TEXT, CLEAN[0]])
    assert (results[0][0], results[-1][1]) == (expected[0][0], expected[-1][1])
    assert (analyzer.guarded_types(), analyzer.stats.skipped) == ({"PERSON"}, 1)


@pytest.mark.parametrize(
    ("begin_tag", "inside_tag", "label", "strategy"),
    [*((*tags, "simple") for tags in TAGS), ("B-PER", "I-PER", "PER", "none")],
)
def test_the_recognizer_reads_tags_as_transformers_does(
    stock, monkeypatch, begin_tag, inside_tag, label, strategy
):
    options = {"label_mapping": {label: "PERSON"}, "aggregation_strategy": strategy}
    ungated, pipeline = build_analyzer(stock, **options)
    rename_tags(pipeline, monkeypatch, begin_tag, inside_tag)
    [expected], [results] = (
        analyze_each(analyzer, [TEXT]) for analyzer in (ungated, wrap_analyzer(ungated))
    )
    assert (results[0][0], results[-1][1]) == (expected[0][0], expected[-1][1])
    assert {result[2] for result in results} == {"PERSON"}


def test_a_ner_of_which_no_label_is_guarded_is_not_skipped(engine, monkeypatch, caplog):
    rename_tags(
        get_component(engine, "presidio_hf_token_pipe").pipeline, monkeypatch, "B-MONEY", "I-MONEY"
    )
    analyzer = wrap_analyzer(engine)
    analyzer.analyze(CLEAN[0], "en")
    assert analyzer.stats.reasons == {"unknown_type": 1}
    nlp = spacy.blank("en")
    rename_tags(
        nlp.add_pipe("presidio_hf_token_pipe", config={"model": BERT}).pipeline,
        *(monkeypatch, "B-MONEY", "I-MONEY"),
    )
    nlp.add_pipe("pii_gate", first=True)
    assert nlp(CLEAN[0])._.pii_reason == "unknown_type"
    assert caplog.text.count("No label of the NER maps to a guarded type") == 2


def test_waiving_every_label_is_logged(engine, caplog):
    wrap_analyzer(engine, may_miss=["PERSON", "LOCATION"])
    assert "waives every label" in caplog.text
