"""The protocol of NER backends, and the choice of one for a spaCy component."""

from typing import Protocol

from spacy.tokens import Doc

from ..ranges import Range
from . import convolutional, hugging_face, passages, spacy_transformer
from .caller import ComponentCaller
from .pipeline_info import Target


class NerBackend(Protocol):
    """A module that runs one kind of NER on less than whole docs."""

    def annotate(self, docs: list[Doc], caller: ComponentCaller) -> list[list[Range] | None]:
        """Add entities to `docs`, and return the character ranges that the NER read of each.

        None leaves a doc to the component itself. Skipped docs are never passed. For the others,
        `get_gated_text(doc).flags` has the ranges to read, or is None if all of the doc is needed.
        """


def select_backend(target: Target) -> NerBackend:
    if target.receptive_field:
        return convolutional
    if target.pipeline_attribute:
        return hugging_face
    return spacy_transformer if target.has_own_transformer else passages
