"""Entity types, under Presidio's names."""

import re
from functools import lru_cache

from ..scorers import PII
from .labels import LABELS

ENTITY_TYPES = tuple(entity for entity in LABELS if entity != PII)
# The types that the default policy counts in full, so that a low P(PII) rules them out.
POLICY_TYPES = tuple(
    entity
    for entity in ENTITY_TYPES
    if entity not in ("LOCATION", "DATE_TIME", "NRP", "ORGANIZATION", "MISC", "AGE")
)
# The types that Presidio's default analyzer takes from its NER.
DEFAULT_ENTITIES = ("PERSON", "LOCATION", "DATE_TIME", "NRP")
DEFAULT_ACCEPT_THRESHOLD = 0.99
NAME_TYPES = ("PERSON", "LOCATION")
# spaCy's labels that cannot identify a person.
NON_IDENTIFYING_LABELS = frozenset(
    "CARDINAL EVENT LANGUAGE LAW MONEY ORDINAL PERCENT PRODUCT QUANTITY WORK_OF_ART".split()
)
_TAG_PREFIX = re.compile(r"^[BILUES]-", re.IGNORECASE)


@lru_cache(maxsize=1024)
def to_label_key(label: str) -> str:
    return re.sub(r"[ _-]", "", label).lower()


_TYPE_BY_LABEL_KEY = {
    to_label_key(label): entity
    for entity, labels in LABELS.items()
    for label in [entity, *labels.split()]
}


def get_label_rank(label: str) -> int:
    """Return the index of `label` in `LABELS`, which lists each type's general labels first."""
    return [*_TYPE_BY_LABEL_KEY, key := to_label_key(_TAG_PREFIX.sub("", label))].index(key)


def get_entity_type(label: str) -> str:
    """Return the entity type of a model's or corpus's `label`, or `label` if it is unknown."""
    # Without aggregation, a Hugging Face pipeline reports tags such as B-PER.
    return _TYPE_BY_LABEL_KEY.get(to_label_key(label)) or _TYPE_BY_LABEL_KEY.get(
        to_label_key(_TAG_PREFIX.sub("", label)), label
    )
