"""Detection of a text file's format from its first lines."""

import json
import re
from collections.abc import Sequence

from . import FORMATS, Format
from .csv_dialect import is_table

_JSON_START = re.compile(r'\s*(?:(?:\[\s*){0,9}\{\s*"[^"\n]*"\s*:|\[\s*"[^"\n]*"\s*,)')


def detect_format(head: list[str], requested_columns: Sequence[str], is_stdin: bool) -> Format:
    """Return the format of a file that has no known suffix, and starts with the lines `head`."""
    prefix = "".join(head).lstrip()
    if _JSON_START.match(prefix):
        return _detect_json_layout(head) if _is_json_prefix(prefix) else FORMATS["text"]
    is_csv = (is_stdin and requested_columns) or is_table(head, requested_columns)
    return FORMATS["csv" if is_csv else "text"]


def refine_format(declared: Format, head: list[str], is_explicit: bool) -> Format:
    """Return `declared`, unless `head` shows that JSON and JSON Lines were confused."""
    if declared.name == "json" and not is_explicit:
        return _detect_json_layout(head)
    is_array = declared.name == "jsonl" and "".join(head).lstrip().startswith("[")
    return FORMATS["json"] if is_array else declared


def _is_json_prefix(prefix: str) -> bool:
    """Return False for a log whose lines are truncated JSON, or only start with JSON."""
    try:
        end = json.JSONDecoder().raw_decode(prefix)[1]
    except (ValueError, RecursionError) as error:
        return not prefix[getattr(error, "pos", 0) :].strip()
    return not prefix[end:].partition("\n")[0].strip()


def _detect_json_layout(head: list[str]) -> Format:
    first, *others = [line.strip() for line in head if line.strip()] or [""]
    return FORMATS["jsonl" if others and first.startswith("{") and first.endswith("}") else "json"]
