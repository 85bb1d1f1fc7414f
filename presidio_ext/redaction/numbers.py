"""Classifies a JSON or Parquet number by its key."""

import re

from spacy_piigate.data.cells import Column
from spacy_piigate.data.column_names import (
    infer_number_type,
    is_birth_date,
    is_id_amount_or_time,
    normalize_key,
    split_words,
)

# Data frames write a whole number as 2125550123.0. One with a fraction is an amount.
_WHOLE_NUMBER = re.compile(r"-?(\d+)(?:\.0+)?")
_MIN_IDENTIFIER_DIGITS = 7


def get_digits(number: str) -> str:
    """Return the digits of a whole `number`, or else an empty string."""
    return match[1] if (match := _WHOLE_NUMBER.fullmatch(number)) else ""


def get_type_by_key(number: str, column: Column) -> str | None:
    if column and is_birth_date(column[-1]):
        return "DATE_TIME"
    if len(get_digits(number)) < _MIN_IDENTIFIER_DIGITS or is_exempt(number, column):
        return None
    return infer_number_type(normalize_key(column))


def is_exempt(number: str, column: Column, entity_types: str = "") -> bool:
    """Return whether `number` is an id, an amount or a time, on which a pattern's hit is ignored.

    It is not if its key names one of `entity_types`, as `patient_id` does PATIENT_ID.
    """
    key, type_words = normalize_key(column), set(split_words(entity_types))
    names_type = type_words.issuperset(key.split()) or ("card" in key and "card" in type_words)
    is_exempt_key = is_id_amount_or_time(key) and (key == "id" or not names_type)
    return not get_digits(number) or is_exempt_key
