"""Tells keys that are people from technical ones. A NER takes many of either kind for names."""

import re
from collections.abc import Iterable

from spacy_piigate.data.column_names import is_known_name, split_words

from ..gating.gate_entities import GATE_TYPES, get_bundled_gate

# As programmers spell keys. `Robert` and `Robert Chen` are ordinary text.
IDENTIFIER = re.compile(r"(?![A-Z][a-z]+$)[A-Za-z_$@#][\w.$@/:-]*", re.ASCII)
_LOWER_CASE_NAME = re.compile(r"[a-z]+(?:[._][a-z]+){0,2}")
_DOTTED_NAME = re.compile(r"[\w.-]+")


def select_possible_names(words: Iterable[str]) -> set[str]:
    """Return those of `words` that the gate flags even as the key of a JSON object."""
    words = [word for word in dict.fromkeys(words) if not is_known_name(word)]
    if not words:
        return set()
    texts = [f'{{"id": 1, "{word}": 2}}' for word in words]
    pairs = zip(words, get_bundled_gate().decide_types(texts, GATE_TYPES), strict=True)
    return {word for word, d in pairs if d.possible_persons or d.names or d.entities}


def spell_as_name(key: str) -> str | None:
    """Return `John Smith` for `john.smith`, and None for a key such as `user_role`."""
    if _LOWER_CASE_NAME.fullmatch(key) and not any(map(is_known_name, split_words(key))):
        return re.sub("[._]", " ", key).title()
    return None


def is_false_url(key: str, url_end: int) -> bool:
    """Presidio finds the URL `http.me` in `http.method`, and takes `trace.id` for one."""
    is_cut_short = url_end < len(key)
    has_usual_end = key.lower().endswith((".id", ".name", ".info", ".group"))
    return bool(_DOTTED_NAME.fullmatch(key)) and (is_cut_short or has_usual_end)
