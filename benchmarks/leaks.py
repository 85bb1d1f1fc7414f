"""Counts what `redact` leaves, by kind of file and on labelled corpora, and what else it masks."""

import argparse
import csv
import io
import json
import random
import re
import subprocess
import sys
import sysconfig
from collections import Counter
from collections.abc import Callable, Iterator
from itertools import accumulate
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from urllib.parse import quote, quote_plus
from xml.etree import ElementTree

from faker import Faker

from spacy_piigate.data.cells import Cell
from spacy_piigate.ranges import Range, build_coverage_mask, build_loss_predicate

from .workloads import load_workload

Result = dict[str, Any]
Row = Callable[[str], str]

COUNT, SAMPLE_CHARS = 100, 300_000


def _dump_json(value: Any) -> str:
    return json.dumps(value, separators=(",", ":"))


def _format_csv(*cells: str) -> str:
    file = io.StringIO()
    csv.writer(file).writerow(cells)
    return file.getvalue().rstrip()


def _format_record(name: str) -> str:
    return _dump_json({"name": name, "ok": True})


def _split_name(name: str) -> dict[str, str]:
    return dict(zip(("first_name", "last_name"), name.split(maxsplit=1), strict=True))


# File name: its first line, a row, and its last line.
KINDS: dict[str, tuple[str, Row, str]] = {
    "cells.csv": ("id,name", lambda n: _format_csv("7", n), ""),
    "cells-apart.csv": (
        "first_name,last_name",
        lambda n: _format_csv(*_split_name(n).values()),
        "",
    ),
    "cells-first-name.csv": ("id,name", lambda n: _format_csv("7", n.split()[0].lower()), ""),
    "prose.txt": ("", lambda n: f"Please ask {n} to sign the form.", ""),
    "json-in-line.log": ("", lambda n: f"INFO request {_format_record(n)}", ""),
    "json-spaced.log": ("", lambda n: f"INFO got {json.dumps({'name': n, 'ok': 1})}", ""),
    "json-apart.log": ("", lambda n: f"INFO request {_dump_json(_split_name(n))}", ""),
    "python.log": ("", lambda n: f"DEBUG saved { {'id': 7, 'name': n} }", ""),
    "docker.jsonl": (
        "",
        lambda n: _dump_json({"log": _format_record(n) + "\n", "stream": "stdout"}),
        "",
    ),
    "tool-calls.jsonl": (
        "",
        lambda n: _dump_json({"tool_calls": [{"arguments": _format_record(n)}]}),
        "",
    ),
    "json-thrice.log": (
        "",
        lambda n: "INFO " + _dump_json({"msg": _dump_json({"body": _format_record(n)})}),
        "",
    ),
    "json-in-cell.csv": ("id,payload", lambda n: _format_csv("7", _format_record(n)), ""),
    "logfmt.log": ("", lambda n: f'level=info user="{n}" action=login', ""),
    "query.log": ("", lambda n: f'"GET /find?name={quote_plus(n)}&page=2 HTTP/1.1" 200', ""),
    "path.log": ("", lambda n: f"GET /users/{quote(n)}/orders 200", ""),
    "table.md": ("| Name | Role |\n|---|---|", lambda n: f"| {n} | admin |", ""),
    "tight-table.md": ("Staff\n\n|Name|Role|\n|---|---|", lambda n: f"|{n}|admin|", ""),
    "links.md": ("", lambda n: f"- [{n}](/staff/7) and **admin**", ""),
    "bold.md": ("", lambda n: f"**{n}** signed in", ""),
    "brackets.log": ("", lambda n: f"[INFO][{n}][ok]", ""),
    "bars.dat": ("", lambda n: f"7|{n}|open", ""),
    "commas.txt": ("", lambda n: _format_csv("7", n, "open"), ""),
    "semicolons.txt": ("", lambda n: f"7;{n};open", ""),
    "tabs.txt": ("", lambda n: f"7\t{n}\tOpen", ""),
    "columns.txt": ("", lambda n: f"7    {n:26}Open    Billing", ""),
    "cut-lines.txt": ("", lambda n: _format_record(n)[:-4], ""),
    "colours.log": ("", lambda n: f"\x1b[32mINFO\x1b[0m login by \x1b[1m{n}\x1b[0m", ""),
    "coloured-fields.log": ("", lambda n: f"\x1b[1m{n}\x1b[0m \x1b[32mOpen\x1b[0m", ""),
    "insert.sql": ("", lambda n: f"INSERT INTO users VALUES (7,'{n}','open');", ""),
    "insert-spaced.sql": ("", lambda n: f"INSERT INTO t (id, name) VALUES (7, '{n}');", ""),
    "elements.xml": ("<all>", lambda n: f"<p><name>{n}</name><city>Denver</city></p>", "</all>"),
    "attributes.xml": ("<all>", lambda n: f'<user id="7" name="{n}"/>', "</all>"),
    "table.html": ("<table>", lambda n: f"<tr><td>{n}</td><td>admin</td></tr>", "</table>"),
    "html-in-cell.csv": (
        "id,body",
        lambda n: _format_csv("7", f"<p>Hi <b>{n}</b>,<br/>thanks</p>"),
        "",
    ),
    "keys.jsonl": ("", lambda n: _dump_json({n: 1}), ""),
    "keys-joined.jsonl": ("", lambda n: _dump_json({n.replace(" ", "_"): 1}), ""),
    "keys-dotted.jsonl": ("", lambda n: _dump_json({n.replace(" ", ".").lower(): 1}), ""),
    "keys-first-name.jsonl": ("", lambda n: _dump_json({n.split()[0].lower(): 1}), ""),
}


