"""Generated forms and machine records, with and without PII."""

import random
import re

from .grammar import choose_alternative, expand
from .kinds import Example, join_text

# Prefix, field template (K is the key, V the value, Q the quoted value), separator and suffix.
_LAYOUTS = [
    ("{", '"K":Q', ",", "}"),
    ('{"N": {', '"K": Q', ", ", "}}"),
    ("{\n", '  "K": Q', ",\n", "\n}"),
    ("{", "'K': Q", ", ", "}"),
    ("<N>", "<K>V</K>", "", "</N>"),
    ("<N>\n", "  <K>V</K>", "\n", "\n</N>"),
    ("<N ", 'K="V"', " ", "/>"),
    ("<table>", "<tr><td>K</td><td>V</td></tr>", "", "</table>"),
    ("<dl>", "<dt>K</dt><dd>V</dd>", "\n", "</dl>"),
    ("<tr>", "<td>V</td>", "", "</tr>"),
    ("", '<input name="K" value="V">', "\n", ""),
    ("INSERT INTO N VALUES (", "Q", ", ", ");"),
    ("insert into N values (", "Q", ",", ")"),
    ("UPDATE N SET ", "K = Q", ", ", ";"),
    ("SELECT * FROM N WHERE ", "K=Q", " AND ", ";"),
    ("", "K=V", " ", ""),
    ("INFO [N] ", "K=V", " ", ""),
    ("GET /N?", "K=V", "&", " HTTP/1.1"),
    ("N(", "K=Q", ", ", ")"),
    ("N:\n", "  K: V", "\n", ""),
    ("H\n", "V", ",", ""),
    ("H\n", "V", ";", ""),
    ("H\n", "V", "\t", ""),
    ("", "V", ",", ""),
    ("", "V", "|", ""),
]
_FORM_LAYOUTS = [
    ("", "K: V", "\n", ""),
    ("", "K: V", ", ", ""),
    ("", "**K:** V", "\n", ""),
    ("", "**K**: V", "\n", ""),
    ("", "- K: V", "\n", ""),
    ("**N**\n", "- **K:** V", "\n", ""),
    ("### N\n", "- **K**: V", "\n", ""),
    ("", "**K:**\nV", "\n\n", ""),
    ("N\n", "K - V", "\n", ""),
    ("", "K V", " ", ""),
    ("", "| K | V |", "\n", ""),
    ("| H |\n|---|---|\n| ", "V", " | ", " |"),
]


def _format_key(words: list[str], style: int) -> str:
    camel = words[0] + "".join(word.title() for word in words[1:])
    return [
        "_".join(words),
        "-".join(words),
        camel,
        "_".join(words).upper(),
        camel[:1].upper() + camel[1:],
    ][style]


def _generate_field(is_pii: bool) -> tuple[str, Example]:
    is_blank = not is_pii and random.random() < 0.2
    key, value = choose_alternative("pii_field" if is_pii or is_blank else "clean_field").split(
        " = "
    )
    return join_text(expand(key)), expand("{blank}" if is_blank else value)


def generate_record(with_pii: bool) -> Example:
    field_count = random.choice([1, 1, 2, 2, 3, 4, 6])
    pii_index = random.randrange(field_count) if with_pii else None
    fields = [_generate_field(index == pii_index) for index in range(field_count)]
    if random.random() < 0.5:
        prefix, layout, separator, suffix = random.choice(_FORM_LAYOUTS)
        title = join_text(expand("{heading}"))
        style = random.choice([str.title, str.title, str.capitalize, str.upper])
        keys = [key if key.isupper() else style(key) for key, _ in fields]
    else:
        prefix, layout, separator, suffix = random.choice(_LAYOUTS)
        title = join_text(expand("{table_name}"))
        case = random.choice([0, 0, 0, 1, 2, 2, 3, 4])
        keys = [_format_key(key.lower().split(), case) for key, _ in fields]
    quote = "'" if "'" in layout or ('"' not in layout and random.random() < 0.7) else '"'

    def render(template: str, key: str = "") -> tuple[str, str]:
        parts = {"N": title, "H": separator.join(keys), "K": key}
        return re.sub(r"\b[NHK]\b", lambda part: parts[part[0]], template), "generated"

    pieces = [render(prefix)]
    for key, (_, value) in zip(keys, fields, strict=True):
        is_unquoted = join_text(value).isdigit() and random.random() < 0.7
        before, after = layout.replace("Q", "V" if is_unquoted else f"{quote}V{quote}").split("V")
        pieces += [render(before, key), *value, render(after, key), (separator, "generated")]
    return [*pieces[:-1], render(suffix)]


def generate_hl7_segment(with_pii: bool) -> Example:
    """Generate an HL7 segment. Its rules use `!` for `|`, which the grammar reserves."""
    pieces = expand("{hl7_pii}" if with_pii else "{hl7_clean}")
    return [(text.replace("!", "|").upper(), kind) for text, kind in pieces]


def generate_log_lines() -> Example:
    """Generate log lines. All their dates are labelled, so other numbers are date negatives."""
    return [(text, "machine" if kind == "generated" else kind) for text, kind in expand("{log}")]
