"""The format registry, and the protocol that each registered module implements."""

import inspect
import subprocess
import sys
from types import SimpleNamespace

import pytest

from spacy_piigate import GateError
from spacy_piigate.data import formats
from spacy_piigate.data.cells import Cell, Columns, Part
from spacy_piigate.data.reader import read_records
from spacy_piigate.data.rewrite import Rewriter
from spacy_piigate.data.source import Source

from ..helpers.support import ROOT, read_jsonl


@pytest.mark.parametrize("name", formats.FORMATS)
def test_module_implements_the_protocol(name):
    entry = formats.FORMATS[name]
    functions = ["iter_rows", "iter_parts", "write_chunks"] + ["write_rows"] * entry.writes_rows
    for function in functions:
        protocol = formats.RowWriterModule if function == "write_rows" else formats.FormatModule
        expected = inspect.getargs(getattr(protocol, function).__code__).args[1:]
        actual = inspect.getargs(getattr(entry.load_module(), function).__code__).args
        assert actual == expected


def test_a_new_format_needs_only_a_module_and_a_registry_entry(tmp_path, monkeypatch):
    """The format is text that is stored in reverse."""

    def read_text(source):
        with source.open() as file:
            return file.read().decode()[::-1]

    module = SimpleNamespace(
        iter_rows=lambda source: [(1, {"text": read_text(source)})],
        iter_parts=lambda source, _: [Part([Cell(read_text(source))], "".join, 1)],
        write_chunks=lambda files, stream: stream.writelines(
            chunk[::-1].encode() for _, chunks in files for chunk in chunks
        ),
    )
    entry = formats.Format("reversed", (".rev",), "reversed", is_binary=True)
    monkeypatch.setitem(sys.modules, f"{formats.__name__}.reversed", module)
    monkeypatch.setitem(formats.FORMATS_BY_SUFFIX, ".rev", entry)
    path = tmp_path / "a.rev"
    path.write_text("atraM")
    assert [record.text for record in read_records([path])] == ["Marta"]
    for name in ("b.rev", "b.jsonl"):
        Rewriter([Source(path)], tmp_path / name, Columns()).run(
            lambda parts: ((part, [cell.text.upper() for cell in part.cells]) for part in parts)
        )
    assert (tmp_path / "b.rev").read_text() == "ATRAM"
    assert read_jsonl((tmp_path / "b.jsonl").read_text()) == [{"text": "MARTA"}]


def test_an_unknown_format_is_rejected():
    with pytest.raises(GateError, match=r"Unknown format 'xls'\. Use one of: jsonl"):
        list(read_records([ROOT / "README.md"], format="xls"))


def test_help_imports_no_format_module():
    command = [sys.executable, "-X", "importtime", "-m", "piigate_cli", "scan", "--help"]
    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True, check=True)
    modules = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "{" + ",".join(formats.FORMATS) + "}" in result.stdout
    assert formats.__name__ in modules
    assert not modules & {"pyarrow", "numpy", "spacy_piigate.data.source"}
