"""A training example is a list of pieces of text. Each has a kind, which sets its targets."""

from itertools import accumulate

import numpy as np

from spacy_piigate.gate.entities import ENTITY_TYPES, PII
from spacy_piigate.scorers import FOREIGN
from spacy_piigate.scorers.lite.words import TOKEN
from spacy_piigate.tasks.learn.loop import IGNORED, NEGATIVE, POSITIVE, TrainingExample

Piece = tuple[str, str]
Example = list[Piece]

OUTPUTS = (PII, *ENTITY_TYPES, FOREIGN)
OUTPUT_WEIGHTS = dict.fromkeys(OUTPUTS, 0.8) | {
    PII: 1.5,
    "PERSON": 2.0,
    "LOCATION": 1.4,
    "ORGANIZATION": 0.5,
    "MISC": 0.25,
    FOREIGN: 1.2,
}

_NAMES = "PII PERSON LOCATION ORGANIZATION MISC"
_NUMBERS = "PHONE_NUMBER CREDIT_CARD US_SSN IBAN_CODE IP_ADDRESS DATE_TIME"
_UNLABELLED = "DATE_TIME ORGANIZATION MISC"
# Maps a kind to its positive outputs and its ignored outputs. All other outputs are negative.
_KINDS = {
    "clean": ("", ""),
    "generated": ("", _UNLABELLED),
    "machine": ("", "ORGANIZATION MISC"),
    "PERSON": ("PII PERSON", "LOCATION ORGANIZATION ID"),
    # A name that differs from a common word only by capitalization.
    "nickname": ("PII PERSON", "LOCATION ORGANIZATION ID"),
    "town": ("PII LOCATION", "PERSON ORGANIZATION"),
    "word_town": ("PII LOCATION", "PERSON ORGANIZATION"),
    "street": ("PII LOCATION", f"PERSON ID FOREIGN {_UNLABELLED}"),
    "LOCATION": ("LOCATION", ""),
    "place": ("LOCATION", _NAMES),
    "DATE_TIME": ("DATE_TIME", ""),
    "AGE": ("AGE DATE_TIME", ""),
    "great_age": ("PII AGE DATE_OF_BIRTH DATE_TIME", ""),
    "DATE_OF_BIRTH": ("PII DATE_OF_BIRTH DATE_TIME", "ID"),
    "NRP": ("NRP MISC", ""),
    "ORGANIZATION": ("ORGANIZATION", "MISC"),
    "named_body": ("ORGANIZATION", _NAMES),
    "MISC": ("MISC", "ORGANIZATION"),
    "EMAIL_ADDRESS": ("PII EMAIL_ADDRESS", "URL"),
    "URL": ("PII URL", "IP_ADDRESS"),
    # NER masks a handle as a person, if at all.
    "handle": ("PII PERSON ID", _NAMES),
    "ID": ("PII ID", f"{_NAMES} {_NUMBERS} DATE_OF_BIRTH"),
    "IP_ADDRESS": ("PII IP_ADDRESS", ""),
    **{
        number: (f"PII {number}", f"ID {_NUMBERS}")
        for number in ("PHONE_NUMBER", "CREDIT_CARD", "US_SSN", "IBAN_CODE")
    },
    "maybe_name": ("", f"{_NAMES} ID"),
    "maybe_id": ("", f"{_NAMES} {_NUMBERS} ID DATE_OF_BIRTH URL"),
    "foreign": ("FOREIGN", " ".join(OUTPUTS)),
    "unknown": ("", " ".join(OUTPUTS)),
}
KIND_ROWS = {kind: row for row, kind in enumerate(_KINDS)}
TARGETS = np.array(
    [
        [
            POSITIVE
            if name in positive.split()
            else IGNORED
            if name in ignored.split()
            else NEGATIVE
            for name in OUTPUTS
        ]
        for positive, ignored in _KINDS.values()
    ],
    dtype=np.int8,
)
_DROPOUT_BY_KIND = {
    **dict.fromkeys(["PERSON", "town", "street", "handle", "foreign"], 0.1),
    **dict.fromkeys(["ORGANIZATION", "MISC", "machine"], 0.02),
}
_WORD_DROPOUT = np.array([_DROPOUT_BY_KIND.get(kind, 0.002) for kind in _KINDS])


def join_text(example: Example) -> str:
    return "".join(text for text, _ in example)


def tag_example(example: Example) -> TrainingExample:
    """Tokenize `example`. Each token gets the kind of the piece in which it ends."""
    pieces = zip(accumulate(len(text) for text, _ in example), example, strict=True)
    tokens, rows, end = [], [], 0
    for token in TOKEN.finditer(join_text(example)):
        while token.end() > end:
            end, (_, kind) = next(pieces)
        tokens.append(token[0])
        rows.append(KIND_ROWS[kind])
    kinds = np.array(rows)
    return TrainingExample(tokens, TARGETS[kinds], _WORD_DROPOUT[kinds])
