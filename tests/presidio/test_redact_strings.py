"""`redact`, the function for strings in Python."""

import json
import re

import numpy as np
import pandas
import pytest

from presidio_ext import GatedAnalyzerEngine, redact
from presidio_ext.redaction.strings import load_analyzer
from spacy_piigate import GateError

from ..helpers.support import read_jsonl, write_jsonl
from ..helpers.texts import CLEAN, PERSONAL

TEXT, MASKED = "Ask Robert Chen about it.", "Ask <PERSON> about it."


@pytest.fixture
def analyzer(stock):
    return GatedAnalyzerEngine.wrap(stock)


def test_missing_values_pass_through(analyzer):
    missing = [None, float("nan"), np.float32("nan"), pandas.NA, pandas.NaT]
    *kept, empty, masked = redact(iter([*missing, "", TEXT]), analyzer=analyzer)
    assert all(after is before for after, before in zip(kept, missing, strict=True))
    assert (empty, masked) == ("", MASKED)
    assert redact([], analyzer=analyzer) == []
    assert redact(np.array([TEXT, TEXT]), analyzer=analyzer) == [MASKED, MASKED]


@pytest.mark.parametrize(
    ("texts", "options", "message"),
    [
        (TEXT, {}, r"redact\(\[text\]\)"),
        (pandas.DataFrame({"note": [TEXT]}), {}, "strings themselves"),
        ([TEXT, TEXT.encode()], {}, "Item 1 is of type bytes"),
        ([TEXT], {"entities": ["PERSN"]}, "PERSON"),
        ([TEXT], {"entities": "PERSON"}, "list"),
        ([TEXT], {"operators": "hush"}, "hash"),
        ([TEXT], {"score_threshold": 40}, "score threshold"),
        ([TEXT], {"language": "xx"}, "xx"),
    ],
)
def test_an_error_names_its_remedy_and_no_text(analyzer, texts, options, message):
    with pytest.raises(GateError, match=message) as error:
        redact(texts, analyzer=analyzer, **options)
    assert "Robert" not in str(error.value)


def test_the_options_apply(analyzer):
    def redact_text(**options):
        return redact([TEXT], analyzer=analyzer, **options)[0]

    assert redact_text(allow=["Robert Chen"]) == TEXT
    assert redact_text(entities=["LOCATION"]) == TEXT
    assert redact_text(score_threshold=0.9, add_gate_entities=False) == TEXT
    hashed = redact_text(operators="hash")
    assert re.fullmatch(r"Ask [0-9a-f]{64} about it\.", hashed)
    assert redact_text(operators={"PERSON": "hash"}) == hashed
    assert redact_text(operators="hash", hash_key="a key of sixteen bytes") != hashed


def test_the_command_gives_the_same_output(piigate, small_config, tmp_path):
    texts = [*CLEAN, *PERSONAL, 'INFO request {"name":"Robert Chen","ok":true}', None]
    write_jsonl(tmp_path / "in.jsonl", [{"note": text} for text in texts])
    _, stdout, _ = piigate("redact", tmp_path / "in.jsonl", "--config", small_config)
    masked = redact(pandas.Series(texts, name="note", dtype=object), config=small_config)
    assert masked == [row["note"] for row in read_jsonl(stdout)]
    assert json.loads(masked[-2].removeprefix("INFO request ")) == {"name": "<PERSON>", "ok": True}


def test_a_config_is_loaded_once(small_config):
    assert load_analyzer(small_config) is load_analyzer(str(small_config))
