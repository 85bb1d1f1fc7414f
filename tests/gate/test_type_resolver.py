"""No label is lost unless the user waived that very label or its type."""

from types import SimpleNamespace

import pytest
import spacy
from presidio_analyzer import AnalyzerEngine, predefined_recognizers
from presidio_analyzer.nlp_engine import NerModelConfiguration
from presidio_analyzer.predefined_recognizers import AzureHealthDeidRecognizer

from spacy_piigate import GateError
from spacy_piigate.gate.type_resolver import TypeResolver

from ..helpers.analyzers import analyze_batch, analyze_each, build_nlp_engine, wrap_analyzer
from ..helpers.pipelines import load_gated_pipeline
from ..helpers.recognizers import MockRemoteRecognizer
from ..helpers.support import get_entity_tuples, read_jsonl, write_jsonl
from ..helpers.texts import CLEAN, DATED, PATTERNS, PERSONAL

COMPANY = "The parts come from the Federal Aviation Administration."


@pytest.mark.parametrize(
    ("requested_types", "text"),
    [
        (["PERSON", "DATE_OF_BIRTH"], "She was born on 9 May 1954."),
        (["PII"], PERSONAL[3]),
        (None, COMPANY),
    ],
)
def test_spacy_guards_the_requested_types_and_by_default_all_identifying_ones(
    requested_types, text
):
    nlp = load_gated_pipeline(entities=requested_types)
    assert nlp(text).ents
    assert nlp(CLEAN[0])._.pii_skipped


def build_pipeline_with_labels(*labels, language="en"):
    nlp = spacy.blank(language)
    for label in labels:
        (nlp.get_pipe("ner") if nlp.pipe_names else nlp.add_pipe("ner")).add_label(label)
    nlp.initialize()
    return nlp


def test_an_unknown_label_fails_the_build_with_three_remedies():
    nlp = build_pipeline_with_labels("PATIENT_NAME", "MONEY")
    with pytest.raises(GateError, match=r"out PATIENT_NAME\. .*fit --teacher.*types=.*may_miss="):
        nlp.add_pipe("pii_gate", first=True)
    nlp.add_pipe("pii_gate", first=True, config={"types": {"PATIENT_NAME": "PERSON"}})
    assert [doc._.pii_skipped for doc in nlp.pipe([CLEAN[0], PERSONAL[3]])] == [True, False]
    nlp.remove_pipe("pii_gate")
    nlp.add_pipe("pii_gate", first=True, config={"may_miss": ["PATIENT_NAME"]})
    assert nlp(PERSONAL[3])._.pii_skipped


def test_a_ruler_that_relabels_adds_guarded_types(caplog):
    nlp = load_gated_pipeline(entities=["PERSON"])
    assert nlp(COMPANY)._.pii_skipped
    assert "does not guard DATE, FAC, GPE" in caplog.text
    ruler = nlp.add_pipe("entity_ruler", config={"overwrite_ents": True})
    ruler.add_patterns([{"label": "PERSON", "pattern": [{"ENT_TYPE": "ORG", "OP": "+"}]}])
    assert get_entity_tuples(nlp(COMPANY)) == [(20, 55, "PERSON")]
    ruler.add_patterns([{"label": "PERSON", "pattern": [{"ENT_TYPE": {"IN": ["CARDINAL"]}}]}])
    with pytest.raises(GateError, match="CARDINAL"):
        nlp(COMPANY)


def test_a_pipeline_in_another_language_skips_nothing_and_warns_once(caplog):
    nlp = build_pipeline_with_labels("PER", language="de")
    nlp.add_pipe("pii_gate", first=True)
    docs = [nlp("Else war da"), *nlp.pipe(CLEAN)]
    assert {doc._.pii_reason for doc in docs} == {"other_language"}
    assert all(doc.has_annotation("ENT_IOB", require_complete=True) for doc in docs)
    assert len(caplog.messages) == 1


def test_waiving_a_label_leaves_the_rest_of_its_type(lite):
    assert TypeResolver(lite, ["DOCTOR"]).get_guarded_types(["DOCTOR", "PATIENT"]) == {"PERSON"}
    assert TypeResolver(lite, ["DOCTOR"]).get_guarded_types(["PERSON"]) == {"PERSON"}
    assert TypeResolver(lite, ["DOCTOR"]).get_guarded_types(["DOCTOR"]) == set()
    assert TypeResolver(lite, ["PERSON"]).get_guarded_types(["DOCTOR", "PATIENT"]) == set()


