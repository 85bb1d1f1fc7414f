import csv
import gzip
import io
import json
from decimal import Decimal

import huggingface_hub
import pyarrow
import pyarrow.parquet
import pytest

from spacy_piigate import GateError
from spacy_piigate.data.labelled import with_labels
from spacy_piigate.data.policy import DEFAULT_POLICY, Policy
from spacy_piigate.data.reader import read_records
from spacy_piigate.data.writer import write_rows

from ..helpers.support import ROOT, read_jsonl, write_jsonl

ROWS = [("Hello, Renée; hi", True), ('two\nlines "quoted"', False)]
CSV = 'id,text,pii\n1,"Hello, Renée; hi",true\n2,"two\nlines ""quoted""",false\n'
JSONL = "".join(json.dumps({"text": text, "pii": pii}) + "\n" for text, pii in ROWS)
FILE_VARIANTS = {
    "clean.csv": CSV,
    "bom.CSV": "\ufeff" + CSV,
    "excel.csv": "Export, May;;\r\n;;\r\nID; Text ;PII;\r\n"
    '1;"Hello, Renée; hi";YES;\r\n;;\r\n2;"two\nlines ""quoted""";No;\r\n',
    "tabs.tsv": 'TEXT\tpii\nHello, Renée; hi\t1\n\n"two\nlines ""quoted"""\t0',
    "spaced.csv": CSV.replace(',"', ', "').replace(",text,", ", text, "),
    "title.csv": "Tickets (chat, text, email)\n" + CSV,
    "listed.csv": "Channels: chat, text, email\n" + CSV,
    "details.csv": "Exported,2024-05-01,10:15\nStatus,Open,\n\n" + CSV,
    "index.csv": CSV.replace("id,", ","),
    "sep.csv": 'sep=;\ntext;pii\n"Hello, Renée; hi";1\n"two\nlines ""quoted""";0\n',
    "clean.jsonl": JSONL,
    "windows.jsonl": "\ufeff" + JSONL.replace('"text"', '"Text"').replace("}\n", "}\r\n\r\n"),
    "array.jsonl": "[\n" + JSONL.replace("}\n{", "},\n{") + "]",
    "lines.json": JSONL,
    "array.json": json.dumps(
        [{"text": text, "pii": str(pii).upper()} for text, pii in ROWS], indent=2
    ),
}


def read_labels(*sources, **options):
    return [(row.record.text, row.pii) for row in with_labels(read_records(sources, **options))]


@pytest.mark.parametrize("name", FILE_VARIANTS)
def test_file_variants_give_the_same_rows(tmp_path, name):
    (tmp_path / name).write_bytes(FILE_VARIANTS[name].encode())
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(FILE_VARIANTS[name].encode()))
    assert read_labels(tmp_path / name) == read_labels(tmp_path / f"{name}.gz") == ROWS
    assert read_labels(tmp_path) == ROWS * 2


@pytest.mark.parametrize("suffix", ["jsonl", "json", "csv", "tsv", "parquet", "jsonl.gz"])
def test_rows_round_trip(tmp_path, suffix):
    write_rows(({"text": text, "pii": pii} for text, pii in ROWS), tmp_path / f"out.{suffix}")
    assert read_labels(tmp_path / f"out.{suffix}") == ROWS


def test_a_long_cell_does_not_change_the_csv_field_size_limit(tmp_path):
    limit = csv.field_size_limit()
    (tmp_path / "a.csv").write_text(f"id,text\n1,{'a' * (limit + 1)}\n2,b\n")
    records = read_records([tmp_path / "a.csv"])
    assert len(next(records).text) == limit + 1
    assert csv.field_size_limit() == limit == 131_072


def test_directory_symlinks_are_followed_without_cycles(tmp_path):
    for name in ("in", "elsewhere"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "a.txt").write_text(name)
    (tmp_path / "in/more").symlink_to(tmp_path / "elsewhere")
    (tmp_path / "elsewhere/back").symlink_to(tmp_path / "in")
    assert [record.text for record in read_records([tmp_path / "in"])] == ["in", "elsewhere"]
    (tmp_path / "in/broken").symlink_to(tmp_path / "gone")
    with pytest.raises(GateError, match=r"Cannot read .*broken"):
        list(read_records([tmp_path / "in"]))


def test_standard_input(monkeypatch):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(JSONL.encode())))
    assert read_labels("-") == ROWS


@pytest.mark.parametrize("title", ["", "sep=,\n", "Export\nMade: 2024-05-01\n\n", "Tickets\n\n"])
def test_a_single_column_keeps_its_commas(tmp_path, title):
    (tmp_path / "one.csv").write_text(title + 'text\nyes, please; now\n"a, b"\n')
    assert [r.text for r in read_records([tmp_path / "one.csv"])] == ["yes, please; now", "a, b"]


