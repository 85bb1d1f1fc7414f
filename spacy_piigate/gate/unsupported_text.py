"""Characters that a gate was not built for. The NER always reads around them."""

import unicodedata
from collections.abc import Iterator
from functools import cache

import regex

from ..errors import GateError

UNSUPPORTED_MARGIN_CHARS = 80
"""The margin around an unsupported character: about the receptive field of `lite`."""

_CONTROL_TOKEN = regex.compile(r"<\|\w{1,40}\|>")
_NON_LETTERS = r"\t\n\r -@\[-`{-~\xa0-\xac\xae-\xbf\xd7\u2010-\u2027"
_LATIN = r"A-Za-z\xc0-\u024f\u02bc\u1e00-\u1eff"
# One Greek letter is a symbol, as in "TNF-α". Two are a word.
_GREEK_WORD = regex.compile(r"[\u0370-\u03ff]{2}|(?<=[A-Za-z])[\u0370-\u03ff](?=[a-z])")
_EMOJI_MODIFIERS = "\u200d\ufe0e\ufe0f\u20e3"


@cache
def compile_unusual_character_pattern(scripts: tuple[str, ...]) -> regex.Pattern[str]:
    letters = (_LATIN if name == "Latin" else rf"\p{{Script={name}}}" for name in scripts)
    try:
        return regex.compile(f"[^{_NON_LETTERS}{''.join(letters)}]")
    except regex.error:
        raise GateError(
            f"Not all of this gate's scripts are known: {', '.join(scripts)}. Use Unicode's names "
            "for them, such as Latin or Cyrillic."
        ) from None


def find_unsupported_characters(
    text: str, scripts: tuple[str, ...] = ("Latin",)
) -> Iterator[tuple[int, str]]:
    """Yield each offset in `text` around which the scores are not valid, with the reason."""
    if "<|" in text:
        yield from ((match.start(), "control_token") for match in _CONTROL_TOKEN.finditer(text))
    if "Latin" in scripts and text.isascii() and text.isprintable():
        return
    offset, pattern = 0, compile_unusual_character_pattern(scripts)
    while match := pattern.search(text, offset):
        offset = match.end()
        if reason := _get_reason(text, match.start()):
            yield match.start(), reason
            offset += UNSUPPORTED_MARGIN_CHARS // 4


def _get_reason(text: str, offset: int) -> str | None:
    character = text[offset]
    category = unicodedata.category(character)
    if "\u0370" <= character <= "\u03ff" and category[0] == "L":
        return (
            "other_language" if _GREEK_WORD.search(text, max(offset - 1, 0), offset + 2) else None
        )
    if category[0] == "L":
        nfkc = unicodedata.normalize("NFKC", character)
        return "odd_characters" if nfkc != character and nfkc.isascii() else "other_language"
    if character in _EMOJI_MODIFIERS and not text[offset - 1].isalpha():
        return None
    is_enclosed = "LATIN" in unicodedata.name(character, "") or "\u2800" <= character <= "\u28ff"
    return "odd_characters" if category[0] in "CM" or category == "Nd" or is_enclosed else None
