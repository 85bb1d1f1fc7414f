"""Generates random text in other Latin-script languages, to train the foreign-text output."""

import importlib
import pkgutil
import random
import re
from functools import cache

from spacy.util import get_lang_class

from .grammar import expand
from .kinds import Example, join_text
from .values import CharacterModel
from .vectors import load_word_vectors

_LANGUAGES = """es es es fr fr fr de de de nl nl it it pt pt sv da nb fi pl cs sk sl hr hu ro tr
id ms tl vi ca et lt lv af sq eu is ga lb az la yo""".split()
_FAKER_LISTS = {"lorem": "word_list", "job": "jobs", "color": "all_colors"}


def _load_faker_words(code: str) -> list[str]:
    """Return Faker's common words, jobs and colours, which about half of the languages have."""
    phrases: list[str] = []
    for subject, attribute in _FAKER_LISTS.items():
        package = importlib.import_module(f"faker.providers.{subject}")
        for locale in pkgutil.iter_modules(package.__path__):
            if locale.name.split("_")[0] == code.replace("nb", "no"):
                provider = importlib.import_module(f"{package.__name__}.{locale.name}").Provider
                phrases += vars(provider).get(attribute, ())
    return sorted(set(re.findall(r"[a-zß-ɏḀ-ỿ]{3,}", " ".join(phrases).lower())))


@cache
def _build_vocabulary(code: str) -> tuple[list[str], list[str], list[str], CharacterModel]:
    """Return function words, their non-English subset, content words and a character model."""
    vectors = load_word_vectors()
    stop_words = sorted(word for word in get_lang_class(code).Defaults.stop_words if word.isalpha())
    distinctive = [word for word in stop_words if vectors.get_rank(word) > 12000 and len(word) > 1]
    neighbours = vectors.find_nearest(distinctive, 4000 if _LANGUAGES.count(code) > 1 else 400)
    faker_words = _load_faker_words(code)
    # German capitalizes all nouns.
    neighbours = [word for word in neighbours if code == "de" or not vectors.is_proper(word)]
    content = [word for word in neighbours + faker_words if vectors.get_rank(word) > 30000]
    by_length = sorted(stop_words, key=lambda word: len(word) + (vectors.get_rank(word) > 200000))
    return (
        by_length,
        distinctive,
        content + distinctive,
        CharacterModel(distinctive + (faker_words or content[:1000])),
    )


@cache
def _load_distinctive_words() -> frozenset[str]:
    """Return the non-English function words of the languages that occur in the corpora."""
    stop_words = (get_lang_class(code).Defaults.stop_words for code in "es fr de it pt nl".split())
    return frozenset(
        w for words in stop_words for w in words if load_word_vectors().get_rank(w) > 5000
    )


def detect_foreign_kind(sentence: str) -> str | None:
    """Return "foreign" or "unknown" if `sentence` is or may be in another language, else None."""
    words = [word for word in sentence.split() if word.isalpha() and word.islower()]
    match_count = len(_load_distinctive_words().intersection(words))
    if match_count < max(2, len(words) / 6):
        return None
    return "foreign" if match_count > 2 else "unknown"


def generate_foreign_text() -> Example:
    stop_words, distinctive, content, character_model = _build_vocabulary(random.choice(_LANGUAGES))
    # Some languages use few function words, as do headlines.
    function_word_ratio = random.choice([0.1, 0.3, 0.45, 0.55])
    words = [(random.choice(random.choice([distinctive, content])), "foreign")]
    for _ in range(random.choice([1, 2, 2, 3, 3, 4, 5, 6, 9, 14])):
        if random.random() < function_word_ratio:
            words.append((stop_words[int(len(stop_words) * random.random() ** 2.5)], "foreign"))
        elif len(words) > 1 and random.random() < 0.2:
            borrowed = expand("<{person}|{town}|{company}|{region}|{amount}|{time}|{word}>")
            words.append((join_text(borrowed), "unknown"))
        else:
            word = (
                random.choice(content) if random.random() < 0.6 else character_model.generate_word()
            )
            words.append((word.title() if random.random() < 0.08 else word, "foreign"))
    random.shuffle(words)
    (first, kind), *rest = words
    first = first[:1].upper() + first[1:] if random.random() < 0.6 else first
    ending = (random.choice(["", ".", ".", "?"]), "unknown")
    return [(first, kind), *((f" {word}", kind) for word, kind in rest), ending]
