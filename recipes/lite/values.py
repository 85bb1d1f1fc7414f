"""Generates values for the grammar's slots: names, places, dates and identifiers."""

import random
import re
import string
from collections import defaultdict
from collections.abc import Callable
from datetime import datetime, timedelta
from functools import cache

from faker import Faker

from . import gazetteer
from .vectors import load_word_vectors

_ENGLISH_LOCALES = [
    "en_US",
    "en_US",
    "en_US",
    "en_GB",
    "en_GB",
    "en_AU",
    "en_CA",
    "en_IN",
    "en_IE",
    "en_NZ",
]
_OTHER_LOCALES = (
    "de_DE fr_FR es_ES it_IT nl_NL pt_BR sv_SE pl_PL fi_FI da_DK cs_CZ no_NO hu_HU".split()
)
_DATE_FORMATS = """%Y-%m-%d|%Y-%m-%d|%m/%d/%Y|%d/%m/%Y|%m/%d/%y|%-m/%-d/%Y|%d.%m.%Y|%d-%m-%Y|\
%B %-d, %Y|%B %-d, %Y|%-d %B %Y|%b %-d, %Y|%d-%b-%Y|\
%d %b %y|%B %-dth, %Y|%-dth of %B %Y|%Y/%m/%d|%b. %-d %Y""".split("|")
_LOG_TIME_FORMATS = """%b %e %H:%M:%S|%b %d %H:%M:%S|%Y-%m-%d %H:%M:%S|%Y-%m-%d %H:%M:%S,%f|\
%Y-%m-%dT%H:%M:%SZ|%Y-%m-%dT%H:%M:%S.%f+00:00|%y/%m/%d %H:%M:%S|%Y/%m/%d %H:%M:%S|%H:%M:%S|\
%a %b %d %H:%M:%S %Y|%m-%d %H:%M:%S.%f|%Y%m%d %H%M%S|%Y.%m.%d %H:%M:%S|%d/%b/%Y:%H:%M:%S""".split(
    "|"
)
_MAIL_TIME_FORMATS = """%a, %-d %b %Y %H:%M:%S|%A, %B %d, %Y %-I:%M %p|%m/%d/%Y %I:%M %p|\
%a, %b %-d, %Y at %-I:%M %p|%d/%m/%y %H:%M|%-d %B %Y %H:%M|%m/%d/%y %I:%M:%S %p""".split("|")


@cache
def _get_faker(locale: str) -> Faker:
    return Faker(locale, use_weighting=False)


def _choose_english_faker() -> Faker:
    return _get_faker(random.choice(_ENGLISH_LOCALES))


def _choose_faker() -> Faker:
    return _get_faker(random.choice(_ENGLISH_LOCALES if random.random() < 0.6 else _OTHER_LOCALES))


class CharacterModel:
    """A character trigram model that generates words similar to `words`."""

    def __init__(self, words: list[str]) -> None:
        self._transitions: dict[str, list[str]] = defaultdict(list)
        for word in words:
            padded = f"^^{word}$"
            for index in range(len(word) + 1):
                self._transitions[padded[index : index + 2]].append(padded[index + 2])

    def generate_word(self) -> str:
        word = "^^"
        while len(word) < 14 and (letter := random.choice(self._transitions[word[-2:]])) != "$":
            word += letter
        return word[2:].strip()


@cache
def _build_name_model() -> CharacterModel:
    return CharacterModel(
        [
            *gazetteer.load_names("first"),
            *gazetteer.load_names("last"),
            *gazetteer.load_towns(15000),
        ]
    )


@cache
def _filter_names(kind: str, locale: str, is_wordlike: bool) -> list[str]:
    """Return the names that are (or are not) also common words, and so need context."""
    return [
        name for name in gazetteer.load_names(kind, locale) if _is_wordlike(name) == is_wordlike
    ]


def _is_wordlike(name: str) -> bool:
    vectors = load_word_vectors()
    return len(name) < 3 or (vectors.get_rank(name) < 30000 and not vectors.is_proper(name))


