"""Rewriting changes only the texts of a file. The transform here replaces Marta with <P>."""

import csv
import gzip
import io
import json
import random
import re
from datetime import datetime
from decimal import Decimal

import pyarrow
import pyarrow.parquet
import pytest

from spacy_piigate import GateError
from spacy_piigate.data.cells import Columns
from spacy_piigate.data.paths import STDIN
from spacy_piigate.data.rewrite import Rewriter
from spacy_piigate.data.source import Source

from ..helpers.random_json import generate_json
from ..helpers.support import read_jsonl


def mask_text(text):
    return text.replace("Marta", "<P>").replace("José", "<P>").replace("2125550123", "<N>")


def rewrite(paths, output=None, only=(), kept=(), encoding=None):
    """Return the names of the unexamined columns, and the examined cells."""
    columns, examined_cells = Columns(only, kept), []

    def transform(parts):
        for part in parts:
            examined_cells.extend(part.cells)
            yield part, [mask_text(cell.text) for cell in part.cells]

    sources = [Source(path, None, encoding, [*only, *kept], True, "file") for path in paths]
    Rewriter(sources, output, columns).run(transform)
    return list(columns.not_examined), examined_cells


@pytest.fixture
def rewrite_content(tmp_path, capsysbinary):
    def run(name, content, **options):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        rewrite([tmp_path / name], **options)
        out = capsysbinary.readouterr().out
        return out if isinstance(content, bytes) else out.decode()

    return run


FILES = {
    "text-as-value.csv": "id,channel,body\n1,web,Marta\n2,text,Hi\n3,chat,Marta\n",
    "title.csv": "Marta's tickets (chat, text, email)\nid,channel,body\n1,web,Marta",
    "excel.csv": '\ufeffFor Marta;;\r\n;;\r\nID; Body ;\r\n"1"; "a;""Marta""\nb";\r\n;;\r\n\r\n',
    "no-header.csv": "Marta,hello there\nJosé,bye\n",
    "blank-names.csv": ",body,,n,body\n,Marta,,1,\n5,x,Marta,-5%,+1 212 555 0101\n",
    "ragged.csv": "id,body\n1,Hi, Marta\n2,ok\n3,ok\nSent by Marta\n",
    "header-only.csv": "id,body\r\n",
    "lone.csv": 'Comment\nyes, Marta\n"no, José"\n',
    "empty.csv": "",
    "mac.tsv": 'id\tbody\r1\tsay "Marta"\r',
    "rows.jsonl": '\ufeff{"n":1e400,"a":"Marta","a":[{"b": "Marta\\n"}] ,"c":1.10}\r\n\r\n{}',
    "pretty.json": '{\n  "rows": [\n    "José",\n    null\n  ],\n  "Marta Li": {"x": "\\/"}\n}\n',
    "lines.log": '{"a": "Marta"}\n{"a": "x"}\nTraceback for Marta\n',
    "starts-as-json.log": '{"a": 1} sent by Marta\n',
    "cut.txt": '{"a": "Marta", "b\n{"a": "José"\n',
    "sentences.sql": "INSERT INTO t (a, b) VALUES (1, 'Marta');\n" * 40,
    "sentence-first.csv": "Marta,Please send the invoice\nJosé,ok\n",
    "title-word.csv": 'Title\n\n"line one\nline two"|"a|b"|"Marta"\n',
    "commas.txt": 'Name, please\nHi, "Marta" said\nYes, no\n',
    "notes.txt": "\ufeffDear Marta,\r\n\r\n  {not json}\n\n\n" + "Marta\n" * 9000 + "end",
}


@pytest.mark.parametrize("name", FILES)
def test_nothing_else_changes(rewrite_content, tmp_path, name):
    assert rewrite_content(name, FILES[name]) == mask_text(FILES[name])
    (tmp_path / f"{name}.gz").write_bytes(gzip.compress(FILES[name].encode()))
    out = tmp_path / f"out.{name}.gz"
    rewrite([tmp_path / f"{name}.gz"], out)
    assert gzip.decompress(out.read_bytes()).decode() == mask_text(FILES[name])


def test_any_table_without_a_header_is_read(rewrite_content):
    rng = random.Random(0)
    words = ["Marta", "line one", " ", ",", ";", "|", '"', "\n", "\t", "212-555-0147"]
    for _ in range(500):
        file = io.StringIO(newline="")
        file.write(rng.choice(["", "Title\n\n", "Export, May\n", "For Marta\r\n\r\n"]))
        style = {"delimiter": rng.choice(",;\t|"), "quoting": rng.choice([0, 1])}
        width = rng.randint(1, 4)
        for _ in range(rng.choice([1, 2, 3, 80])):
            cells = ["".join(rng.choices(words, k=rng.randrange(4))) for _ in range(width)]
            csv.writer(file, **style).writerow(cells)
        assert rewrite_content("a.csv", file.getvalue()) == mask_text(file.getvalue())


