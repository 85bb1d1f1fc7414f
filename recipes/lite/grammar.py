"""Expands the rules in `phrases/` into examples.

A rule is a `[name]` line and its alternatives, one a line or several separated by ` | `. With
`[name:kind]`, all that it yields has that kind. In an alternative, `<a|b>` is a choice, `{name}`
another rule or a slot of `values.py`, `{3-9}` a number, `{=A##}` a random string, and
`{~ a b}` one of the words, other than names, whose vectors lie near those of a and b.
`{^ a b}` is such a word with a capital, and may be a name.
"""

import random
import re
from functools import cache
from pathlib import Path

from .gazetteer import load_known_names
from .kinds import Example, join_text
from .values import SLOTS, generate_from_pattern
from .vectors import load_word_vectors

_CHOICE = re.compile(r"<([^<>]*)>")
_SEPARATOR = re.compile(r" \| (?![^<]*>)")
_SLOT = re.compile(r"\{([^{}]+)\}")
_NEIGHBOUR_COUNT = 250
# Using more frequent words as names would teach that any sentence's first word is a name.
_MIN_NAME_RANK = 1000


@cache
def _load_rules() -> dict[str, tuple[str, list[str]]]:
    rules: dict[str, tuple[str, list[str]]] = {}
    for path in sorted(Path(__file__).with_name("phrases").glob("*.txt")):
        for line in filter(None, path.read_text(encoding="utf-8").splitlines()):
            if header := re.fullmatch(r"\[(\w+):?(\w*)\]", line):
                alternatives: list[str] = []
                rules[header[1]] = (header[2], alternatives)
            else:
                alternatives += _SEPARATOR.split(line.replace("\\n", "\n"))
    return rules


@cache
def _find_capitalized_neighbours(seeds: str) -> list[str]:
    neighbours = load_word_vectors().find_nearest(seeds.split(), _NEIGHBOUR_COUNT // 3)
    return [
        w.title()
        for w in neighbours
        if w.isalpha() and load_word_vectors().get_rank(w) > _MIN_NAME_RANK
    ]


@cache
def _find_neighbours(seeds: str) -> list[str]:
    vectors = load_word_vectors()
    neighbours = [
        w
        for w in vectors.find_nearest(seeds.split(), _NEIGHBOUR_COUNT)
        if w.title() not in load_known_names()
    ]
    return [word.title() if vectors.is_proper(word) else word for word in neighbours]


def choose_alternative(rule: str) -> str:
    return random.choice(_load_rules()[rule][1])


def expand(template: str) -> Example:
    while _CHOICE.search(template):
        template = _CHOICE.sub(lambda choice: random.choice(choice[1].split("|")), template)
    pieces: Example = []
    for index, part in enumerate(_SLOT.split(template)):
        if part:
            pieces += _fill_slot(part) if index % 2 else [(part, "generated")]
    return pieces


def _fill_slot(slot: str) -> Example:
    if slot in _load_rules():
        kind, pieces = _load_rules()[slot][0], expand(choose_alternative(slot))
        return [(join_text(pieces), kind)] if kind else pieces
    if slot in SLOTS:
        text = SLOTS[slot]()
    elif slot[0] == "=":
        text = generate_from_pattern(slot[1:])
    elif slot[0] == "~":
        text = random.choice(_find_neighbours(slot[1:]))
    elif slot[0] == "^":
        text = random.choice(_find_capitalized_neighbours(slot[1:]))
    else:
        text = str(random.randint(*map(int, slot.split("-"))))
    return [(text, "generated")]
