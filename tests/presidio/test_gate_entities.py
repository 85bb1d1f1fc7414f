"""`add_gate_entities`: off in the analyzer, on in `redact`, and subject to every filter."""

import pytest
from presidio_analyzer import BatchAnalyzerEngine

from presidio_ext import GatedAnalyzerEngine, redact
from presidio_ext.provider import build_analyzer
from spacy_piigate import GateError

from ..helpers.support import ROOT, to_tuples
from ..helpers.texts import CLEAN, PERSONAL

TEXT = "The medical record number is MRX-QT-48K21, and the password is hT7!kq92x."
MASKED = "The medical record number is <ID>, and the password is <ID>."


def get_identifiers(results):
    return sorted(TEXT[r.start : r.end] for r in results if r.entity_type == "ID")


@pytest.mark.parametrize(
    "settings",
    [{}, {"cache_size": 10}, {"unit": "document"}, {"entities": ["ID"]}, {"audit_rate": 1}],
)
def test_the_analyzer_reports_them_only_if_enabled(stock, settings):
    assert not get_identifiers(GatedAnalyzerEngine.wrap(stock).analyze(TEXT, "en"))
    analyzer = GatedAnalyzerEngine.wrap(stock, add_gate_entities=True, **settings)
    batch_results = BatchAnalyzerEngine(analyzer).analyze_iterator([CLEAN[0], TEXT], "en")
    for results in (analyzer.analyze(TEXT, "en"), batch_results[1]):
        assert get_identifiers(results) == ["MRX-QT-48K21", "hT7!kq92x"]
    assert "ID" in analyzer.get_supported_entities("en")
    assert "ID" not in analyzer.ungated().get_supported_entities("en")


def test_gate_entities_remove_no_other_finding(stock):
    default_analyzer, adding_analyzer = (
        GatedAnalyzerEngine.wrap(stock, add_gate_entities=is_enabled)
        for is_enabled in (False, True)
    )
    for text in PERSONAL:
        results = to_tuples(adding_analyzer.analyze(text, "en"))
        for start, end, entity_type, score in to_tuples(default_analyzer.analyze(text, "en")):
            assert any(
                a <= start and b >= end and t == entity_type and s >= score
                for a, b, t, s in results
            )


@pytest.mark.parametrize("mode", ["stock", "gated", "is_enabled"])
def test_redact_adds_them_and_applies_its_options(stock, mode):
    settings = {"add_gate_entities": True} if mode == "on" else {}
    analyzer = stock if mode == "stock" else GatedAnalyzerEngine.wrap(stock, **settings)

    def redact_text(**options):
        return redact([TEXT], analyzer=analyzer, **options)[0]

    assert redact_text() == redact_text(entities=["ID"]) == MASKED
    assert "<ID>" not in redact_text(add_gate_entities=False) + redact_text(
        entities=["PERSON"]
    ) + redact_text(score_threshold=1)
    assert redact_text(allow=["hT7!kq92x"]) == TEXT.replace("MRX-QT-48K21", "<ID>")
    assert redact_text(operators={"ID": "redact"}) == MASKED.replace("<ID>", "")


def test_disabling_gate_entities_keeps_the_ners_findings(stock):
    analyzer = GatedAnalyzerEngine.wrap(stock, add_gate_entities=True)
    assert redact(["Ask Robert Chen."], analyzer=analyzer, add_gate_entities=False) == [
        "Ask <PERSON>."
    ]


def test_a_pattern_keeps_its_type_and_operator(stock):
    text = "My account number is 536904399."
    assert "<ID>" not in redact([text], analyzer=stock)[0]


def test_yaml_and_options_set_add_gate_entities(piigate, small_config, tmp_path):
    config = tmp_path / "off.yaml"
    config.write_text(small_config.read_text() + "    add_gate_entities: false\n")
    (tmp_path / "a.txt").write_text(TEXT)
    assert "<ID>" not in redact([TEXT], config=config)[0]
    assert "<ID>" not in piigate("redact", tmp_path / "a.txt", "--config", config)[1]
    assert (
        piigate("redact", tmp_path / "a.txt", "--config", config, "--add-gate-entities")[1]
        == MASKED
    )
    with pytest.raises(GateError, match="add_gate_entities must be true or false"):
        build_analyzer(small_config, add_gate_entities="yes")


def test_a_bare_name_is_read_with_its_column(stock):
    names = ["Gorey", "Amaya", "Heffron", "lois", "Fagan"]
    assert (
        redact(
            names, analyzer=GatedAnalyzerEngine.wrap(stock), column="last_name", entities=["PERSON"]
        )
        == ["<PERSON>"] * 5
    )


def test_the_gateway_config_finds_names_in_json(tmp_path):
    from presidio_ext.server import create_app

    config = tmp_path / "gateway.yaml"
    config.write_text(
        (ROOT / "configs/presidio_gateway.yaml").read_text().replace("web_lg", "web_sm")
    )
    text = '{"name":"Robert Chen","site":"example.org","ok":true}'
    client = create_app(str(config)).test_client()
    results = client.post("/analyze", json={"text": text, "language": "en"}).json
    assert {text[r["start"] : r["end"]] for r in results} == {"Robert Chen", "example.org"}