def test_random_json_is_detected_by_content(rewrite_content):
    rng = random.Random(0)
    for text in (generate_json(rng) for _ in range(150)):
        assert rewrite_content("a.txt", text) == mask_text(text)


def test_random_tables_round_trip(rewrite_content):
    rng = random.Random(0)
    for _ in range(200):
        words = ["Marta", " ", ",", ";", '"', "\n", "\r\n", "\t", "a", "1"]
        cells = ["".join(rng.choices(words, k=rng.randrange(5))) for _ in range(12)]
        style = {"delimiter": rng.choice(",;\t|"), "quoting": rng.choice([0, 1])}
        file = io.StringIO(newline="")
        csv.writer(file, **style).writerows(
            [["id", "body", "note"], *(cells[index : index + 3] for index in range(0, 12, 3))]
        )
        assert rewrite_content("a.csv", file.getvalue()) == mask_text(file.getvalue())


@pytest.mark.parametrize(
    ("encoding", "saved_as", "bom"),
    [
        ("cp1252", "cp1252", ""),
        ("utf-16", "utf-16-le", "\ufeff"),
        ("UTF16", "utf-16-be", "\ufeff"),
        ("utf-16-le", "utf-16-le", ""),
        ("utf-8-sig", "utf-8", "\ufeff"),
    ],
)
def test_the_encoding_is_preserved(rewrite_content, encoding, saved_as, bom):
    text = f"{bom}id,body\r\n1,José pays €5\r\n"
    assert rewrite_content("a.csv", text.encode(saved_as), encoding=encoding) == mask_text(
        text
    ).encode(saved_as)


@pytest.mark.parametrize("name", ["a.log", "a.txt"])
def test_json_is_read_as_json_under_any_name(rewrite_content, name):
    line = '{"a": "Jos\\u00e9"}\n'
    for banner in ("", "Started\n"):
        assert (
            rewrite_content(name, banner + line * 2)
            == banner + line.replace("Jos\\u00e9", "<P>") * 2
        )


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ({"Marta": 1, "José": 2}, {"<P>": 1, "<P> 2": 2}),
        ({"<P> 2": 1, "Marta": 2, "José": 3}, {"<P> 2": 1, "<P>": 2, "<P> 3": 3}),
        ({"Marta": 1, "<P>": 2}, {"<P> 2": 1, "<P>": 2}),
    ],
)
def test_a_masked_key_overwrites_no_other(rewrite_content, tmp_path, content, expected):
    assert json.loads(rewrite_content("a.json", json.dumps(content))) == expected
    assert len(json.loads(rewrite_content("a.json", json.dumps(content, indent=1)))) == len(
        expected
    )
    maps = pyarrow.array([content], pyarrow.map_("string", "int8"))
    pyarrow.parquet.write_table(pyarrow.table({"by": maps}), tmp_path / "a.parquet")
    rewrite([tmp_path / "a.parquet"], tmp_path / "b.jsonl")
    assert dict(read_jsonl((tmp_path / "b.jsonl").read_text())[0]["by"]) == expected


@pytest.mark.parametrize(
    ("name", "content", "examined"),
    [
        ("a.csv", "Id,Bio,avatar_url,Due Date,Ana Ruiz\n", ["Bio", "avatar_url", "Ana Ruiz"]),
        ("a.csv", "Date,Task,Status,Maria,Robert\n", ["Task", "Maria", "Robert"]),
        (
            "a.json",
            '{"Id": 1, "marta": {"john.smith": 1, "user.name": 2}}',
            ["marta", "john.smith"],
        ),
        ("a.json", '{"a": [7, 2125550123, 1.5], "dob": 850312}', ["2125550123", "850312"]),
    ],
)
def test_all_that_may_be_data_is_examined(tmp_path, name, content, examined):
    (tmp_path / name).write_text(content)
    cells = rewrite([tmp_path / name], tmp_path / "out")[1]
    assert [cell.text for cell in cells if cell.text] == examined


def test_reports_mask_column_names_that_may_be_data(tmp_path):
    row = {"body": "", "marta": "", "john.smith": "", "Robert_Chen": "", "ana_email": ""}
    (tmp_path / "a.json").write_text(json.dumps(row))
    unexamined = rewrite([tmp_path / "a.json"], tmp_path / "out", only=["body"])[0]
    assert set(re.findall(r"[^\W_]+", " ".join(unexamined))) == {"email"}


