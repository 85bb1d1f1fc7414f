"""`piigate redact` with a real analyzer. What it keeps of each format is in test_rewrite.py."""

import json
import random
import re
import subprocess
import sys
from datetime import date

import pyarrow
import pyarrow.parquet
import pytest
import yaml
from presidio_analyzer import AnalyzerEngineProvider, Pattern, PatternRecognizer, RecognizerResult
from presidio_anonymizer import AnonymizerEngine
from presidio_anonymizer.entities import OperatorConfig

from presidio_ext import redact as redact_strings
from presidio_ext.redaction.alignment import AlignedText
from presidio_ext.redaction.analysis import analyze_texts
from presidio_ext.redaction.finder import Finding
from presidio_ext.redaction.operators import Operators, read_operator_choices
from presidio_ext.redaction.replacements import plan_replacements
from presidio_ext.redaction.view import View
from spacy_piigate.data.cells import splice

from ..helpers.support import ROOT, anonymize_with_stock, read_jsonl
from ..helpers.texts import CLEAN, PERSONAL, build_long_document

KEY = "a key of sixteen bytes"


def mask_spans(text, spans, operators):
    findings = [Finding(*span, 0.5, "test") for span in spans]
    replacements = plan_replacements(View(AlignedText.identity(text)), findings, operators)
    return splice(
        text, [(*r[:2], operators.replace(r.text, r.finding.entity_type)) for r in replacements]
    )


def test_a_directory_is_mirrored(piigate, small_config, tmp_path):
    files = {
        "a.txt": f"{CLEAN[0]}\r\n\r\nMy name is\r\nRobert Chen.\r\nBye",
        "empty.txt": "",
        "more/b.jsonl": f'{{"id":1,"text":"{PERSONAL[3]}"}}\n{{"id":2,"text":null}}\n',
        "more/c.csv": f"Name;Zip;Email;Remarks\nRobert Chen;;;{PERSONAL[3]}\n",
        ".hidden": "Robert Chen",
    }
    (tmp_path / "in/more").mkdir(parents=True)
    for name, text in files.items():
        (tmp_path / "in" / name).write_bytes(text.encode())
    command = ("redact", tmp_path / "in", "-o", tmp_path / "out", "--config", small_config)
    report = json.loads(piigate(*command, "--json")[1])
    del files[".hidden"]
    assert {name: (tmp_path / "out" / name).read_bytes().decode() for name in files} == {
        name: text.replace("Robert Chen", "<PERSON>") for name, text in files.items()
    }
    assert (report["replaced"], report["not_examined"]) == ({"PERSON": 4}, [])
    assert report["hidden_files_left_out"] == 1


def test_repeated_options_accumulate(redact):
    row = ",".join([PERSONAL[3]] * 3)
    columns = ("--text-column", "subject", "--text-column", "body")
    out, report = redact("a.csv", f"subject,body,note\n{row}\n", *columns)
    assert out.splitlines()[1] == row.replace("Robert Chen", "<PERSON>", 2)
    assert report["not_examined"] == ["note"]


def test_a_column_is_context(redact):
    options = ("--score-threshold", 0.6, "--entities", "PHONE_NUMBER")
    out, _ = redact("a.csv", "ref,home_phone\n212-555-0147,212-555-0147\n", *options)
    assert out.splitlines()[1] == "212-555-0147,<PHONE_NUMBER>"


def test_a_repeated_value_is_analyzed_once(redact):
    _, report = redact("a.csv", "body\n" + f"{PERSONAL[3]}\n" * 500)
    assert (report["texts"], report["replaced"]) == (1, {"PERSON": 500})


def test_pii_in_a_key_is_masked(redact):
    out, report = redact("a.json", '{"ana@example.org": 1, "Robert Chen": 2, "user.name": 3}')
    assert json.loads(out) == {"<EMAIL_ADDRESS>": 1, "<PERSON>": 2, "user.name": 3}
    assert "Robert" not in json.dumps(report)


@pytest.mark.parametrize(
    ("key", "expected"),
    [
        ("robert", "<PERSON>"),
        ("john.smith", "<PERSON>"),
        ("Robert_Chen", "<PERSON>"),
        ("example.org", "<URL>"),
        *((key, key) for key in ("http.method", "trace.id", "max_tokens", "Due Date")),
        *((key, key) for key in ("nbformat_minor", "queryString", "kafka", "maxResults")),
    ],
)
def test_keys_and_headers_are_examined(redact, key, expected):
    assert json.loads(redact("a.json", json.dumps({"id": 1, key: 2}))[0]) == {"id": 1, expected: 2}
    assert redact("a.csv", f"id,status,{key}\n")[0] == f"id,status,{expected}\n"


def test_a_first_row_that_looks_like_a_header(redact):
    out, _ = redact("a.csv", "Maria,Please send the invoice\n")
    assert re.fullmatch(r"<\w+>,Please send the invoice\n", out)


