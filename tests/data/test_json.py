"""Rows and parts come from one reader, which must match `json.loads` at any buffer size."""

import json
import random
import tracemalloc

import pytest

from spacy_piigate import GateError
from spacy_piigate.data.cells import Columns
from spacy_piigate.data.formats import json as json_format
from spacy_piigate.data.formats import json_reader
from spacy_piigate.data.source import Source

from ..helpers.random_json import generate_json


@pytest.fixture(params=[1, 20, 50_000], ids="buffer_chars_{}".format)
def save_source(request, monkeypatch, tmp_path):
    monkeypatch.setattr(json_reader, "_BUFFER_CHARS", request.param)

    def save(text, name="a.json"):
        (tmp_path / name).write_text(text, newline="")
        return Source(tmp_path / name, name.partition(".")[2])

    return save


def read_rows(source):
    return [fields for _, fields in json_format.iter_rows(source)]


def rewrite(source):
    parts = json_format.iter_parts(source, Columns())
    return "".join(p.build([c.text.replace("Marta", "<P>") for c in p.cells]) for p in parts)


def test_random_json_matches_json_loads_and_round_trips(save_source):
    rng = random.Random(0)
    for _ in range(200):
        text = generate_json(rng)
        assert read_rows(save_source(text)) == [json.loads(text)]
        assert rewrite(save_source(text)) == text.replace("Marta", "<P>")


def test_rows_and_parts_reject_what_json_loads_rejects(save_source):
    rng, rejected_count = random.Random(1), 0
    for _ in range(300):
        text = generate_json(rng)
        index = rng.randrange(1, len(text))
        text = text[:index] + rng.choice(["", ",", ":", "]", '"', "x"]) + text[index + 1 :]
        try:
            json.loads(text, strict=False)
        except ValueError:
            rejected_count += 1
            for read in read_rows, rewrite:
                with pytest.raises(GateError, match=r"not valid JSON|not a JSON object"):
                    read(save_source(text))
    assert rejected_count > 100


def test_every_value_of_a_duplicate_key_is_rewritten(save_source):
    assert rewrite(save_source('{"a": "Marta", "a": "Marta"}')) == '{"a": "<P>", "a": "<P>"}'


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
def test_rows_and_errors_have_line_numbers(save_source, line_ending):
    lines = ['{"a": "tab\there"}', "", '{"a":', "2}", '{"a": 3}']
    assert [
        line for line, _ in json_format.iter_rows(save_source(line_ending.join(lines), "a.jsonl"))
    ] == [1, 3, 5]
    for read in read_rows, rewrite:
        with pytest.raises(GateError, match="line 6 is not valid"):
            read(save_source(line_ending.join([*lines, '{"a": "cut', *lines]), "a.jsonl"))
        with pytest.raises(GateError, match="line 3 is not valid"):
            read(save_source(line_ending.join(["[", '{"a": 1},', '{"a": Marta}', "]"])))


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('[{"a": 1}', "The file ends before a closing ]"),
        ('{"a": 1,}', "Expecting a key in double quotes"),
        ('{"a" 1}', "Expecting ':'"),
        ('{"a": "Marta', "Unterminated string"),
        (r'{"a": "\Marta"}', "Invalid "),
    ],
)
def test_an_error_names_the_cause_and_none_of_the_text(save_source, text, cause):
    with pytest.raises(GateError, match=cause) as error:
        read_rows(save_source(text))
    assert "Marta" not in str(error.value)


def test_a_long_array_is_streamed(tmp_path):
    path = tmp_path / "a.json"
    path.write_text(json.dumps([{"text": "Ask Marta. " * 50}] * 20_000, indent=1))
    tracemalloc.start()
    count = sum(1 for _ in json_format.iter_rows(Source(path)))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 20_000
    assert peak < path.stat().st_size / 4