def _generate_names() -> list[str]:
    """Generate names, a fifth of them Spanish so that accents get escaped."""
    names = []
    for locale, count in (("en_US", COUNT * 4 // 5), ("es_ES", COUNT // 5)):
        fake = Faker(locale)
        fake.seed_instance(0)
        names += [f"{fake.first_name().split()[0]} {fake.last_name()}" for _ in range(count)]
    return names


def _is_left(name: str, line: str) -> bool:
    """Return whether any word of `name` is left. An accent may be escaped, so it is ignored."""
    runs = (max(re.findall("[a-z]+", word), key=len) for word in name.lower().split())
    line = re.sub(r"<[A-Z_]+>|&lt;[A-Z_]+&gt;", " ", line).lower()
    return any(run in line for run in runs)


def count_names(data: Path, scratch: Path) -> Iterator[Result]:
    names, source, target = _generate_names(), scratch / "in", scratch / "out"
    source.mkdir()
    for file, (first, row, last) in KINDS.items():
        lines = filter(None, [first, *map(row, names), last])
        (source / file).write_text("\n".join(lines) + "\n")
    command = [sys.executable, "-m", "piigate_cli", "redact", source, "-o", target]
    subprocess.run(command, check=True, capture_output=True)
    for file, (first, row, _) in KINDS.items():
        text = (target / file).read_text()
        lines = text.splitlines()[len(first.splitlines()) :]
        # A row's own words, such as "stream", may hold a name's letters.
        row_words = re.compile("|".join(re.findall("[A-Za-z]{3,}", row("X X"))) or "$^")
        left = sum(
            _is_left(n, row_words.sub(" ", line)) for n, line in zip(names, lines, strict=False)
        )
        yield {"file": file, "names_left": left, "of": len(names), **_check_well_formed(file, text)}


def _check_well_formed(file: str, text: str) -> Result:
    if not file.endswith((".xml", ".html")):
        return {}
    try:
        ElementTree.fromstring(text)
    except ElementTree.ParseError:
        return {"well_formed": False}
    return {"well_formed": True}


def _count_words(text: str, masked: list[Range], labelled: list[Range]) -> Counter[str]:
    is_masked, is_labelled = (build_coverage_mask(r, len(text)) for r in (masked, labelled))
    words = [slice(*word.span()) for word in re.finditer(r"\w+", text)]
    count = sum(any(is_masked[word]) and not any(is_labelled[word]) for word in words)
    return Counter(words=len(words), unlabelled_words=count)


def _iter_masked_ranges(texts: list[str]) -> Iterator[tuple[str, list[list[Range]]]]:
    """Yield the name of each pipeline, and the ranges that it masks in each text."""
    from presidio_ext.comparison import create_offline_baseline
    from presidio_ext.redaction.analysis import analyze_texts
    from presidio_ext.redaction.strings import build_masker, load_analyzer

    analyzer = load_analyzer(None)
    results = analyze_texts(create_offline_baseline(analyzer), texts, "en")
    yield "stock", [[(result.start, result.end) for result in row] for row in results]
    for name, is_added in (("without_gate_entities", False), ("redact", True)):
        masked = build_masker(analyzer, add_gate_entities=is_added).mask_records(
            [*map(Cell, texts)]
        )
        yield name, [[finding[:2] for finding in text.findings] for text in masked]


def count_labelled(data: Path, scratch: Path) -> Iterator[Result]:
    """Count an identifier as left if any of its letters or digits is."""
    for corpus in ("nemotron_pieces", "presidio_synth", "uner_ewt", "judgments", "calls", "web"):
        rows = [row for row in load_workload(data, corpus) if row.spans is not None]
        random.Random(1).shuffle(rows)
        sizes = accumulate(len(row.record.text) for row in rows)
        rows = [row for row, size in zip(rows, sizes, strict=True) if size < SAMPLE_CHARS]
        for pipeline, ranges in _iter_masked_ranges([row.record.text for row in rows]):
            counts = Counter[str]()
            for row, masked in zip(rows, ranges, strict=True):
                is_left = build_loss_predicate(row.record.text, masked)
                left = [is_left(span.start, span.end) for span in row.spans if span.counts]
                counts.update(identifiers=len(left), left=sum(left))
                counts.update(_count_words(row.record.text, masked, [s[:2] for s in row.spans]))
            yield {"corpus": corpus, "pipeline": pipeline, **counts}


def count_source_code(data: Path, scratch: Path) -> Iterator[Result]:
    """Use a seeded sample of the modules of Python's standard library."""
    paths = sorted(Path(sysconfig.get_path("stdlib")).glob("*.py"))
    texts = [path.read_text()[:16_000] for path in random.Random(1).sample(paths, 50)]
    for pipeline, ranges in _iter_masked_ranges(texts):
        counts = (
            _count_words(text, masked, []) for text, masked in zip(texts, ranges, strict=True)
        )
        yield {"pipeline": pipeline, **sum(counts, Counter())}


def main() -> None:
    parts = {"names": count_names, "labelled": count_labelled, "source": count_source_code}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in options.only:
        with TemporaryDirectory() as scratch:
            for result in parts[name](options.data, Path(scratch)):
                print(json.dumps({"part": name} | result), flush=True)


if __name__ == "__main__":
    main()