NUMBERS = [
    ("phone", 2125550123, "<PHONE_NUMBER>"),
    ("mobileNumber", 447911123456.0, "<PHONE_NUMBER>"),
    ("card", 4111111111111111, "<CREDIT_CARD>"),
    ("payment", 4111111111111111, "<CREDIT_CARD>"),
    ("ssn", 536904399, "<US_SSN>"),
    ("nhs_number", 9434765919, "<UK_NHS>"),
    ("dob", 19850312, "<DATE_TIME>"),
    ("order_ref", 4111111111111111, "<CREDIT_CARD>"),
    ("callback", 2125550123, "<PHONE_NUMBER>"),
    ("loss", 0.123456789, None),
    ("order_id", 4111111111111111, None),
    ("phone_id", 2125550123, None),
    ("amount", 536904399, None),
    ("tax_id", 912701234, "<US_ITIN>"),
    # This passes the checksum of a card by chance.
    ("seen", 1700000000000001, None),
    ("phone_count", 3, None),
]


def test_a_number_is_masked_unless_it_is_an_id_an_amount_or_a_time(redact):
    row = json.dumps({key: number for key, number, _ in NUMBERS})
    expected = {key: masked or number for key, number, masked in NUMBERS}
    assert json.loads(redact("a.json", row)[0]) == expected
    inner = json.loads(redact("a.log", f"INFO {json.dumps({'body': row})}")[0].removeprefix("INFO"))
    assert json.loads(inner["body"]) == expected


def test_a_key_confirms_the_type_that_it_names(fresh_stock):
    recognizer = PatternRecognizer("PATIENT_ID", patterns=[Pattern("mrn", r"\b\d{8}\b", 0.3)])
    fresh_stock.registry.add_recognizer(recognizer)
    [masked] = redact_strings(['{"patient_id": 20481234, "id": 20481234}'], analyzer=fresh_stock)
    assert json.loads(masked) == {"patient_id": "<PATIENT_ID>", "id": 20481234}


def test_options_apply_to_numbers(redact):
    row = {"phone": 2125550123, "fax": 2125550124, "ssn": 536904399}
    options = ("--entities", "PHONE_NUMBER", "--allow", "2125550124")
    out, report = redact("a.json", json.dumps(row), *options)
    assert json.loads(out) == row | {"phone": "<PHONE_NUMBER>"}
    assert report["replaced"] == {"PHONE_NUMBER": 1}


def test_parquet_identifiers_and_birth_dates_become_null(redact, piigate, tmp_path):
    day = date(1985, 3, 12)
    row = {key: number for key, number, _ in NUMBERS} | {"birth_date": day, "sent": day}
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist([row]), tmp_path / "a.parquet")
    assert piigate("redact", tmp_path / "a.parquet", "-o", tmp_path / "b.parquet")[0] == 0
    masked_keys = [key for key, _, masked in NUMBERS if masked]
    [written] = pyarrow.parquet.read_table(tmp_path / "b.parquet").to_pylist()
    assert written == row | dict.fromkeys([*masked_keys, "birth_date"])


def test_a_long_xml_file_stays_well_formed(redact, monkeypatch):
    monkeypatch.setattr("spacy_piigate.data.formats.text.BLOCK_CHARS", 30)
    row = '<Denver\n  by="{}"\n  xmlns="http://example.org/a">\n' + "ok\n" * 120 + "{}\n</Denver>\n"
    out, _ = redact("a.xml", row.format("ana@example.org", "bo&#64;example.org"))
    assert out == row.format(*["&lt;EMAIL_ADDRESS&gt;"] * 2)


def test_an_escaped_value_has_the_hash_of_its_decoded_form(redact):
    out, _ = redact("a.log", "ana@example.org\nGET /?to=ana%40example.org\n", "--operator", "hash")
    first, second = re.findall(r"\w{64}", out)
    assert out == f"{first}\nGET /?to={first}\n" and first == second


def test_an_allowed_url_is_not_split(redact):
    url = "https://example.org/help?topic=login"
    assert redact("a.txt", f"See {url} now", "--allow", url)[0] == f"See {url} now"


def test_plain_text_finds_what_stock_finds_in_the_whole_file(redact, stock, monkeypatch):
    # With short blocks, many names cross a block boundary.
    monkeypatch.setattr("spacy_piigate.data.formats.text.BLOCK_CHARS", 20)
    text = (
        "The chart was reviewed by Dr.\nSmith and sent on.\nIt was signed by Tiffany J.\n"
        "White on the ward.\n\nOn call\nMarta\nDennis\nCarlos\n"
    )
    out, _ = redact("a.txt", text, "--no-add-gate-entities")
    assert out == anonymize_with_stock(text, stock.analyze(text, "en"))
    assert out.count("\n") == text.count("\n")
    assert "Smith" not in out


def test_chunk_boundaries_neither_drop_nor_duplicate_results(stock, monkeypatch):
    monkeypatch.setattr("presidio_ext.redaction.analysis._CHUNK_CHARS", 300)
    text = " ".join(f"{'so ' * n}my card is 4111 1111 1111 1111" for n in range(40))
    [results] = analyze_texts(stock, [text], "en", entities=["CREDIT_CARD"])
    assert [text[r.start : r.end] for r in results] == ["4111 1111 1111 1111"] * 40