@cache
def _filter_towns(min_population: int, country_codes: tuple[str, ...]) -> list[str]:
    return [
        town
        for town in gazetteer.load_towns(min_population, country_codes)
        if not _is_wordlike(town)
    ]


@cache
def _load_wordlike_towns() -> list[str]:
    return [town for town in gazetteer.load_towns(30000) if _is_wordlike(town)]


def _generate_name() -> str:
    while True:
        name = _build_name_model().generate_word()
        if len(name) > 3 and name.lower() not in load_word_vectors().lexicon:
            return name


# Individual words of the corpora's names. They are only used separately, in other texts.
corpus_names: list[str] = []
corpus_wordlike_names: list[str] = []
# Handles only train a character model.
corpus_handles: list[str] = []
corpus_groups: list[str] = []


def _choose_name(kind: str) -> str:
    draw = random.random()
    if draw < 0.14:
        return _generate_name()
    if draw < 0.34 and corpus_names:
        return random.choice(corpus_names)
    locale = "en_US" if draw < 0.55 else "en" if draw < 0.72 else ""
    return random.choice(_filter_names(kind, locale, False))


@cache
def _load_short_names(length: int) -> list[str]:
    """Return the names with `length` letters, except frequent words such as "He" and "Can"."""
    candidates = {*gazetteer.load_names("first"), *gazetteer.load_names("last")}
    return sorted(
        n for n in candidates if len(n) == length and load_word_vectors().get_rank(n.lower()) > 700
    )


@cache
def _load_short_words() -> list[str]:
    """Return words of two or three letters, which may be names unless they are very frequent."""
    vectors = load_word_vectors()
    words = (word for word in vectors.words[:20000] if re.fullmatch("[a-z]?[a-z][aeiouy]", word))
    return [word.title() for word in words if vectors.get_rank(word) > 700]


def _choose_short_name() -> str:
    names = _load_short_names(random.choice([2, 3, 3]))
    # Take the more frequent of two: such names occur most, and are more often common words too.
    return min(random.choices(names, k=2), key=load_word_vectors().get_rank)


@cache
def _build_handle_model() -> CharacterModel:
    return CharacterModel(corpus_handles)


def _generate_handle() -> str:
    while True:
        handle = _build_handle_model().generate_word()
        if len(handle) > 2 and load_word_vectors().get_rank(handle) > 30000:
            return handle


def _choose_wordlike_surname() -> str:
    candidates = _filter_names("last", "en", True)
    return random.choice(corpus_wordlike_names if random.random() < 0.5 else candidates)


def _choose_town() -> str:
    if random.random() < 0.06:
        return _generate_name() if random.random() < 0.5 else _choose_english_faker().city()
    sources = [
        (1000, ("US",)),
        (30000, ("US",)),
        (200000, ("US", "GB", "CA", "AU")),
        (5000, ("GB", "IE")),
        (15000, ()),
        (100000, ()),
        (1000000, ()),
    ]
    return random.choice(_filter_towns(*random.choice(sources)))


def generate_from_pattern(pattern: str) -> str:
    """Fill `pattern` with random characters.

    `#` is a digit, `A` an uppercase letter, `a` a lowercase letter, `x` a hex digit and `*` any.
    """
    alphabets = {
        "#": string.digits,
        "A": string.ascii_uppercase,
        "a": string.ascii_lowercase,
        "x": "0123456789abcdef",
        "*": string.ascii_letters + string.digits,
    }
    return "".join(random.choice(alphabets.get(symbol, symbol)) for symbol in pattern)


def _generate_identifier() -> str:
    runs = [
        random.choice("###AA") * random.randint(1, 4) + "#" * random.randint(0, 4)
        for _ in range(random.randint(1, 3))
    ]
    pattern = random.choice(["", "-", "-", " "]).join(runs)
    return generate_from_pattern(pattern + "#" * max(0, 5 - pattern.count("#")))


