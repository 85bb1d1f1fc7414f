"""Corrected versions of those of Presidio's recognizers that go online or swallow errors."""

from collections.abc import Iterator
from types import SimpleNamespace
from typing import Any

from presidio_analyzer import EntityRecognizer, RecognizerResult
from presidio_analyzer.predefined_recognizers import (
    AzureAILanguageRecognizer,
    EmailRecognizer,
    HuggingFaceNerRecognizer,
)
from tldextract import TLDExtract

from spacy_piigate import GateError
from spacy_piigate.ner.hugging_face_calls import call_with_answers
from spacy_piigate.ranges import Range, iter_windows

from . import _compat
from .proxies import copy_with, create_view

# Azure AI Language's documented limit on one document, and how far our pieces of one overlap.
_AZURE_CHARS, _AZURE_OVERLAP_CHARS = 5120, 300
_split_domain = TLDExtract(suffix_list_urls=(), cache_dir=None)


class OfflineEmailRecognizer(EmailRecognizer):
    """Presidio's own fetches the public suffix list. This reads the copy in tldextract."""

    def validate_result(self, pattern_text: str) -> bool:
        return _split_domain(pattern_text).fqdn != ""


class CheckedAzureRecognizer(AzureAILanguageRecognizer):
    """Presidio's own takes any refusal, such as that of a long text, for "nothing found"."""

    def analyze(self, text: str, entities: Any = None, nlp_artifacts: Any = None) -> Any:
        checked = copy_with(self, ta_client=SimpleNamespace(recognize_pii_entities=self._recognize))
        results: list[RecognizerResult] = []
        for start, end in iter_call_ranges(self, text):
            for result in AzureAILanguageRecognizer.analyze(checked, text[start:end], entities):
                result.start, result.end = result.start + start, result.end + start
                results.append(result)
        return EntityRecognizer.remove_duplicates(results)

    def _recognize(self, texts: list[str], **options: Any) -> list[Any]:
        documents = list(self.ta_client.recognize_pii_entities(texts, **options))
        for document in documents:
            if document.is_error:
                # Only the code, as the service's message may quote the text.
                code = getattr(getattr(document, "error", None), "code", "no code")
                raise GateError(
                    f"Azure AI Language refused a text ({code}), so findings would be missing. "
                    f"Check that the service supports the language {self.supported_language!r}."
                )
        return documents


class CheckedHuggingFaceRecognizer(_compat.ChunkCheckingRecognizer):
    """Presidio's own takes any failure of its model for "nothing found"."""

    def analyze(self, text: str, entities: Any, nlp_artifacts: Any = None) -> Any:
        if not self.ner_pipeline:
            self.load()
        analyze = HuggingFaceNerRecognizer.analyze
        return call_with_answers(analyze, self, "ner_pipeline", {}, text, entities, nlp_artifacts)


def iter_call_ranges(recognizer: Any, text: str) -> Iterator[Range]:
    """Yield the range of `text` that `recognizer` sends in each call."""
    if not isinstance(recognizer, CheckedAzureRecognizer):
        yield 0, len(text)
        return
    for start, end in iter_windows(len(text), _AZURE_CHARS, _AZURE_OVERLAP_CHARS):
        # The service refuses a blank text.
        if text[start:end].strip():
            yield start, end


def make_safe(recognizer: Any) -> Any:
    """Return a view of `recognizer` with the corrected class, if there is one."""
    for stock_class, corrected in (
        (EmailRecognizer, OfflineEmailRecognizer),
        (AzureAILanguageRecognizer, CheckedAzureRecognizer),
        (HuggingFaceNerRecognizer, CheckedHuggingFaceRecognizer),
    ):
        if isinstance(recognizer, stock_class) and not isinstance(recognizer, corrected):
            return create_view(recognizer, corrected)
    return recognizer