def test_a_config_that_renames_a_label_guards_what_the_ner_found(stock):
    engine = build_nlp_engine(en=stock.nlp_engine.nlp["en"])
    engine.ner_model_configuration = NerModelConfiguration(
        model_to_presidio_entity_mapping={"ORG": "LOCATION"}, labels_to_ignore=[]
    )
    stock_analyzer = AnalyzerEngine(nlp_engine=engine)
    assert (
        analyze_each(wrap_analyzer(stock_analyzer), [COMPANY])
        == analyze_each(stock_analyzer, [COMPANY])
        != [[]]
    )
    engine.ner_model_configuration.model_to_presidio_entity_mapping["CARDINAL"] = "LOCATION"
    with pytest.raises(GateError, match="CARDINAL"):
        wrap_analyzer(stock_analyzer)


def test_azure_health_is_guarded_by_the_requests_types(fresh_stock):
    fresh_stock.registry.remove_recognizer("SpacyRecognizer")
    fresh_stock.registry.add_recognizer(
        AzureHealthDeidRecognizer(["PATIENT"], client=SimpleNamespace())
    )
    assert "DATE_TIME" in wrap_analyzer(fresh_stock).guarded_types("en", ["PATIENT", "DATE"])


def test_the_names_of_presidios_recognizers_and_services_are_known(lite):
    classes = [cls for cls in vars(predefined_recognizers).values() if isinstance(cls, type)]
    names = {cls().supported_entities[0] for cls in classes if hasattr(cls, "PATTERNS")}
    assert len(names) > 57
    resolver = TypeResolver(lite)
    lite.check_ready(
        resolver.get_guarded_types(
            [*names, "GENERIC_PII_ENTITY", "BIO_ID", "UKNATIONALHEALTHNUMBER"]
        )
    )
    azure_labels = ["PHONENUMBER", "CREDITCARDNUMBER", "USSOCIALSECURITYNUMBER"]
    assert resolver.get_guarded_types(azure_labels) == {"PHONE_NUMBER", "CREDIT_CARD", "US_SSN"}


def test_the_error_for_many_unknown_labels_is_short(lite):
    with pytest.raises(GateError, match="and 195 more") as error:
        lite.check_ready(f"LABEL_{n}" for n in range(200))
    assert len(str(error.value)) < 300


def test_a_mapped_label_is_guarded_as_its_type(fresh_stock):
    fresh_stock.registry.remove_recognizer("SpacyRecognizer")
    fresh_stock.registry.add_recognizer(service := MockRemoteRecognizer("GIVENNAME"))
    analyze_batch(
        wrap_analyzer(fresh_stock, types={"GIVENNAME": "PERSON"}), [CLEAN[0], PERSONAL[0]]
    )
    assert service.received_texts == PERSONAL[:1]


@pytest.mark.parametrize(
    ("options", "settings"),
    [
        ([], {}),
        (["--may-miss", "DATE_TIME"], {"may_miss": ["DATE_TIME"]}),
        (["--entities", "LOCATION"], {"entities": ["LOCATION"]}),
        (["--entities", "PII", "--unit", "document"], {"entities": ["PII"], "unit": "document"}),
    ],
)
def test_scan_agrees_with_the_analyzer(piigate, stock, tmp_path, options, settings):
    texts = [*CLEAN, *PERSONAL, *PATTERNS, DATED, COMPANY]
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in texts])
    for text, row in zip(texts, read_jsonl(piigate("scan", source, *options)[1]), strict=True):
        analyzer = wrap_analyzer(stock, **settings)
        analyzer.analyze(text, "en")
        assert (row["pii_skip"], [row["pii_reason"]]) == (
            analyzer.stats.skipped,
            list(analyzer.stats.reasons),
        )


@pytest.mark.parametrize(
    ("options", "remedy"),
    [(["--model", "en=lite"], "--language"), (["--language", "es"], "--teacher")],
)
def test_scan_does_not_guess_a_language(piigate, tmp_path, options, remedy):
    status, _, stderr = piigate(
        "scan", write_jsonl(tmp_path / "a.jsonl", [{"text": "Hola"}]), *options
    )
    assert (status, remedy in stderr) == (2, True)
