"""Label-preserving augmentations: name substitution, word substitution and style changes."""

import random
import re
from collections.abc import Callable

from .grammar import expand
from .kinds import Example, Piece, join_text

_PRONOUN = re.compile(
    r"\b(?:[Hh]e|[Ss]he|him|me|[Ss]omeone|[Tt]he (?:patient|customer|user|[Bb]orrower))"
    r"\b(?!['\u2019])"
)
_NOUN_PHRASE = re.compile(r"(?<=\b(?:by|of|to|in) )the \w+|(?<=\b[Tt]he )\w+(?= [a-z]{4})")
_CLAUSE_END = re.compile(r"(?<=[a-z]{2})(?=[,.?!](?: |$))")
_LONG_WORD = re.compile(r"\b[a-z]{4,}\b")
# Maps a kind to its substitution rate and grammar rule.
_SWAPS = {
    "handle": (1.0, "{chat_name}"),
    "town": (0.6, "{town}"),
    "LOCATION": (0.2, "{region}"),
    "NRP": (0.3, "{group}"),
    "ORGANIZATION": (0.1, "{company}"),
}


def augment_piece(piece: Piece) -> Example:
    """Replace real names with generated ones, or at random add a name or typo to clean text."""
    text, kind = piece
    if kind == "clean":
        return _augment_clean_text(text)
    if kind == "PERSON" and text.istitle() and random.random() < 0.04:
        return expand("{nickname}")
    rate, rule = (1.0, _choose_name_rule(text)) if kind == "PERSON" else _SWAPS.get(kind, (0.0, ""))
    if random.random() >= rate:
        return [piece]
    replacement = join_text(expand(rule))
    if kind == "handle":
        return [("@" * text.startswith("@") + replacement, kind)]
    return [
        (
            replacement.lower()
            if text.islower()
            else replacement.upper()
            if text.isupper()
            else replacement,
            kind,
        )
    ]


def _choose_name_rule(name: str) -> str:
    if " " in name.strip():
        return "{person}"
    return "{plain_name}" if random.random() < 0.89 else "{word_name}"


def _augment_clean_text(text: str) -> Example:
    draw = random.random()
    if draw < 0.15 and (match := _PRONOUN.search(text)):
        rule = "{someone}"
    elif 0.95 < draw < 0.965 and (match := _CLAUSE_END.search(text)):
        rule = ", {plain_name}"
    elif draw > 0.98 and (match := _NOUN_PHRASE.search(text)):
        rule = "<{plain_name}|{town}>"
    else:
        return [(_LONG_WORD.sub(_perturb_word, text) if 0.15 < draw < 0.3 else text, "clean")]
    return [(text[: match.start()], "clean"), *expand(rule), (text[match.end() :], "clean")]


def _perturb_word(match: re.Match[str]) -> str:
    """Insert a rare word or a typo at random, since the corpora have too few of both."""
    word, draw = match[0], random.random()
    if draw < 0.8:
        return word
    if draw < 0.9:
        return join_text(expand("{rare_word}"))
    index = random.randrange(1, len(word) - 1)
    typos = ["", word[index] * 2, word[index] * 4, word[index] + random.choice("aeiou")]
    return word[:index] + random.choice(typos) + word[index + 1 :]


def format_as_sentence(example: Example) -> Example:
    (text, kind), last = example[0], join_text(example)[-1:]
    if kind == "generated" and random.random() < 0.6:
        example = [(text[:1].upper() + text[1:], kind), *example[1:]]
    return [*example, (".", "generated")] if last.isalnum() and random.random() < 0.4 else example


def _get_caseless_kind(text: str, kind: str) -> str:
    is_us = kind == "LOCATION" and text.endswith("US")
    return "maybe_name" if kind in ("nickname", "word_town") or is_us else kind


def _apply_case(example: Example, style: Callable[[str], str]) -> Example:
    return [(style(text), _get_caseless_kind(text, kind)) for text, kind in example]


def _strip_punctuation(example: Example) -> Example:
    return [
        (re.sub(r"[.,!?']", "", text) if kind in ("clean", "generated") else text, kind)
        for text, kind in example
    ]


def apply_random_style(example: Example) -> Example:
    """Vary case, punctuation and the spaces around it, as users and tokenized corpora do."""
    draw = random.random()
    if draw < 0.16:
        style = str.lower if draw < 0.11 else str.upper if draw < 0.145 else str.title
        return _apply_case(example, style)
    if draw < 0.2:
        return [(re.sub(r"(n't|'s|[.,!?:;)])", r" \1", text), kind) for text, kind in example]
    if draw < 0.22:
        return _strip_punctuation(example)
    if draw < 0.26:
        # Imitate speech recognizer output.
        return _strip_punctuation(_apply_case(example, str.lower))
    if draw < 0.29:
        style = random.choice([str.upper, str.lower, str.lower])
        return [
            (style(text) if kind in ("PERSON", "town") else text, kind) for text, kind in example
        ]
    return example
