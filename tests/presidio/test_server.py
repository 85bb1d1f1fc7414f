import pytest

from ..helpers.server import run_server
from ..helpers.texts import CLEAN, PERSONAL

VALID_BODY = {"text": "secret", "language": "en"}
AD_HOC = {"supported_entity": "WORD", "deny_list": ["secret"]}


@pytest.fixture(scope="module")
def send_request(small_config):
    with run_server(["piigate_cli", "serve"], small_config) as send_request:
        yield send_request


def test_the_server_implements_presidios_protocol(send_request, stock):
    person = {
        "analysis_explanation": None,
        "end": 15,
        "entity_type": "PERSON",
        "score": 0.85,
        "start": 4,
    }
    assert send_request("/analyze", {"text": PERSONAL[3], "language": "en"}) == (200, [person])
    assert send_request("/analyze", {"text": [CLEAN[0], PERSONAL[3]], "language": "en"}) == (
        200,
        [[], [person]],
    )
    assert send_request("/health") == (200, "Presidio Analyzer service is up")
    assert sorted(send_request("/supportedentities?language=en")[1]) == sorted(
        stock.get_supported_entities()
    )
    assert "SpacyRecognizer" in send_request("/recognizers?language=en")[1]
    metrics = send_request("/metrics")[1]
    assert "piigate_texts_total 3.0" in metrics
    assert 'piigate_reasons_total{reason="below_threshold"} 1.0' in metrics


def test_request_options_reach_the_analyzer(send_request):
    ad_hoc = [{"name": "ui", "supported_entity": "UI", "deny_list": ["dashboard"]}]
    body = {
        "text": CLEAN[1],
        "language": "en",
        "ad_hoc_recognizers": ad_hoc,
        "return_decision_process": True,
    }
    [result] = send_request("/analyze", body)[1]
    assert result["analysis_explanation"]["recognizer"] == "ui"


@pytest.mark.parametrize("context", ["phone", ["phone"]])
def test_context_is_a_word_or_a_list(send_request, context):
    body = {"text": "212-555-0147", "language": "en", "entities": ["PHONE_NUMBER"]}
    assert [
        send_request("/analyze", body | extra)[1][0]["score"]
        for extra in ({}, {"context": context})
    ] == [0.4, 0.75]


def test_a_pattern_that_times_out_is_an_error(send_request):
    slow_recognizer = {
        "supported_entity": "X",
        "patterns": [{"name": "x", "regex": "(a|aa)+$", "score": 1}],
    }
    body = {"text": "a" * 60 + "!", "language": "en", "ad_hoc_recognizers": [slow_recognizer]}
    status, response = send_request("/analyze", body)
    assert (status, "timed out" in response["error"]) == (422, True)


def test_health_and_metrics_show_a_failing_scorer(stock, monkeypatch):
    from presidio_ext import GatedAnalyzerEngine
    from presidio_ext.server import create_app_for

    client = create_app_for(GatedAnalyzerEngine.wrap(stock)).test_client()
    with monkeypatch.context() as patch:
        patch.setattr(
            "spacy_piigate.scorers.lite.scorer.LiteScorer.iter_blocks", lambda *_, **__: 1 / 0
        )
        results = client.post("/analyze", json={"text": [PERSONAL[3]] * 50, "language": "en"}).json
    assert all(results)
    assert client.get("/health").status_code == 503
    metrics = client.get("/metrics").text
    assert "piigate_scorer_errors_total 50.0" in metrics
    assert "piigate_scorer_failing 1.0" in metrics
    client.post("/analyze", json={"text": CLEAN[0], "language": "en"})
    assert client.get("/health").status_code == 200


@pytest.mark.parametrize("name", ["BATCH_SIZE", "LOG_LEVEL"])
def test_a_bad_variable_fails_at_startup(piigate, monkeypatch, name):
    monkeypatch.setenv(name, "many")
    status, _, errors = piigate("serve", "--port", 0)
    assert (status, name in errors) == (2, True)


@pytest.mark.parametrize("count", [0, 257])
def test_a_bad_thread_count_fails_at_startup(piigate, count):
    status, _, errors = piigate("serve", "--port", 0, "--threads", count)
    assert (status, "from 1 to 256" in errors) == (2, True)


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (b"{secret", 400),
        (b"[" * 100_000, 400),
        ({"text": "secret"}, 400),
        ({"language": "en"}, 400),
        ({"text": {"a": "secret"}, "language": "en"}, 400),
        ({"text": "secret", "language": "xx"}, 400),
        ({"text": "secret\ud800", "language": "en"}, 400),
        ({"text": "secret", "language": "en", "entities": "PERSON"}, 400),
        ({"text": "secret", "language": "en", "entities": ["NOTHING"]}, 400),
        ({"text": "secret", "language": "en", "ad_hoc_recognizers": [{}]}, 400),
        (
            {"text": "secret", "language": "en", "allow_list": ["("], "allow_list_match": "regex"},
            400,
        ),
        (VALID_BODY | {"score_threshold": float("nan")}, 400),
        (VALID_BODY | {"regex_flags": -1}, 400),
        (VALID_BODY | {"regex_flags": 2**70}, 400),
        (VALID_BODY | {"allow_list_match": "secret"}, 400),
        (VALID_BODY | {"ad_hoc_recognizers": [AD_HOC | {"context": 5}]}, 400),
        (VALID_BODY | {"ad_hoc_recognizers": [AD_HOC | {"deny_list_score": float("nan")}]}, 400),
        (VALID_BODY | {"ad_hoc_recognizers": [AD_HOC | {"global_regex_flags": 4 | 32}]}, 400),
        (VALID_BODY | {"ad_hoc_recognizers": [AD_HOC | {"secret": 1}]}, 400),
        ({"text": "secret" * 200_000, "language": "en"}, 413),
        (b" " * 17_000_000, 413),
    ],
    ids=range(21),
)
def test_a_bad_request_gets_a_4xx_without_its_text(send_request, body, status):
    actual_status, response = send_request("/analyze", body)
    assert actual_status == status
    assert "secret" not in response["error"]


def test_gunicorn_runs_the_factory(small_config):
    with run_server(
        ["gunicorn", "-b", "127.0.0.1:0", "-t", "120", "presidio_ext.server:create_app()"],
        small_config,
    ) as send_request:
        assert (
            send_request("/analyze", {"text": PERSONAL[3], "language": "en"})[1][0]["entity_type"]
            == "PERSON"
        )
