"""Case and accent transformations of a text, which preserve the teacher's findings."""

import re
import unicodedata
from collections.abc import Callable, Sequence
from dataclasses import replace
from itertools import accumulate, pairwise

from ...data.labelled import Labelled
from ...data.record import Record
from ...ranges import Range

Form = Callable[[str], str]

# Diacritics only: the vowel signs of other scripts function as letters.
_ACCENTS = re.compile("[\u0300-\u036f]")
# These have no Unicode decomposition, but users replace them on an ASCII keyboard.
_ASCII_FALLBACKS = str.maketrans("øØłŁđĐı", "oOlLdDi") | str.maketrans(
    {"æ": "ae", "Æ": "Ae", "œ": "oe", "Œ": "Oe", "ß": "ss"}
)


def strip_accents(text: str) -> str:
    stripped = _ACCENTS.sub("", unicodedata.normalize("NFD", text))
    return unicodedata.normalize("NFC", stripped).translate(_ASCII_FALLBACKS)


AS_WRITTEN = "as written"
FORMS: dict[str, Form] = {
    AS_WRITTEN: str,
    "lower case": str.lower,
    "capitals": str.upper,
    "no accents": strip_accents,
}


def transform_text(text: str, ranges: Sequence[Range], form: Form) -> tuple[str, list[Range]]:
    """Apply `form` to `text`, and remap `ranges`, since one letter may become two."""
    boundaries = sorted({0, len(text)}.union(*ranges))
    parts = [form(text[start:end]) for start, end in pairwise(boundaries)]
    new_offsets = dict(zip(boundaries, accumulate(map(len, parts), initial=0), strict=True))
    return "".join(parts), [(new_offsets[start], new_offsets[end]) for start, end in ranges]


def transform_row(row: Labelled, form: Form) -> Labelled:
    spans = row.spans or []
    text, ranges = transform_text(row.record.text, [(span.start, span.end) for span in spans], form)
    new_spans = [
        span._replace(start=start, end=end)
        for span, (start, end) in zip(spans, ranges, strict=True)
    ]
    return replace(
        row, record=Record({"": text}, "", row.record.source, row.record.line), spans=new_spans
    )