def _generate_user_name() -> str:
    first, last = (re.sub(r"\W", "", _choose_name(kind)).lower() for kind in ("first", "last"))
    separator = random.choice(["", ".", ".", "_", "-"])
    stem = random.choice(
        [first + separator + last, first[0] + separator + last, first + last[0], first]
    )
    return stem + generate_from_pattern(random.choice(["", "", "##", "####", "_##"]))


def _choose_common_word() -> str:
    words = _load_common_words()
    return words[int(len(words) ** random.uniform(0.45, 1)) - 1]


def _generate_abbreviation() -> str:
    """Abbreviate a common word, as identifiers in source code do."""
    word = _choose_common_word()
    return random.choice([word[:3], word[:4], word[0] + re.sub("[aeiou]", "", word[1:])[:4]])


@cache
def _load_common_words() -> list[str]:
    known_names = {name.lower() for name in gazetteer.load_known_names()}
    return [word for word in load_word_vectors().list_common_words() if word not in known_names]


def _generate_date(first_year: int, last_year: int, formats: list[str]) -> str:
    seconds = random.uniform(0, last_year + 1 - first_year) * 365 * 86400
    timestamp = datetime(first_year, 1, 1) + timedelta(seconds=seconds)
    return timestamp.strftime(random.choice(formats))


SLOTS: dict[str, Callable[[], str]] = {
    "first": lambda: _choose_name("first"),
    "last": lambda: _choose_name("last"),
    "wordlike_last": _choose_wordlike_surname,
    "invented_name": _generate_name,
    "town_name": _choose_town,
    "wordlike_town": lambda: random.choice(_load_wordlike_towns()),
    "county": lambda: random.choice(gazetteer.load_counties()),
    "country": lambda: random.choice(gazetteer.load_countries()),
    "state": lambda: random.choice(gazetteer.load_states()),
    "state_code": lambda: _get_faker("en_US").state_abbr(),
    "street_line": lambda: _choose_faker().street_address(),
    "street_name": lambda: _choose_faker().street_name(),
    "postal_address": lambda: (
        _choose_faker().address().replace("\n", random.choice(["\n", ", ", " "]))
    ),
    "postcode": lambda: _choose_faker().postcode(),
    "phone": lambda: _choose_faker().phone_number(),
    "card": lambda: _choose_english_faker().credit_card_number(),
    "iban": lambda: _choose_faker().iban(),
    "ipv4": lambda: _choose_english_faker().ipv4(),
    "ipv6": lambda: _choose_english_faker().ipv6(),
    "plate": lambda: _choose_english_faker().license_plate(),
    "random_password": lambda: _choose_english_faker().password(random.randint(8, 16)),
    "job": lambda: _get_faker("en_US").job(),
    "slogan": lambda: _get_faker("en_US").catch_phrase(),
    "user_name": _generate_user_name,
    "identifier": _generate_identifier,
    "word": _choose_common_word,
    "Word": lambda: _choose_common_word().title(),
    "rare_word": lambda: random.choice(_load_common_words()),
    "clipped": _generate_abbreviation,
    "brief_name": _choose_short_name,
    "tiny_word": lambda: random.choice(_load_short_words()),
    "small_first": lambda: _choose_name("first").lower().replace(" ", ""),
    "small_last": lambda: _choose_name("last").lower().replace(" ", ""),
    "invented_handle": _generate_handle,
    "corpus_group": lambda: random.choice(corpus_groups),
    "recent_date": lambda: _generate_date(1995, 2030, _DATE_FORMATS),
    "year_month_day": lambda: _generate_date(1970, 2025, ["%Y-%m-%d"]),
    "past_date": lambda: _generate_date(1925, 2020, _DATE_FORMATS),
    "log_moment": lambda: re.sub(
        r"(?<=[.,]\d{3})\d{3}", "", _generate_date(2000, 2030, _LOG_TIME_FORMATS)
    ),
    "mail_moment": lambda: _generate_date(1995, 2030, _MAIL_TIME_FORMATS),
    # The grammar reserves these three characters.
    "lt": lambda: "<",
    "gt": lambda: ">",
    "bar": lambda: "|",
}
