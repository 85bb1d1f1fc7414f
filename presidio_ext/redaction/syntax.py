"""Finds the syntax that stands between words, whatever the format."""

import re
from collections.abc import Iterable

from spacy_piigate.data.cells import Edit, splice
from spacy_piigate.ranges import Range

# NER reads a list best. A bar or a line break in its place loses more names.
SEPARATOR = ", "

# What stands for each character of a tag, a colour code or emphasis, and a gap between columns.
_TAG, _STYLE, _GAP = "\0", "\1", "\2"
_COLOUR = re.compile(r"(?:\x1b|#033|\^\[)(?:\[[0-9;?]*[A-Za-z]|\(B)")
_EMPHASIS = re.compile(r"</?(?:b|i|u|em|strong|mark)>", re.IGNORECASE)
# A short line whose columns are set apart by spaces.
_ALIGNED_LINE = re.compile(r"^(?=.{0,200}[^\s.!?:,] {3,200}\S).{1,250}$", re.MULTILINE)
_GAPS = re.compile(f"{_GAP}+")
_SPACES = re.compile(r"(?<=\S) {2,}+(?=\S)")
_CAPITALISED = r"[A-ZÀ-Þ][\w.'-]*(?: [A-ZÀ-Þ][\w'-]*){1,3}"
# Words that are set off, as in **Ana Ruiz** or /home/Ana Ruiz/, or quoted as a list's item is.
_SET_OFF = re.compile(rf"([\[<*`#^/]\*?| - )({_CAPITALISED})([\]>*`#^/]\*?| - )")
_ITEM = re.compile(rf"""(["'])({_CAPITALISED})(\1)(?=,?\r?$|, ["'\d]|\]| <)""", re.MULTILINE)

# A pattern that opens with a set of characters is searched for several times faster.
_ANY_SYNTAX = re.compile(
    r"""[^A-Za-z0-9 \n.!’]
    (?: (?<=[^\w,?'-]|_) | (?<=[,?])\S | (?<=')(?<!\w'(?=\w)) | (?<=[ ]-)[ ] )""",
    re.VERBOSE,
)
_MARK = r"""[\x00-\x08\t\x1f|{}\\"'`()\[\]<>=,;:?&]
    (?<!\w\w'(?=\w)) (?<![^\WbuNE]'(?=\w))  # O'Brien, but not the prefix of b'Marta'
    (?<!\((?=\d{1,4}\))) (?<!\d\)(?=[ -]?\d))  # (212) 555-0123
    (?<!\d,(?=\d{3}(?![\d-])))  # 1,234
    (?<![^"']:)  # 10:30
"""
_RUN = re.compile(rf"{_MARK}(?:[ ]*+{_MARK})*+[ ]*", re.VERBOSE)
# What prose does not hold. On a line that has any of it, every quote and bracket is syntax.
_STRUCTURE = re.compile(
    r"""[\x00\x02\x1f|{}\\] | =(?<=\w=)\S | \t(?<=\S\t) | \]\(
      | "(?:[,;]["\d]|:) | '(?:[,;:]\s?)N?' | \((?:\d+,\s?)?N?'""",
    re.VERBOSE,
)
_PUNCTUATION = re.compile(r"[,?&] +")
_MAY_BE_GLUED = re.compile(r"""[\x01,;"`()\[\]<>=?](?:(?<=\x01)|(?<=\S.)[\w+(])""")
# Syntax with a word hard against each side, as in `7,Ana` or `user(Ana`.
_GLUED = re.compile(r"(?<=[\w.])(?:[,;]++(?=[\w+(])|[^\w\s'&]++(?=[A-Z]))")
_LINE = re.compile(r"[^\r\n]+")
# Robert_Chen, but not a handle such as The_DeeJ.
_JOINED_NAME = re.compile(r"_(?<=[a-z]_)(?=[A-Z][a-z]++(?![A-Z]))")
_PRESERVED = re.compile(r"""(?:[\x00\x01\x08\t|{}\\"\[\]<>'](?<!\w'(?=\w)))++""")


def has_syntax(text: str) -> bool:
    """Return False for most prose, and True wherever a view could differ from `text`."""
    return "   " in text or _ANY_SYNTAX.search(text) is not None


def blank_syntax(text: str, tags: Iterable[Range]) -> str:
    """Return `text` with a marker in place of each character of syntax that resembles words."""
    edits = (
        (start, end, (_STYLE if _EMPHASIS.fullmatch(text, start, end) else _TAG) * (end - start))
        for start, end in tags
    )
    # Hive separates its fields with the character that marks a style here.
    text = splice(text.replace(_STYLE, _TAG), edits)
    text = _COLOUR.sub(lambda code: _STYLE * len(code[0]), text)
    for pattern in (_SET_OFF, _ITEM):
        text = pattern.sub(lambda m: _GAP * len(m[1]) + m[2] + _GAP * len(m[3]), text)
    return _ALIGNED_LINE.sub(_mark_gaps, text) if "   " in text else text


def _mark_gaps(line: re.Match[str]) -> str:
    return _SPACES.sub(lambda spaces: _GAP * len(spaces[0]), line[0])


def find_separators(text: str) -> list[Edit]:
    """Return the edits that separate the words of a blanked `text`."""
    edits = [(*match.span(), " ") for match in _JOINED_NAME.finditer(text)]
    for line in _LINE.finditer(text):
        is_structured = bool(_STRUCTURE.search(text, *line.span()))
        if not (is_structured or _MAY_BE_GLUED.search(text, *line.span())):
            continue
        for run in _RUN.finditer(text, *line.span()):
            start, end = run.span()
            if _is_syntax(run, is_structured):
                while start > line.start() and text[start - 1] == " ":
                    start -= 1
                # A style that only starts or ends may do so within a name or a number.
                is_within = line.start() < start and end < line.end()
                is_style = not run[0].rstrip(" ").strip(_STYLE)
                edits.append((start, end, " " if is_style and is_within else SEPARATOR))
    return sorted(edits)


def _is_syntax(run: re.Match[str], is_structured: bool) -> bool:
    if is_structured or _STYLE in run[0]:
        return not _PUNCTUATION.fullmatch(run[0])
    return _GLUED.match(run.string, run.start(), run.end() + 1) is not None


def find_marks(blanked: str, text: str) -> list[Range]:
    """Return the ranges of tags, colour codes, quotes, brackets and bars in `text`."""
    blanked = _GAPS.sub(lambda gap: text[gap.start() : gap.end()], blanked)
    return [mark.span() for mark in _PRESERVED.finditer(blanked)]
