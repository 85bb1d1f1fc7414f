"""Labels corpus text by regular expressions, where its spans and the teachers do not."""

import re
from collections.abc import Iterator

KindSpan = tuple[int, int, str]

_MONTH = r"(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = (
    rf"\d{{1,4}}[-/.]\d\d?[-/.]\d{{1,4}}|{_MONTH} \d\d?(?:st|nd|rd|th)?,? \d{{4}}"
    rf"|\d\d?(?:st|nd|rd|th)? {_MONTH},? \d{{4}}"
)
_YEARS_OLD = r"[- ]?(?:years?[- ]old|years of age|y/?o\b)"
_ID_LIKE = r"(?<![\w$.,])(?=[\w-]*\d[\w-]*\d[\w-]*\d)(?!\d{4}-\d\d-\d\d|\d{4}-\d{4}\b)[\w-]{6,}"
# Later patterns override earlier ones. If a pattern has a group, only the group is labelled.
_PATTERNS = [
    (re.compile(pattern), kind)
    for pattern, kind in [
        (rf"(?i)\b(?:\d\d?|[a-z]+ty(?:[- ][a-z]+)?){_YEARS_OLD}", "AGE"),
        (rf"(?i)\b(?:9\d|1[01]\d|ninety(?:[- ][a-z]+)?){_YEARS_OLD}", "great_age"),
        (rf"(?i)(?:\bborn|birth|\bdob\b)[^.\n\d]{{0,24}}?({_DATE})", "DATE_OF_BIRTH"),
        (
            r"(?i)(?:password|secret|token|user_?(?:name)?|login|_id|\bid)\W{0,2}[:=]\W{0,2}([\w.@-]+)",
            "maybe_id",
        ),
        (
            r"(?i)\b[a-z][\w-]+(?:\.[\w-]+)*\.(?:com|org|net|gov|edu|io|co|uk|dev)\b(?:/[^\s)\"'<>]*)?",
            "URL",
        ),
        (r"\b\d{3,4}(?:[ -]\d{2,6}){2,}\b(?<!\d{4}-\d\d-\d\d)", "maybe_id"),
        (r"\b[3-6]\d{3}(?:[ -]\d{4}){3}\b", "CREDIT_CARD"),
        (r"\b\d\d?\.\d{4,}\W{1,4}[NS]?\W{0,3}\d{1,3}\.\d{4,}", "street"),
        (r"\b\d{3}-\d\d-\d{4}\b", "US_SSN"),
        (r"(?:\+?\b1[-. ])?(?:\(\d{3}\) ?|\b\d{3}[-. ])\d{3}[-.]\d{4}\b", "PHONE_NUMBER"),
        (r"(?<![\d.])\d{1,3}(?:\.\d{1,3}){3}(?!\.?\d)", "IP_ADDRESS"),
        (r"\b[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}\b", "ID"),
        (
            r"\b\d{1,5} (?:[A-Z]\w+ ){1,3}(?:St|Street|Ave|Avenue|Rd|Road|Lane|Drive|Blvd|Way)\b",
            "street",
        ),
        (r"(?<![\w/])@(?!param|return|type|context)[A-Za-z_][\w-]+", "handle"),
        (r"(?:https?://|www\.)[^\s)\"'<>]+", "URL"),
        (r"\b[\w.+-]+@[\w-]+(?:\.[\w-]+)+", "EMAIL_ADDRESS"),
    ]
]
_ID = re.compile(_ID_LIKE)
_KEYWORD_SECRET = re.compile(
    r"(?i)\b(?:pin|cvv|password|\w*code|number|id|user ?name|plate|\w+itude|address)\b"
    r"[^.\d]{0,24}(\S*\d.{0,12})"
)
_EPONYM = re.compile(
    r"\b[A-Z][\w-]+(?:['\u2019]s?)? (?=(?i:disease|syndrome|lymphoma|sarcoma|palsy|anemia|ataxia|"
    r"dystrophy|dysplasia|tumor|virus|fever|criteria|scale|cells?|blot|stain|complex|anomaly)\b)"
)
_TIMESTAMP = re.compile(
    r"(?:\b(?:19|20)\d\d-\d\d-\d\d[T ]|\b)\d\d:\d\d:\d\d|\b(?:19|20)\d\d-\d\d-\d\d\b"
)
_DATE_LIKE = re.compile(rf"(?i){_DATE}|\d:\d\d|\b{_MONTH}|day|week|month|year|hour|minute|second")


def is_date_like(text: str) -> bool:
    return bool(_DATE_LIKE.search(text))


def iter_weak_spans(text: str, is_pii_dense: bool) -> Iterator[KindSpan]:
    """Yield the spans that a corpus's annotations override."""
    yield from ((*match.span(), "generated") for match in _EPONYM.finditer(text))
    if is_pii_dense:
        yield from ((*match.span(1), "maybe_id") for match in _KEYWORD_SECRET.finditer(text))
    yield from (
        (*match.span(), "ID" if is_pii_dense else "maybe_id") for match in _ID.finditer(text)
    )
    yield from ((*match.span(), "DATE_TIME") for match in _TIMESTAMP.finditer(text))


def iter_strong_spans(text: str) -> Iterator[KindSpan]:
    for pattern, kind in _PATTERNS:
        yield from ((*match.span(match.lastindex or 0), kind) for match in pattern.finditer(text))
