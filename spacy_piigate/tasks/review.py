"""Review files, in which a user or a stronger NER marks lost or threshold-setting findings."""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from io import StringIO
from pathlib import Path
from typing import NamedTuple

from ..atomic import check_writable
from ..data.labelled import compute_fingerprint, parse_boolean
from ..data.reader import iter_source_records
from ..data.source import Source
from ..data.writer import get_output_format, write_rows
from ..errors import GateError

Reviewer = Callable[[list[str]], Iterable[Sequence[tuple[int, int, str]]]]
"""Maps texts to the start, end and label of each text's entities."""

_CONTEXT_CHARS = 100
_MARKS = {"real": True, "false alarm": False}


class ReviewItem(NamedTuple):
    """A finding with its surrounding text. `key` is stable across runs and commands."""

    key: str
    label: str
    before: str
    entity_text: str
    after: str

    @staticmethod
    def from_text(text: str, start: int, end: int, label: str) -> ReviewItem:
        key = f"f{compute_fingerprint((text, start, end, label)):x}"
        before = text[max(start - _CONTEXT_CHARS, 0) : start]
        after = text[end : end + _CONTEXT_CHARS]
        return ReviewItem(key, label, before, text[start:end], after)


def run_review(
    rows: Sequence[ReviewItem], path: Path | None, reviewer: Reviewer | None
) -> dict[str, bool]:
    """Return whether each marked finding is real, by key. An existing `path` is not modified."""
    marks = _read_marks(path, {row.key for row in rows}) if path and path.exists() else {}
    if reviewer and (unmarked := [row for row in rows if row.key not in marks]):
        predictions = reviewer([row.before + row.entity_text + row.after for row in unmarked])
        for row, entities in zip(unmarked, predictions, strict=True):
            start, end = len(row.before), len(row.before + row.entity_text)
            marks[row.key] = any(a < end and b > start for a, b, _ in entities)
    if path and not path.exists():
        write_review(rows, marks, path)
    return marks


def check_new_review(path: Path, other_output: Path | None) -> None:
    """Validate `path` before the expensive steps. An existing review may contain marks."""
    has_rows = path.exists() and path.stat().st_size > 0
    if has_rows or (other_output and path.resolve() == other_output.resolve()):
        raise GateError(f"The review would overwrite {path}. Name a new file.")
    get_output_format(path)
    check_writable(path)


def write_review(rows: Iterable[ReviewItem], marks: Mapping[str, bool], path: Path) -> None:
    lines = (
        {
            "real": {True: "yes", False: "no", None: ""}[marks.get(row.key)],
            "type": row.label,
            "finding": row.entity_text,
            "context": f"{row.before}[[{row.entity_text}]]{row.after}",
            "key": row.key,
        }
        for row in rows
    )
    write_rows(lines, path)


class _ReviewFile(Source):
    """Ignores the code page that a spreadsheet saved it in, since marks and keys are ASCII."""

    def iter_lines(self) -> Iterator[str]:
        with self.open() as binary:
            text = binary.read().decode("utf-8-sig", errors="replace")
        if "\0" in text:
            raise GateError(f"{self.path} is not plain text. Save it again, as CSV UTF-8.")
        return iter(StringIO(text, newline=""))


def _read_marks(path: Path, keys: set[str]) -> dict[str, bool]:
    marks, file_keys = {}, set()
    for record in iter_source_records(_ReviewFile(path, requested_columns=["key"])):
        key = record.text.strip().lower()
        file_keys.add(key)
        mark = _MARKS.get(str(record.get("real")).strip().lower())
        if (mark := parse_boolean(record, "real") if mark is None else mark) is not None:
            marks[key] = mark
    if keys and file_keys and file_keys.isdisjoint(keys):
        raise GateError(
            f"{path} has none of the findings that set these thresholds, so it is the review of "
            "other data or settings. Name a new file, which will be written."
        )
    return marks
