"""Every private name of Presidio that this package uses, and the versions that they hold for.

Only the functions that test `is_verified` may be called on another version.
"""

import logging
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from typing import Any

from presidio_analyzer import AnalyzerEngine, RecognizerResult
from presidio_analyzer.context_aware_enhancers import phrase_context_aware_enhancer
from presidio_analyzer.nlp_engine import NlpArtifacts, SpacyNlpEngine, TransformersNlpEngine
from presidio_analyzer.predefined_recognizers import HuggingFaceNerRecognizer
from spacy.tokens import Doc

from spacy_piigate.ner.hugging_face_calls import call_with_answers

from .proxies import copy_with, inherits_method

logger = logging.getLogger("spacy_piigate")

# To add a version, install it, list it here, and run the tests, which compare with stock.
VERIFIED_VERSIONS = ("2.2.367",)
_NLP_METHODS = """process_text process_batch _doc_to_nlp_artifact _get_entities
    _get_updated_entities""".split()


@cache
def is_verified() -> bool:
    """Return whether the fast paths may be used. If not, this logs one warning."""
    if (installed := version("presidio-analyzer")) not in VERIFIED_VERSIONS:
        logger.warning(
            "presidio-analyzer %s is not verified, so only its NER is gated, which gains less. "
            "For full speed, upgrade spacy-piigate or install presidio-analyzer %s.",
            installed,
            VERIFIED_VERSIONS[-1],
        )
    return installed in VERIFIED_VERSIONS


def inherits_nlp_methods(engine: Any) -> bool:
    """Return whether `engine` converts docs to artifacts as Presidio's own engines do."""
    owners = SpacyNlpEngine, TransformersNlpEngine
    if not is_verified():
        return type(engine) in owners and not any(map(callable, vars(engine).values()))
    return all(inherits_method(engine, name, *owners) for name in _NLP_METHODS)


def convert_doc(engine: Any, doc: Doc, language: str) -> NlpArtifacts:
    artifacts: NlpArtifacts = engine._doc_to_nlp_artifact(doc, language)
    return artifacts


def convert_entities(engine: Any, doc: Doc, language: str) -> NlpArtifacts:
    """Return artifacts with the entities and tokens of `doc`, and no lemmas."""
    entities, scores = engine._get_updated_entities(
        engine._get_entities(doc), engine._get_scores_for_entities(doc)
    )
    return NlpArtifacts(entities, doc, [], [], None, language, scores)


def inherits_context_step(analyzer: AnalyzerEngine) -> bool:
    if not is_verified():
        packages = {base.__module__.partition(".")[0] for base in type(analyzer).__mro__}
        return packages <= {"builtins", "presidio_analyzer", "presidio_ext"}
    return inherits_method(analyzer, "_enhance_using_context", AnalyzerEngine)


def get_context_step(analyzer: AnalyzerEngine) -> Callable[..., list[RecognizerResult]]:
    """Return a function of the text, results, artifacts, recognizers and context."""
    return analyzer._enhance_using_context


def set_context_step(analyzer: AnalyzerEngine, step: Callable[..., list[RecognizerResult]]) -> None:
    vars(analyzer)["_enhance_using_context"] = step


def enhance_in_place(enhancer: Any, results: list[RecognizerResult], **request: Any) -> list[int]:
    """Return the indices of the `results` whose score was raised."""
    return list(enhancer._enhance_in_place(results=results, **request))


def with_word_finder(enhancer: Any, find_words: Callable[..., list[str]]) -> Any:
    """Return a copy of a lemma enhancer that calls `find_words` with each result's `start`."""
    return copy_with(enhancer, _extract_surrounding_words=find_words)


def get_surrounding_words(enhancer: Any, token_index: int, lemmas: Any, keywords: Any) -> list[str]:
    return [
        *enhancer._add_n_words_backward(
            token_index, enhancer.context_prefix_count, lemmas, keywords
        ),
        *enhancer._add_n_words_forward(
            token_index, enhancer.context_suffix_count, lemmas, keywords
        ),
    ]


def split_phrase(phrase: str) -> Sequence[str]:
    return phrase_context_aware_enhancer._phrase_words(phrase)


def create_phone_result(recognizer: Any, match: Any, text: str, region: str) -> RecognizerResult:
    result: RecognizerResult = recognizer._get_recognizer_result(match, text, region, None)
    return result


def normalize_label(recognizer: Any, label: str) -> str:
    """Return a Hugging Face `label` without its tag prefix, as `recognizer` would."""
    if is_verified():
        return str(recognizer._normalize_label(label))
    prefixes = (prefix for prefix in recognizer.label_prefixes if label.startswith(prefix))
    return label.removeprefix(next(prefixes, ""))


class ChunkCheckingRecognizer(HuggingFaceNerRecognizer):
    """Raises a failure of the model also for a subclass that does not call `super().analyze`."""

    def _predict_chunk(self, chunk_text: str) -> Any:
        predict = HuggingFaceNerRecognizer._predict_chunk
        return call_with_answers(predict, self, "ner_pipeline", {}, chunk_text)


def inherits_chunk_prediction(recognizer: Any) -> bool:
    owners = HuggingFaceNerRecognizer, ChunkCheckingRecognizer
    return inherits_method(recognizer, "_predict_chunk", *owners)
