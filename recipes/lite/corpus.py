"""Loads corpus files as annotated passages."""

import gzip
import json
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path
from typing import Any

from spacy_piigate.ranges import iter_passages

Row = dict[str, Any]

# More text from one corpus has diminishing returns, and the teachers are slow.
_DEFAULT_MAX_CHARS = 2_500_000
_MAX_CHARS_BY_CORPUS = {
    "ubuntu_chat": 5_000_000,
    **dict.fromkeys(["factbook", "fhir_synthea", "gsm8k", "cfpb_regulations"], 600_000),
}


def load_rows(path: Path) -> list[Row]:
    with gzip.open(path, "rt", encoding="utf-8") as lines:
        return [json.loads(line) for line in lines]


def load_or_compute(path: Path, compute: Callable[[], Iterable[Row]]) -> list[Row]:
    """Cache the rows of `compute` at `path`, so that an interrupted run can resume."""
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        lines = "".join(json.dumps(row) + "\n" for row in compute())
        temporary_path = path.with_suffix(".part")
        temporary_path.write_bytes(gzip.compress(lines.encode(), 1))
        temporary_path.replace(path)
    return load_rows(path)


def get_corpus_name(path: Path) -> str:
    return path.name.split(".")[0]


def sample_corpus(path: Path) -> list[Row]:
    """Return evenly spaced passages of a corpus, up to about its character limit."""
    rows = list(_iter_passages(path))
    size = sum(len(row["text"]) for row in rows)
    return rows[
        :: max(round(size / _MAX_CHARS_BY_CORPUS.get(get_corpus_name(path), _DEFAULT_MAX_CHARS)), 1)
    ]


def _iter_passages(path: Path) -> Iterator[Row]:
    """Yield the distinct passages of a corpus, each with its record id and source spans."""
    seen = set()
    for row in load_rows(path):
        full_text = row["text"]
        for start, end in iter_passages(full_text, 600, heading_chars=0):
            text = full_text[start:end].rstrip()
            if not text or text in seen:
                continue
            seen.add(text)
            spans = [
                [
                    max(s["start"] - start, 0),
                    min(s["end"] - start, len(text)),
                    s["label"],
                    s.get("counts"),
                ]
                for s in row["spans"] or []
                if s["start"] < end and s["end"] > start
            ]
            record = str(row["meta"].get("doc", row["id"]))
            yield {"corpus": get_corpus_name(path), "record": record, "text": text, "spans": spans}