@pytest.mark.parametrize(
    ("content", "rows"),
    [
        ("Marta,Billing question\nJosé,=1\n", [["<P>", "Billing question"], ["<P>", "=1"]]),
        ("Marta,,\n1,b,c\n2,e,f\n", [["<P>"], ["1", "b", "c"], ["2", "e", "f"]]),
    ],
)
def test_a_conversion_keeps_the_first_row(tmp_path, content, rows):
    (tmp_path / "a.csv").write_text(content)
    rewrite([tmp_path / "a.csv"], tmp_path / "b.jsonl")
    assert read_jsonl((tmp_path / "b.jsonl").read_text()) == [
        {f"column_{index}": cell for index, cell in enumerate(row, 1)} for row in rows
    ]


def test_a_conversion_numbers_masked_names_that_collide(tmp_path):
    (tmp_path / "a.csv").write_text("Date,Status,Note,Marta,José\na,b,c,d,e\n")
    rewrite([tmp_path / "a.csv"], tmp_path / "b.jsonl")
    assert read_jsonl((tmp_path / "b.jsonl").read_text()) == [
        {"Date": "a", "Status": "b", "Note": "c", "<P>": "d", "<P> 2": "e"}
    ]


def test_formulas_in_a_kept_column_are_not_escaped(rewrite_content, tmp_path):
    assert rewrite_content("a.csv", "id,body\n=1+2,=3+4\n", kept=["id"]) == "id,body\n=1+2,'=3+4\n"
    rewrite([tmp_path / "a.csv"], tmp_path / "b.tsv", kept=["id"])
    assert (tmp_path / "b.tsv").read_text() == "id\tbody\n=1+2\t'=3+4\n"


def test_formulas_are_escaped(rewrite_content):
    assert rewrite_content("a.csv", "id,body\n=1+2,-5%\n") == "id,body\n'=1+2,-5%\n"


def test_columns_are_chosen_by_path(tmp_path):
    row = {"id": 1, "by": "Marta", "Messages": [{"role": "Marta", "content": ["Marta"]}]}
    source, out = tmp_path / "a.jsonl", tmp_path / "b.jsonl"
    source.write_text(json.dumps(row))
    skipped, cells = rewrite([source], out, only=["messages.content", "by"])
    assert skipped == ["id", "Messages.role"]
    assert [cell.column for cell in cells] == [("by",), ("Messages", "content")]
    assert rewrite([source], out, kept=["messages.role"])[0] == ["messages.role"]
    assert read_jsonl(out.read_text()) == [
        {"id": 1, "by": "<P>", "Messages": [{"role": "Marta", "content": ["<P>"]}]}
    ]


def test_csv_is_detected_on_standard_input(monkeypatch, capsysbinary):
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(b"id,bar\nMarta,Marta\n")))
    assert rewrite([STDIN], only=["bar"])[0] == ["id"]
    assert capsysbinary.readouterr().out == b"id,bar\nMarta,<P>\n"


@pytest.mark.parametrize(
    ("name", "content", "options", "message"),
    [
        ("a.csv", "id,body\n1,Marta\n", {"only": ["body", "subjct"]}, "no column 'subjct'"),
        ("a.csv", "id,body\n1,Marta\n", {"kept": ["idd"]}, "--keep-column"),
        ("a.csv", "Marta,hello\nJosé,bye\n", {"only": ["body"]}, "may not be a header"),
        ("a.jsonl", '{"body": "Marta"}\n' * 9, {"only": ["bdy"]}, "Its columns are: body"),
        ("a.csv", "id,body\n", {"output": "out.xlsx"}, "Cannot write a .xlsx"),
        ("a.jsonl", '{"a": "Marta"\n{"a": 1}\n', {"output": "o.jsonl"}, "line 1 is not valid"),
        ("a.json", '{"a": Marta}', {"output": "o.json"}, "line 1 is not valid"),
        ("a.json", "[" * 100_000, {"output": "o.json"}, "nested too deeply"),
        ("a.csv", 'id,body\n1,"Marta\n2,x\n', {"output": "o.csv"}, "line 2 is broken"),
    ],
    ids=range(9),
)
def test_rejected_input_writes_nothing(
    rewrite_content, tmp_path, capsysbinary, name, content, options, message
):
    paths = {key: tmp_path / value for key, value in options.items() if key == "output"}
    with pytest.raises(GateError, match=message) as error:
        rewrite_content(name, content, **options | paths)
    assert "Marta" not in str(error.value)
    assert not capsysbinary.readouterr().out
    assert [path.name for path in tmp_path.iterdir()] == [name]


