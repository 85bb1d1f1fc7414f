"""The anonymizer's routes, against presidio-anonymizer itself."""

import json
import random

import pytest
from presidio_anonymizer import (
    AnonymizerEngine,
    DeanonymizeEngine,
    OperatorConfig,
    RecognizerResult,
)

from presidio_ext import rest_anonymizer
from presidio_ext.server import create_app_for

from ..helpers.analyzers import wrap_analyzer
from ..helpers.texts import PERSONAL

KEY = "secret-secret-16"
FINDING = {"start": 0, "end": 6, "entity_type": "PERSON", "score": 0.8}
VALID_BODY = {"text": "secret text", "analyzer_results": [FINDING]}


@pytest.fixture(scope="module")
def client(stock):
    return create_app_for(wrap_analyzer(stock)).test_client()


def test_findings_survive_encryption_and_decryption(client):
    text = PERSONAL[2]
    findings = client.post("/analyze", json={"text": text, "language": "en"}).json
    body = {"text": text, "analyzer_results": findings}
    assert client.post("/anonymize", json=body).json["text"] == (
        "My name is <PERSON> and I live in <LOCATION>."
    )
    body["anonymizers"] = {"DEFAULT": {"type": "encrypt", "key": KEY}}
    encrypted = client.post("/anonymize", json=body).json
    body = {"text": encrypted["text"], "anonymizer_results": encrypted["items"]}
    body["deanonymizers"] = {"DEFAULT": {"type": "decrypt", "key": KEY}}
    assert ("Sarah" in encrypted["text"], client.post("/deanonymize", json=body).json["text"]) == (
        False,
        text,
    )
    body["deanonymizers"]["DEFAULT"]["key"] = KEY.upper()
    assert client.post("/deanonymize", json=body).status_code == 422
    assert client.get("/anonymizers").json == AnonymizerEngine().get_anonymizers()
    assert client.get("/deanonymizers").json == DeanonymizeEngine().get_deanonymizers()


@pytest.mark.parametrize("seed", range(20))
def test_responses_equal_stock_however_the_text_is_split(client, monkeypatch, seed):
    monkeypatch.setattr(rest_anonymizer, "_PART_FINDINGS", 1)
    rng = random.Random(seed)
    text = "".join(rng.choices("a   \n林", k=150))
    findings = [
        {
            "start": start,
            "end": start + rng.randint(1, 6),
            "entity_type": rng.choice("AB"),
            "score": rng.choice([0.4, 0.9]),
        }
        for start in rng.choices(range(144), k=30)
    ]
    mask = {"masking_char": "*", "chars_to_mask": 2, "from_end": True}
    body = {
        "text": text,
        "analyzer_results": findings,
        "anonymizers": {"B": {"type": "mask", **mask}},
    }
    results = list(map(RecognizerResult.from_json, findings))
    expected = AnonymizerEngine().anonymize(text, results, {"B": OperatorConfig("mask", mask)})
    assert client.post("/anonymize", json=body).json == json.loads(expected.to_json())


def build_operator_body(**operator):
    return VALID_BODY | {"anonymizers": {"DEFAULT": operator}}


@pytest.mark.parametrize(
    ("body", "status"),
    [
        (["secret"], 400),
        (VALID_BODY | {"text": ["secret"]}, 400),
        (VALID_BODY | {"anonymizers": {"secret": "secret"}}, 400),
        (build_operator_body(type="custom", secret=1), 400),
        (build_operator_body(type="surrogate_ahds", endpoint="secret"), 400),
        ({"text": "secret"}, 422),
        (VALID_BODY | {"analyzer_results": [FINDING | {"end": 99}]}, 422),
        (VALID_BODY | {"analyzer_results": [{"entity_type": "secret"}]}, 422),
        (build_operator_body(type="secret"), 422),
        (build_operator_body(type=["secret"]), 422),
        (build_operator_body(type="hash", hash_type="secret"), 422),
        (build_operator_body(type="encrypt", key="secret"), 422),
        (build_operator_body(type="replace", new_value="secret" * 200), 413),
        (VALID_BODY | {"text": "secret" * 200_000}, 413),
    ],
    ids=range(14),
)
def test_a_bad_request_gets_a_4xx_that_quotes_neither_text_nor_key(client, caplog, body, status):
    response = client.post("/anonymize", json=body)
    assert response.status_code == status
    assert "secret" not in response.json["error"] + caplog.text
