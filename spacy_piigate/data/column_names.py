"""The lexicon of column names.

It distinguishes a column name from user data in the same position, and maps names to entity types.
"""

import re
from collections.abc import Sequence

# Common words of column names. None is a common given name or surname.
_COLUMN_WORDS = frozenset(
    """a about account action addr address admin age agent amount answer api arn assigned assignee
    at attachment author balance bank billing birth birthday body boolean born business by caller
    card category cc cell cert channel chat city class client closed code col column comment
    company complaint config contact content conversation cost count country county created credit
    currency customer data date datetime day department desc description detail device diagnosis
    dob doc document domain driver due duration e email employee end entry error event fax feedback
    field file first forename free from full gender given group home host iban id idx index info
    input invoice ip is issue item job key kind label language last lat latitude layout level
    licence license line link location log login lon longitude mail manager member memo message
    meta metadata method middle misc mobile model modified month mrn msg name nationality no note
    num number of on opened order org organization output owner passport password path patient
    payment person phone pii postal postcode priority product prompt qty quantity query question
    rating reason received recipient record ref reference region remark reply reporter request
    requester resolution resolved response result review role routing row score security sender
    sent sex shipping size sku slug social source span ssn start state status street subject
    summary surname tag tax tcp team tel telephone text ticket time timestamp title to token topic
    total town transcript ts type uid updated uri url user username uuid value version website work
    year zip zipcode""".split()
)
_WORD = re.compile(r"[A-Z]+(?![a-z])|[^\W\d_][a-z]*")
_NAME_SYNTAX = re.compile(r"(?!.*\d{3})[_$@#]?[^\W\d_][\w ./#:()?-]{0,60}")
_BIRTH_DATE = re.compile(r"\b(dob|born|birthda(y|te)|birth (da(y|te)|time)|date of birth|birth$)\b")

# The entity types that a word of the name suggests for a text value.
_TEXT_TYPE_WORDS = {
    "PERSON": re.compile(
        r"(first|last|full|middle|given|family|sur|fore|nick|user|maiden|display|[fl])?name"
        r"|first|last|given|family|person|people|patient|customer|client|employee|author|owner"
        r"|contact|sender|recipient|assignee|assigned|manager|user|member|agent|reporter|reviewer"
        r"|approver|requester|supervisor|student|teacher|doctor|physician|guest|staff|speaker"
        r"|signer|holder|spouse|alias|handle|who|by"
    ),
    "LOCATION": re.compile(
        r"city|cities|(home)?town|county|address(es)?|addr|street|location|(birth)?place"
        r"|zip(code)?|postcode|postal"
    ),
    "DATE_OF_BIRTH": re.compile(r"birth(day|date)?|dateofbirth|born|dob"),
}
# These suggest no type: "customer_message" contains a message, and "file_name" a file's name.
_NON_ENTITY_NAME = re.compile(
    r"\b(message|text|note|comment|body|status|type|count)s?$|\bfile name"
)

# The entity type that a phrase of the key suggests for a number. The first match applies.
_NUMBER_TYPE_PHRASES = {
    "PHONE_NUMBER": r"(tele|cell)?phone(number)?|tel|mobile|cell|fax|msisdn|caller|contact",
    "US_SSN": r"ssn|social security",
    "CREDIT_CARD": r"(credit)?card(number)?|cc|pan",
    "US_BANK_NUMBER": r"(account|acct|routing) (number|num|no)|bank",
    "US_PASSPORT": r"passport",
    "US_DRIVER_LICENSE": r"licen[cs]e",
    "US_ITIN": r"i?tin|tax id",
    "UK_NHS": r"nhs",
    "ID": r"national id",
}
_NUMBER_TYPES = {name: re.compile(rf"\b({p})s?\b") for name, p in _NUMBER_TYPE_PHRASES.items()}
_PERSONAL_ID = re.compile(r"\b(ssn|nhs|passport|tax|national) id$")
_ID_AMOUNT_OR_TIME = re.compile(
    r"""\b(id|uid|pid|key|index|seq|seed|offset|version|hash|order|invoice|sku
      |amount|total|sum|count|price|cost|balance|limit|cent|revenue|salary|size|length|byte|token
      |quantity|population|view|score|volume|memory|min|max
      |at|time|timestamp|ts|date|created|updated|modified|seen|expire|exp|iat|epoch|start|end
      |duration|elapsed|latency|timeout|ms|ns|milli|nano|second)s?$""",
    re.VERBOSE,
)
# A key of only these words inherits its parent's meaning: {"phone": {"home": 2125550123}}.
_GENERIC_WORDS = {"number", "num", "no", "nr", "value", "home", "work", "primary"}


class GeneratedName(str):
    """A substitute for a column name that is blank, or may be data."""


def split_words(name: str) -> list[str]:
    """Split `name` into lower-case words, at non-letters and at camelCase boundaries."""
    return [word.lower() for word in _WORD.findall(name)]


def _is_known_word(word: str) -> bool:
    return word.lower() in _COLUMN_WORDS or word.lower().removesuffix("s") in _COLUMN_WORDS


def is_known_name(name: str) -> bool:
    """Return whether every word of `name` is in the lexicon, as in `Customer Name`."""
    return bool(_NAME_SYNTAX.fullmatch(name)) and all(map(_is_known_word, split_words(name)))


def compute_known_ratio(names: Sequence[str]) -> float:
    """Return the ratio of `names` with at least half their words in the lexicon: `avatar_url`."""
    flags = [list(map(_is_known_word, split_words(n))) for n in names if _NAME_SYNTAX.fullmatch(n)]
    return sum(2 * sum(is_known) >= len(is_known) for is_known in flags) / len(names)


def mask_name(name: str) -> str:
    """Replace each word of `name` that is not in the lexicon with "...", as it may be PII."""
    if not _NAME_SYNTAX.fullmatch(name.strip()):
        return "..."
    return re.sub(r"\*+", "...", _WORD.sub(lambda w: w[0] if _is_known_word(w[0]) else "*", name))


def is_birth_date(name: str) -> bool:
    return _BIRTH_DATE.search(" ".join(split_words(name))) is not None


def infer_text_types(name: str) -> list[str]:
    """Return the entity types that the column `name` suggests for its text values."""
    # A non-ASCII letter separates words here, so that "name" is found in "客户name".
    words = split_words(name.encode("ascii", "replace").decode())
    if _NON_ENTITY_NAME.search(" ".join(words)):
        return []
    forms = {*words, *(word.removesuffix("s") for word in words)}
    return [type_ for type_, regex in _TEXT_TYPE_WORDS.items() if any(map(regex.fullmatch, forms))]


def normalize_key(column: Sequence[str]) -> str:
    """Return the words of the last key in `column`, after its parent's if they are generic."""
    words = split_words(column[-1]) if column else []
    if len(column) > 1 and _GENERIC_WORDS.issuperset(words):
        words = split_words(column[-2]) + words
    return " ".join(words)


def infer_number_type(key: str) -> str | None:
    """Return the entity type that `key`, from `normalize_key`, suggests for a number."""
    return next((name for name, pattern in _NUMBER_TYPES.items() if pattern.search(key)), None)


def is_id_amount_or_time(key: str) -> bool:
    """Return whether `key`, from `normalize_key`, names a non-personal id, an amount or a time."""
    return bool(_ID_AMOUNT_OR_TIME.search(key)) and not _PERSONAL_ID.search(key)