def test_conversion_depends_on_the_output_suffix_and_input_count(tmp_path, capsysbinary):
    table, rows = tmp_path / "a.csv", tmp_path / "b.jsonl"
    table.write_text("id;body\n1;Marta\n")
    rewrite([table], rows)
    assert read_jsonl(rows.read_text()) == [{"id": "1", "body": "<P>"}]
    rewrite([table, table])
    assert capsysbinary.readouterr().out == b"id,body\r\n1,<P>\r\n1,<P>\r\n"
    with pytest.raises(GateError, match="cannot be joined"):
        rewrite([table, rows])


def build_parquet_table(name):
    def build_column(value, data_type):
        return pyarrow.array([None] * 1500 + [value, None] * 400, data_type)

    turn = pyarrow.struct({"content": "large_string", "at": "timestamp[ns]"})
    columns = {
        "body": build_column(f"Hi {name}", "string"),
        "count": build_column(2**64 - 1, "uint64"),
        "price": build_column(Decimal("1.10"), pyarrow.decimal128(10, 2)),
        "turns": build_column([{"content": name, "at": 123}, None], pyarrow.list_(turn)),
        "first": build_column({"content": name, "at": 1}, turn),
        "pair": pyarrow.array([[name, ""]] * 2300, pyarrow.list_(pyarrow.string(), 2)),
        "labels": build_column([(name, "x"), ("to", name)], pyarrow.map_("string", "string")),
        "deep": build_column(
            [(1, [name])], pyarrow.map_("int8", pyarrow.large_list(pyarrow.string()))
        ),
        "kind": build_column(name, "string").dictionary_encode(),
        "raw": build_column(b"\xff", "binary"),
    }
    return pyarrow.table(columns, metadata={"made": "here"})


@pytest.mark.parametrize("rows", [2300, 0])
def test_parquet_keeps_its_schema(tmp_path, rows):
    source, out, expected = (tmp_path / f"{name}.parquet" for name in "abc")
    for name, path in (("Marta", source), ("<P>", expected)):
        pyarrow.parquet.write_table(build_parquet_table(name)[:rows], path, row_group_size=2000)
    assert rewrite([source], out)[0] == ["....at", "first.at", "..."]
    written, expected_table = map(pyarrow.parquet.read_table, (out, expected))
    assert written.schema.equals(expected_table.schema, check_metadata=True)
    assert written.to_pylist() == expected_table.to_pylist()


@pytest.mark.parametrize("codec", ["ZSTD", "GZIP", "LZ4", "NONE"])
@pytest.mark.parametrize("year", [2024, 9999])
@pytest.mark.parametrize("input_count", [1, 2])
def test_parquet_keeps_its_compression_and_int96_times(tmp_path, input_count, year, codec):
    source, out, row = tmp_path / "a.parquet", tmp_path / "b.parquet", {"to": datetime(year, 1, 2)}
    table = pyarrow.Table.from_pylist([row])
    pyarrow.parquet.write_table(
        table, source, flavor="spark", compression=codec, store_schema=False
    )
    rewrite([source] * input_count, out)
    old, new = (pyarrow.parquet.read_metadata(p).row_group(0).column(0) for p in (source, out))
    assert (new.physical_type, new.compression) == ("INT96", old.compression)
    written = pyarrow.parquet.read_table(out, coerce_int96_timestamp_unit="us")
    assert written.to_pylist() == [row] * input_count


@pytest.mark.parametrize("data_type", ["int64", "uint64", "float64", pyarrow.decimal128(16, 0)])
@pytest.mark.parametrize(("nullable", "masked_value"), [(True, None), (False, 0)])
def test_a_masked_number_in_parquet_keeps_its_type(tmp_path, data_type, nullable, masked_value):
    field = pyarrow.field("n", data_type, nullable)
    nested = {"in": pyarrow.struct([field]), "list": pyarrow.list_(field)}
    schema = pyarrow.schema([field, *nested.items(), ("map", pyarrow.map_("string", field))])

    def build_rows(*numbers):
        return [{"n": n, "in": {"n": n}, "list": [n], "map": [("a", n)]} for n in numbers]

    source, out = tmp_path / "a.parquet", tmp_path / "b.parquet"
    pyarrow.parquet.write_table(
        pyarrow.Table.from_pylist(build_rows(2125550123, 7654321), schema), source
    )
    rewrite([source], out)
    assert pyarrow.parquet.read_table(out).to_pylist() == build_rows(masked_value, 7654321)
    assert pyarrow.parquet.read_schema(out) == pyarrow.parquet.read_schema(source)
