"""Formats a command's report as text."""

from collections.abc import Mapping, Sequence
from typing import Any

_PERCENT_SUFFIXES = ("rate", "rate_upper", "bound", "skipped", "share", "accuracy", "confidence")


def format_text(report: Mapping[str, Any], indent: str = "") -> str:
    lines = []
    for name, value in sorted(report.items(), key=lambda item: item[0] != "verdict"):
        title = f"{indent}{name.replace('_', ' ')}:"
        if name == "provenance":
            continue
        if name == "characters_skipped_share":
            lines.append(f"{indent}share of the text examined: {1 - value:.0%}")
        elif name in ("reasons", "replaced") and value:
            lines += [
                title,
                *(f"{indent}  {count:>7}  {reason}" for reason, count in value.items()),
            ]
        elif isinstance(value, Mapping) and value:
            lines += [title, format_text(value, indent + "  ")]
        elif value and isinstance(value, list) and isinstance(value[0], Mapping):
            lines += [title, *(f"{indent}  {line}" for line in _format_table(value))]
        else:
            lines.append(f"{title} {_format_value(name, value)}")
    return "\n".join(lines)


def _format_value(name: str, value: Any) -> str:
    if isinstance(value, float):
        return f"{100 * value:.3g}%" if name.endswith(_PERCENT_SUFFIXES) else f"{value:.4g}"
    if isinstance(value, list):
        return ", ".join(_format_value(name, item) for item in value) or "-"
    # A value from the user's file must not carry terminal escapes.
    return (
        "-" if value in (None, {}) else "".join(c if c.isprintable() else " " for c in str(value))
    )


def _format_table(rows: Sequence[Mapping[str, Any]]) -> list[str]:
    cells = [
        [name.replace("_", " ") for name in rows[0]],
        *([_format_value(*cell) for cell in row.items()] for row in rows),
    ]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    return ["  ".join(map(str.ljust, row, widths, strict=True)).rstrip() for row in cells]
