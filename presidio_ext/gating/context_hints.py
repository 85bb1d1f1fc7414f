"""Forces NER on short values whose column or key name suggests an entity type."""

from collections.abc import Collection, Iterable

from spacy_piigate.data.column_names import infer_text_types

# In longer text, the gate has the same context as the NER.
_MAX_VALUE_WORDS = 5


def has_context_hint(text: str, context: Iterable[object] | None, types: Collection[str]) -> bool:
    """Return whether `text` is a short value, and a name in `context` suggests one of `types`."""
    return (
        any(entity in types for name in context or () for entity in infer_text_types(str(name)))
        and 0 < len(text.split(maxsplit=_MAX_VALUE_WORDS)) <= _MAX_VALUE_WORDS
    )