@pytest.mark.parametrize(
    ("text_rows", "texts"),
    [
        ("line", ["Ask Marta", "Lindqvist.", "Bye."]),
        ("sentences", ["Ask Marta\r\nLindqvist.", "", "Bye."]),
        ("file", ["Ask Marta\r\nLindqvist.\r\n\r\nBye."]),
    ],
)
def test_rows_of_a_text_file(tmp_path, text_rows, texts):
    (tmp_path / "a.txt").write_bytes(b"Ask Marta\r\nLindqvist.\r\n\r\nBye.")
    assert [r.text for r in read_records([tmp_path / "a.txt"], text_rows=text_rows)] == texts


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("a.csv", b"id,body\n1,secret\n", "no column 'text'. Its columns are: id, body"),
        ("a.csv", b"id,channel,body\n1,web,secret\n2,text,Hi\n", "are: id, channel, body"),
        ("a.csv", b"secret,hello there\nana,bye\n", "may not be a header"),
        ("a.csv", b"id,secret_text\n1,a\n2,b\n", r"Its columns are: id, \.\.\._text"),
        ("a.csv", b"channel\nweb\ntext\nsecret\n", "Its columns are: channel"),
        ("a.txt", "secret".encode("utf-16-le"), "NUL bytes.*--encoding"),
        ("a.eml", b"secret", "does not start with a mail header"),
        ("a.msg", b"secret", "Export it as .eml"),
        ("a.json", b"[" * 200_000, "the limit is 256 levels"),
        ("a.jsonl", b'{"a":' * 257 + b'"secret"' + b"}" * 257, "the limit is 256 levels"),
        ("a.XLSX", b"secret", "Save each sheet as CSV"),
        ("a.tar.gz", b"secret", "Unpack it"),
        ("a.csv", b"text,pii\nok,no\nsecret,comma,no\n", r"a.csv, line 3 is broken"),
        ("a.csv", b'text,pii\nok,no\n"secret,no\nmore,no\n', r"a.csv, line 3 is broken"),
        ("a.csv", b"text,pii\nok,secret\n", "line 2: 'pii' must be"),
        ("a.csv", b"text,Text\n", "names a column twice"),
        ("a.csv", b"text\nsecret\n", "no column 'pii'"),
        ("a.csv", b"text\nsecr\xe9t\n", "Save it as UTF-8"),
        (
            "a.jsonl",
            b'{"text":"a","pii":1}\n{"text":"secret\n',
            "a.jsonl, line 2 is not valid JSON",
        ),
        ("a.jsonl", b'"secret"\n', "line 1 is not a JSON object"),
        (
            "a.jsonl",
            b'{"text":"secret","spans":[{"start":0,"end":9,"label":"x"}]}',
            "line 1: each span",
        ),
        ("a.jsonl.gz", gzip.compress(JSONL.encode())[:-12], "cut short"),
        ("a.parquet", b"secret", "not a readable Parquet"),
    ],
)
def test_errors_for_invalid_files_do_not_quote_content(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(GateError, match=message) as error:
        read_labels(tmp_path / name)
    assert "secret" not in str(error.value)


FORMULAS = ["=SUM(A1)", " =1", "@SUM(A1)", "+A1", "-2+3", "-2+3+cmd|' /C calc'!A0", "+LOG10(2)"]
VALUES = ["+1 212 555 0101", "+1-212-555-0101", "+1 (212) 555-0101", "-1,234.50", "-5%", "-", "="]
VALUES += ["-3.5e-7", "@marta thanks", "- buy milk (2 litres)", "====", "-->"]


def test_only_formulas_are_escaped(tmp_path):
    write_rows(({"=a": cell} for cell in [*FORMULAS, *VALUES, -2]), tmp_path / "out.csv")
    with open(tmp_path / "out.csv", newline="") as file:
        cells = [cell for [cell] in csv.reader(file)]
    assert cells == ["'=a", *(f"'{cell}" for cell in FORMULAS), *VALUES, "-2"]


@pytest.mark.parametrize("command", [["scan"], ["sample", "--size", 5000]])
def test_parquet_keeps_its_types(piigate, tmp_path, command):
    def build_sparse_column(value, data_type):
        return pyarrow.array([None] * 4200 + [value], data_type)

    table = pyarrow.table(
        {
            "text": [""] * 4201,
            "count": build_sparse_column(7, "int64"),
            "large": build_sparse_column(2**64 - 1, "uint64"),
            "at": build_sparse_column(1_700_000_000_123_456_789, pyarrow.timestamp("ns", "UTC")),
            "times": build_sparse_column(
                [{"at": 1}], pyarrow.list_(pyarrow.struct({"at": "timestamp[ns]"}))
            ),
            "far": build_sparse_column(3_000_000, "date32"),
            "price": build_sparse_column(Decimal("12345678.90"), pyarrow.decimal128(10, 2)),
            "labels": build_sparse_column({"a": 1}, pyarrow.map_("string", "int8")),
            "kind": build_sparse_column("a", "string").dictionary_encode(),
        }
    )
    source = tmp_path / "in.parquet"
    pyarrow.parquet.write_table(table, source)
    assert piigate(*command, source, "-o", tmp_path / "out.parquet")[0] == 0
    written = pyarrow.parquet.read_table(tmp_path / "out.parquet").select(table.column_names)
    assert written.equals(pyarrow.parquet.read_table(source))
    last = read_jsonl(piigate(*command, source)[1])[-1]
    assert last["at"] == "2023-11-14 22:13:20.123456789Z"
    assert last["times"] == [{"at": "1970-01-01 00:00:00.000000001"}]


def test_a_key_first_seen_late_is_kept(tmp_path):
    rows = [{"n": None, "meta": {"a": 1}}] * 5000 + [
        {"n": 7, "meta": {"b": "x"}, "late": "y", "no": {}}
    ]
    for name in ("out.parquet", "out.csv"):
        write_rows(rows, tmp_path / name)
    assert pyarrow.parquet.read_table(tmp_path / "out.parquet").to_pylist()[-1] == {
        "n": 7,
        "meta": {"a": None, "b": "x"},
        "late": "y",
        "no": [],
    }
    lines = (tmp_path / "out.csv").read_text().splitlines()
    assert (lines[0], lines[-1]) == ("n,meta,late,no", '7,"{""b"": ""x""}",y,{}')


@pytest.mark.parametrize(
    ("name", "content", "expected"),
    [
        ("a.csv", ",text,,n\n,hi,,1\n5,hi,x,2\n", ",text,,n\r\n,hi,,1\r\n5,hi,x,2\r\n"),
        ("a.csv", "id,text\n", "id,text\r\n"),
        ("a.jsonl", *['{"text": "hi", "n": [1e400, 0.12345678901234567890123, 1.5]}\n'] * 2),
    ],
)
def test_other_columns_pass_through(piigate, tmp_path, name, content, expected):
    (tmp_path / name).write_text(content)
    source, out = tmp_path / name, tmp_path / f"out.{name}"
    command = "sample" if "hi" in content else "scan"
    assert piigate(command, source, "-o", out)[0] == 0
    assert out.read_bytes().decode() == expected


def test_a_failed_run_changes_no_file(piigate, tmp_path):
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": "fine"}] * 3000 + [{"body": "x"}])
    (tmp_path / "out.jsonl").write_text("earlier")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert "line 3001" in piigate("scan", source, "-o", tmp_path / "out.jsonl")[2]
    assert "one of the inputs" in piigate("scan", source, "-o", source)[2]
    assert piigate("scan", tmp_path / "absent.csv")[0] == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before


def test_the_hub_datasets_load_by_name(piigate, tmp_path, monkeypatch):
    text = "Ana, aged 91, is a nurse."
    spans = [
        {"start": 10, "end": 12, "text": "91", "label": "age"},
        {"start": 19, "end": 24, "label": "occupation"},
    ]
    tables = {
        "nvidia/Nemotron-PII/data/train-0.parquet": [
            {"uid": "a", "text": text, "spans": repr(spans[n:])} for n in (0, 1)
        ],
        "nvidia/Nemotron-PII/data/test-0.parquet": [{"uid": "b", "text": "other", "spans": "[]"}],
        "beyond369/Privasis-USA-Curated-37k/all.parquet": [{"record": "a record"}],
    }
    for name, rows in tables.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        pyarrow.parquet.write_table(pyarrow.Table.from_pylist(rows), tmp_path / name)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", lambda repo, **_: tmp_path / repo)
    assert (
        read_labels("nemotron-pii")
        == read_labels("nvidia/Nemotron-PII")
        == [(text, True), (text, False)]
    )
    assert read_labels("nemotron-pii", split="test") == [("other", False)]
    assert len({row.group for row in with_labels(read_records(["nemotron-pii"]))}) == 1
    assert [record.text for record in read_records(["privasis"])] == ["a record"]
    assert read_jsonl(piigate("scan", "privasis")[1])[0]["record"] == "a record"
    # The default column belongs to the dataset's name, not to a path that contains it.
    with pytest.raises(GateError, match="no column 'text'"):
        list(read_records([tmp_path / "beyond369/Privasis-USA-Curated-37k"]))


def test_the_default_policy_is_the_nemotron_one():
    policy = Policy.read(ROOT / "configs/nemotron_policy.yaml")
    assert (sum(policy.verdicts.values()), len(policy.verdicts) + len(policy.counted_from)) == (
        38,
        55,
    )
    assert {
        label: DEFAULT_POLICY.is_counted(label, "") for label in policy.verdicts
    } == policy.verdicts
    assert [policy.is_counted("age", age) for age in ("89", "90 years")] == [False, True]
    assert set(policy.get_fully_counted_types()) == set(
        DEFAULT_POLICY.get_fully_counted_types()
    ) - {"IBAN_CODE"}
    assert DEFAULT_POLICY.is_counted("LOCATION", "Georgia") is None
    with pytest.raises(GateError, match="Add it to counted"):
        policy.is_counted("diagnosis", "")
