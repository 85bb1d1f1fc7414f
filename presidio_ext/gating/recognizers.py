"""Which recognizers have a model, what they can report, and the reader of gated entities."""

from collections.abc import Collection
from typing import Any

from presidio_analyzer import PatternRecognizer, RemoteRecognizer
from presidio_analyzer.predefined_recognizers import (
    AzureHealthDeidRecognizer,
    GLiNERRecognizer,
    HuggingFaceNerRecognizer,
    IbanRecognizer,
    SpacyRecognizer,
)

from spacy_piigate.gate.entities import to_label_key
from spacy_piigate.ner.hugging_face_calls import get_labels

from .. import _compat
from ..proxies import inherits_method

# LLM recognizers are remote ones, and the medical one is a Hugging Face one.
_MODEL_CLASSES = (HuggingFaceNerRecognizer, GLiNERRecognizer, RemoteRecognizer)
_AZURE_HEALTH_TYPES = """account age bioid city countryorregion date device doctor email fax
    healthplan hospital idnum ipaddress license locationother medicalrecord organization patient
    phone profession socialsecurity state street unknown url username vehicle zip""".split()


class GatedEntityReader(SpacyRecognizer):
    """Only this gets the gated entities. A subclass that reads the artifacts itself gets all."""

    def analyze(self, text: str, entities: Any, nlp_artifacts: Any = None) -> Any:
        if hasattr(nlp_artifacts, "get_gated_artifacts"):
            nlp_artifacts = nlp_artifacts.get_gated_artifacts()
        return super().analyze(text, entities, nlp_artifacts)


def has_model(recognizer: Any, skip: Collection[str]) -> bool:
    """Return whether `recognizer` runs a model or calls a service, or is named in `skip`."""
    is_listed = recognizer.name in skip or type(recognizer).__name__ in skip
    return is_listed or isinstance(recognizer, _MODEL_CLASSES)


def is_plain_pattern(recognizer: Any) -> bool:
    """Return whether `recognizer` reports nothing where none of its patterns matches."""
    return inherits_method(
        recognizer, "analyze", PatternRecognizer, IbanRecognizer
    ) and inherits_method(recognizer, "enhance_using_context", PatternRecognizer)


def get_reported_labels(recognizer: Any, requested: Collection[str]) -> set[str]:
    """Return what a model recognizer could report, which is not always what it claims."""
    claimed = set(recognizer.supported_entities)
    if isinstance(recognizer, GLiNERRecognizer):
        # It adds every type of the request to its prompt.
        return set(requested)
    if isinstance(recognizer, AzureHealthDeidRecognizer):
        return {name for name in requested if to_label_key(name) in _AZURE_HEALTH_TYPES}
    model = getattr(getattr(recognizer, "ner_pipeline", None), "model", None)
    if isinstance(recognizer, HuggingFaceNerRecognizer) and hasattr(model, "config"):
        labels = get_labels(recognizer.ner_pipeline)
        types = {rename_label(recognizer, label) for label in labels}
        return {name for name in types if name in requested or name not in claimed}
    return claimed.intersection(requested)


def rename_label(recognizer: Any, label: str) -> str:
    """Return the entity type that a Hugging Face recognizer reports for its pipeline's `label`."""
    normalized = _compat.normalize_label(recognizer, label)
    return str(recognizer.label_mapping.get(normalized) or normalized)
