"""Recognizers that run a model or call a service of their own, each on what it needs to read."""

import copy
from collections.abc import Callable, Collection, Sequence
from functools import cache, partial
from types import SimpleNamespace
from typing import Any, NamedTuple

from presidio_analyzer import RecognizerResult
from presidio_analyzer.predefined_recognizers import GLiNERRecognizer, HuggingFaceNerRecognizer

from spacy_piigate.errors import NerError
from spacy_piigate.ner import hugging_face
from spacy_piigate.ner.doc_state import GatedText
from spacy_piigate.ner.hugging_face_calls import convert_dtype, replay_answer, run_in_batches
from spacy_piigate.ner.labels import LabelFilter
from spacy_piigate.ner.windows import NerResult, get_accepted
from spacy_piigate.ranges import Excerpt, Range, build_coverage_mask, merge_ranges

from .. import _compat
from ..proxies import copy_with, inherits_method
from ..services import CheckedHuggingFaceRecognizer, iter_call_ranges
from .plan import Plan
from .recognizers import rename_label

_ONE_CHUNK = SimpleNamespace(predict_with_chunking=lambda text, predict_func: predict_func(text))


class PreparedCall(NamedTuple):
    """A recognizer's `analyze` for one text, and the ranges of that text which it reads."""

    analyze: Callable[..., list[RecognizerResult]]
    examined: Sequence[Range]
    # The characters of each call, if it is an LLM or a service.
    sent: Sequence[int] = ()
    # The ranges that the gate accepted, if it has planned windows for a transformer.
    accepted: Collection[Range] | None = None


def prepare_calls(
    recognizer: Any, texts: Sequence[GatedText], plan: Plan, create_artifacts: Callable[[str], Any]
) -> list[PreparedCall]:
    """Return a call for each of `texts`. A local model reads them all in batches first."""
    if is_replayable(recognizer):
        return _prepare_hugging_face(recognizer, texts, plan)
    if _compat.is_verified() and inherits_method(recognizer, "analyze", GLiNERRecognizer):
        return _prepare_gliner(recognizer, texts)
    if plan.resolver.gate.unit == "passage":
        return [_prepare_passages(recognizer, text, create_artifacts) for text in texts]
    return [prepare_full_text_call(recognizer, text.text) for text in texts]


def is_replayable(recognizer: Any) -> bool:
    """Return whether `recognizer` uses its Hugging Face pipeline exactly as Presidio's own does."""
    owners = HuggingFaceNerRecognizer, CheckedHuggingFaceRecognizer
    is_stock = _compat.is_verified() and inherits_method(recognizer, "analyze", *owners)
    return is_stock and _compat.inherits_chunk_prediction(recognizer)


def prepare_full_text_call(recognizer: Any, text: str) -> PreparedCall:
    is_local = isinstance(recognizer, HuggingFaceNerRecognizer | GLiNERRecognizer)
    sent = [] if is_local else [end - start for start, end in iter_call_ranges(recognizer, text)]
    return PreparedCall(recognizer.analyze, [(0, len(text))], sent)


def _prepare_passages(
    recognizer: Any, flagged: GatedText, create_artifacts: Callable[[str], Any]
) -> PreparedCall:
    if not flagged.flags:
        return prepare_full_text_call(recognizer, flagged.text)
    excerpt = Excerpt(flagged.text, flagged.flags)

    def analyze(text: str, entities: list[str], nlp_artifacts: Any) -> list[RecognizerResult]:
        artifacts, located = create_artifacts(excerpt.text), []
        results = recognizer.analyze(text=excerpt.text, entities=entities, nlp_artifacts=artifacts)
        for result in results or ():
            for start, end in excerpt.locate(result.start, result.end):
                located.append(copy.copy(result))
                located[-1].start, located[-1].end = start, end
        return located

    return prepare_full_text_call(recognizer, excerpt.text)._replace(
        analyze=analyze, examined=flagged.flags
    )


def _prepare_hugging_face(
    recognizer: Any, texts: Sequence[GatedText], plan: Plan
) -> list[PreparedCall]:
    def split(text: str) -> list[Range]:
        return [(chunk.start, chunk.end) for chunk in recognizer.text_chunker.chunk(text)]

    def replay(answers: dict[str, Any], **changes: Any) -> Any:
        replaying = partial(replay_answer, answers, pipeline)
        return copy_with(recognizer, ner_pipeline=replaying, **changes).analyze

    def prepare(text: str, result: NerResult | None) -> PreparedCall:
        if result is None:
            return PreparedCall(analyze_full_text, [(0, len(text))])
        answers = {text: hugging_face.format_answer(text, result.entities)}
        analyze = replay(answers, text_chunker=_ONE_CHUNK)
        return PreparedCall(analyze, result.examined, accepted=set(get_accepted(result.entities)))

    pipeline = convert_dtype(recognizer.ner_pipeline, plan.ner_dtype)
    label_filter = LabelFilter(
        plan.resolver, plan.guarded_labels.__contains__, partial(rename_label, recognizer)
    )
    windowed = hugging_face.WindowedPipeline(pipeline, label_filter, split, recognizer.threshold)
    pairs = list(zip((gated.text for gated in texts), windowed.predict(texts), strict=True))
    chunks = (text[start:end] for text, result in pairs if not result for start, end in split(text))
    analyze_full_text = replay(run_in_batches(pipeline, pipeline, chunks))
    return [prepare(*pair) for pair in pairs]


def _prepare_gliner(recognizer: Any, texts: Sequence[GatedText]) -> list[PreparedCall]:
    """Give GLiNER Presidio's own chunks, as in stock, but not those that hold no flag."""
    model, needed, calls = recognizer.gliner, list[str](), []

    @cache
    def predict_needed(labels: tuple[str, ...], **options: Any) -> dict[str, Any]:
        def infer(batch: list[str], batch_size: int) -> Any:
            return _drop_relations(
                model.inference(batch, labels=[*labels], batch_size=batch_size, **options)
            )

        try:
            return run_in_batches(model, infer, needed) if len(needed) > 1 else {}
        except NerError:
            # Each chunk then takes stock's path, which raises its errors.
            return {}

    def predict(skipped: set[str], text: str, labels: list[str], **options: Any) -> Any:
        if text in skipped:
            return []
        if text in (answers := predict_needed(tuple(labels), **options)):
            return answers[text]
        return _drop_relations(model.predict_entities(text=text, labels=labels, **options))

    for text, flags, *_ in texts:
        is_flagged = build_coverage_mask(flags or [(0, len(text))], len(text))
        chunks = recognizer.text_chunker.chunk(text)
        flagged = [chunk for chunk in chunks if any(is_flagged[chunk.start : chunk.end])]
        needed += [chunk.text for chunk in flagged]
        skipped = {chunk.text for chunk in chunks} - {chunk.text for chunk in flagged}
        proxy = SimpleNamespace(predict_entities=partial(predict, skipped))
        examined = merge_ranges(((chunk.start, chunk.end) for chunk in flagged), len(text))
        calls.append(PreparedCall(copy_with(recognizer, gliner=proxy).analyze, examined))
    return calls


def _drop_relations(answer: Any) -> Any:
    """Return the entities alone, as a relation model answers with a pair."""
    return answer[0] if isinstance(answer, tuple) else answer