def test_a_text_past_spacys_limit(redact):
    text = "\n\n".join([build_long_document()] * 900) + f"\n\n{PERSONAL[3]} \ud800"
    assert len(text) > 1_000_000
    out, _ = redact("a.jsonl", json.dumps({"text": text}), "--unit", "passage")
    assert read_jsonl(out) == [{"text": text.replace("Robert Chen", "<PERSON>")}]


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        (["--operator", "redact"], "Ask  at ."),
        (["--operator", "mask", "--operator", "PERSON=replace"], f"Ask <PERSON> at {'*' * 14}."),
        (["--allow", "Robert Chen", "--allow", "x"], "Ask Robert Chen at <EMAIL_ADDRESS>."),
        (
            ["--entities", "EMAIL_ADDRESS", "--entities", "URL"],
            "Ask Robert Chen at <EMAIL_ADDRESS>.",
        ),
    ],
)
def test_options(redact, options, expected):
    assert redact("a.txt", "Ask Robert Chen at rc@example.org.", *options)[0] == expected


def test_equal_values_have_equal_hashes_per_key(redact, small_config, tmp_path, monkeypatch):
    def get_hashes(*options):
        table = "from,to\na@example.org,a@example.org b@example.org\n"
        return re.findall(r"\w{64}", redact("a.csv", table, "--operator", "hash", *options)[0])

    first, repeated, other = get_hashes()
    assert first == repeated != other
    command = ["redact", tmp_path / "a.csv", "--operator", "hash", "--config", small_config]
    out = subprocess.check_output([sys.executable, "-m", "piigate_cli", *command], cwd=ROOT)
    assert len({first, other, *re.findall(r"\w{64}", out.decode())}) == 4
    keyed = get_hashes("--hash-key", KEY)
    monkeypatch.setenv("PIIGATE_HASH_KEY", KEY)
    assert get_hashes() == keyed
    salted = {"DEFAULT": OperatorConfig("hash", {"salt": KEY})}
    results = [RecognizerResult("EMAIL_ADDRESS", 0, 13, 1)]
    assert keyed[0] == AnonymizerEngine().anonymize("a@example.org", results, salted).text


def test_the_config_chooses_an_operator_for_each_type(piigate, small_config, tmp_path):
    config = yaml.safe_load(small_config.read_text())
    config["nlp_configuration"]["pii_operators"] = {
        "DEFAULT": "hash",
        "PERSON": {"type": "mask", "chars_to_mask": 2},
        "NRP": "keep",
    }
    path = tmp_path / "analyzer.yaml"
    path.write_text(yaml.safe_dump(config))
    assert AnalyzerEngineProvider(path).configuration == config
    spans = [(0, 4, "PERSON"), (5, 14, "NRP"), (10, 14, "URL")]
    operators = Operators({**read_operator_choices(path), "DEFAULT": "replace"})
    assert mask_spans("1234 kept gone", spans, operators) == "**34 kept <URL>"
    (tmp_path / "a.txt").write_text(PERSONAL[3])
    _, out, _ = piigate("redact", tmp_path / "a.txt", "--config", path)
    assert out == PERSONAL[3].replace("Robert", "**bert")


def test_overlaps_are_resolved_as_in_presidio():
    rng = random.Random(0)
    for _ in range(300):
        starts = rng.sample(range(20), 2)
        results = [
            RecognizerResult(rng.choice("AB"), 2 * start, 2 * start + rng.choice([1, 3, 9]), 0.5)
            for start in starts
        ]
        text = "x " * 30
        actual = mask_spans(text, [(r.start, r.end, r.entity_type) for r in results], Operators())
        expected = AnonymizerEngine().anonymize(text, results)
        # Where two types overlap in part, we keep a space that follows the first.
        assert actual.replace("> <", "><") == expected.text.replace("> <", "><")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--entities", "PERSN"], "Did you mean 'PERSON'"),
        (["--operator", "PERSN=hash"], "Did you mean 'PERSON'"),
        (["--operator", "hsh"], "Did you mean 'hash'"),
        (["--operator", "hash", "--hash-key", "short"], "at least 16 bytes"),
        (["--score-threshold", "nan"], "from 0 to 1"),
        (["--jobs", -1], "0 for every core"),
        (["--resume"], "needs one directory"),
        (["--operator", "custom"], "only in Python"),
        (["--findings", "-"], "file of its own"),
        (["--encoding", "base64"], "Unknown encoding"),
    ],
)
def test_a_bad_option_is_refused(redact, options, message):
    assert message in redact("a.txt", "Hi", *options, status=2)[1]


def test_jobs_give_the_same_output_and_counters(redact, monkeypatch):
    monkeypatch.setattr("presidio_ext.redaction.redactor.BATCH_TEXTS", 3)
    text = "".join(json.dumps({"text": text}) + "\n" for text in (CLEAN + PERSONAL) * 2)
    options = ("--operator", "hash", "--hash-key", KEY)
    (one, counts), (two, merged) = (redact("a.jsonl", text, *options, "--jobs", n) for n in (1, 2))
    assert one == two != text
    assert counts | {"seconds": 0} == merged | {"seconds": 0}
