"""Pseudonyms, names that recur in a record, and operators that are functions."""

import json

import pyarrow
import pyarrow.parquet
import pytest
from presidio_analyzer import Pattern, PatternRecognizer
from presidio_anonymizer.entities import OperatorConfig

from presidio_ext import redact as redact_strings
from spacy_piigate import GateError

from ..helpers.support import read_jsonl
from ..helpers.texts import CLEAN

TEXT_WITH_NAME = "Ask Robert Chen about it."


@pytest.fixture
def mask(fresh_stock):
    """Mask with a pattern for names in braces, so that any other is masked only by recurrence."""
    fresh_stock.registry.remove_recognizer("SpacyRecognizer")
    pattern = Pattern("braces", r"(?<=\{)[^{}]+(?=\})", 0.9)
    fresh_stock.registry.add_recognizer(PatternRecognizer("PERSON", patterns=[pattern]))

    def run(text, operators="pseudonym", **choices):
        return redact_strings(
            [text], analyzer=fresh_stock, operators=operators, add_gate_entities=False, **choices
        )[0]

    return run


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            "Robert met {Ana Ruiz}, {Robert Chen}, ROBERT CHEN and chen",
            "<1> met {<2>}, {<1>}, <1> and <1>",
        ),
        ("{Ana Ruiz} {Ana Chen} Ana Ruiz, Ana, Chen", "{<1>} {<2>} <1>, <3>, <2>"),
        ("{Robert J. Chen} {Robert Chen} {Dr. Chen} Chen's", "{<1>} {<1>} {<1>} <1>'s"),
        ("{Will Page}: will you turn the page? Will page", "{<1>}: will you turn the page? <1>"),
        ("{Ana Ruiz} Anagram ana_ruiz, Ana%20Ruiz Ana\nRuiz", "{<1>} Anagram <1>, <1> <1>\n<1>"),
        (
            "a@example.org {Ana} b@example.org A@example.org",
            "<EMAIL_ADDRESS_1> {<1>} <EMAIL_ADDRESS_2> <EMAIL_ADDRESS_1>",
        ),
    ],
)
def test_pseudonyms(mask, text, expected):
    assert mask(text).replace("PERSON_", "") == expected


@pytest.mark.parametrize("operator", ["replace", "redact", "mask", "hash", str.upper])
def test_a_name_recurs_under_every_operator(mask, operator):
    first, second = mask("{Tunde Okafor}|Tunde Okafor", operator).split("|")
    assert first == f"{{{second}}}" and "Okafor" not in second


def test_recurrence_obeys_allow_and_keep(mask):
    assert (
        mask("{Ana Ford} drives a Ford Focus", "replace", allow=["Ford Focus"])
        == "{<PERSON>} drives a Ford Focus"
    )
    assert mask("{Ana Ford} Ford", "keep") == "{Ana Ford} Ford"


def test_an_operator_may_be_a_function(stock):
    calls = []

    def reverse_text(text):
        calls.append(text)
        return text[::-1]

    custom = OperatorConfig("custom", {"lambda": reverse_text})
    choices = [
        reverse_text,
        {"PERSON": reverse_text},
        {"DEFAULT": custom},
        {"PERSON": {"type": "custom", "lambda": reverse_text}},
    ]
    for operators in choices:
        assert redact_strings([TEXT_WITH_NAME], analyzer=stock, operators=operators) == [
            "Ask nehC treboR about it."
        ]
    assert calls == ["Robert Chen"] * 4
    with pytest.raises(GateError, match="must be a str"):
        redact_strings([TEXT_WITH_NAME], analyzer=stock, operators=len)


ROWS = [
    {"turns": ["I spoke with Maria Garcia.", TEXT_WITH_NAME], "note": "#chen#"},
    {"turns": [TEXT_WITH_NAME], "note": "#garcia#"},
]
EXPECTED_ROWS = [
    {"turns": ["I spoke with <PERSON_1>.", "Ask <PERSON_2> about it."], "note": "#<PERSON_2>#"},
    {"turns": ["Ask <PERSON_1> about it."], "note": "#garcia#"},
]
OPTIONS = ("--operator", "pseudonym", "--no-add-gate-entities", "--entities", "PERSON")


@pytest.mark.parametrize("jobs", [1, 2])
def test_each_row_is_a_record(redact, piigate, tmp_path, jobs):
    options = (*OPTIONS, "--jobs", jobs)
    lines = "".join(json.dumps(row) + "\n" for row in ROWS)
    assert read_jsonl(redact("a.jsonl", lines, *options)[0]) == EXPECTED_ROWS
    assert json.loads(redact("a.json", json.dumps(ROWS), *options)[0]) == EXPECTED_ROWS
    table = f"a,b\nI spoke with Maria Garcia.,{TEXT_WITH_NAME}\n,{TEXT_WITH_NAME}\n"
    assert redact("a.csv", table, *options)[0].splitlines()[1:] == [
        ",".join(EXPECTED_ROWS[0]["turns"]),
        f",{EXPECTED_ROWS[1]['turns'][0]}",
    ]
    table = pyarrow.Table.from_pylist(ROWS)
    pyarrow.parquet.write_table(
        table.set_column(1, "note", table["note"].dictionary_encode()), tmp_path / "a.parquet"
    )
    assert piigate("redact", tmp_path / "a.parquet", "-o", tmp_path / "b.parquet", *options)[0] == 0
    assert pyarrow.parquet.read_table(tmp_path / "b.parquet").to_pylist() == EXPECTED_ROWS


def test_a_long_record_is_masked_from_its_start(redact, monkeypatch):
    monkeypatch.setattr("spacy_piigate.data.formats.text.BLOCK_CHARS", 500)
    monkeypatch.setattr("spacy_piigate.data.formats.json_reader._BUFFER_CHARS", 100)
    monkeypatch.setattr("spacy_piigate.data.spool.MAX_MEMORY_CHARS", 1000)
    filler = f"{CLEAN[0]}\n" * 100
    text = f'#chen#\n{{"note": "#chen#"}}\n{filler}{TEXT_WITH_NAME}\n'
    assert redact("a.log", text, *OPTIONS)[0] == text.replace("chen", "<PERSON_1>").replace(
        "Robert Chen", "<PERSON_1>"
    )
    value = {"a@example.org": filler.splitlines(), "b@example.org": 1}
    masked = json.loads(redact("a.json", json.dumps(value, indent=1))[0])
    assert list(masked) == ["<EMAIL_ADDRESS>", "<EMAIL_ADDRESS> 2"]
