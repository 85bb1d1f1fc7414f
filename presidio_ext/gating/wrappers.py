"""One wrapper class for each role of a recognizer. Presidio calls these in its place."""

import copy
import time
from dataclasses import dataclass, field
from functools import partial
from typing import Any

from presidio_analyzer import PatternRecognizer, RecognizerResult

from spacy_piigate.ranges import Range

from .. import _compat
from ..fast_paths import phones
from ..fast_paths.patterns import run_or_raise_timeout
from ..results import mark_accepted
from .artifacts import LazyArtifacts
from .batch import Batch
from .cache import CachedResult, to_cached_results
from .model_recognizers import is_replayable, prepare_full_text_call
from .slow import SlowRecognizers
from .state import TextState

Results = list[RecognizerResult]


@dataclass(slots=True)
class Call:
    """One call of `analyze`. The wrappers fill in the fields that have a default."""

    batch: Batch
    state: TextState
    # The text before it was normalized.
    original_text: str
    explains: bool
    slow_recognizers: SlowRecognizers
    # What the model recognizers read, and the characters of each remote call.
    examined: list[Range] | None = None
    sent: list[int] = field(default_factory=list)
    # The results of the gated recognizers, or None if they cannot be cached.
    cacheable: list[CachedResult] | None = field(default_factory=list)
    # By recognizer id, the results that the audit need not compute again.
    full_text_results: dict[str, Results] = field(default_factory=dict)

    def add_cacheable(self, recognizer: Any, results: Results) -> None:
        if self.batch.cache and self.cacheable is not None:
            cached = to_cached_results(recognizer, results)
            self.cacheable = None if cached is None else self.cacheable + cached


class RecognizerWrapper:
    """Delegates all but `analyze`. It keeps the id by which Presidio groups results."""

    is_loaded = True

    def __init__(self, recognizer: Any, call: Call) -> None:
        self.recognizer, self.call, self.context = recognizer, call, recognizer.context
        if not recognizer.is_loaded:
            recognizer.load()
            recognizer.is_loaded = True

    def __getattr__(self, name: str) -> Any:
        return getattr(self.recognizer, name)

    def analyze(self, text: str, entities: Any, nlp_artifacts: Any = None, **_: Any) -> Results:
        if isinstance(nlp_artifacts, LazyArtifacts):
            nlp_artifacts = nlp_artifacts.with_reader(self.recognizer)
        return self.run(text=text, entities=entities, nlp_artifacts=nlp_artifacts)

    def run(self, **request: Any) -> Results:
        return self.recognizer.analyze(**request) or []


class PatternWrapper(RecognizerWrapper, PatternRecognizer):  # type: ignore[misc]
    """Raises if a pattern times out. Presidio runs a `PatternRecognizer` on the raw text too."""

    id = property(lambda self: self.recognizer.id)
    score_thresholds = property(lambda self: self.recognizer.score_thresholds)
    enhance_using_context = property(lambda self: self.recognizer.enhance_using_context)

    def run(self, **request: Any) -> Results:
        return run_or_raise_timeout(partial(super().run, **request), self.recognizer.name)


class PhoneWrapper(RecognizerWrapper):
    def __init__(self, recognizer: Any, call: Call, ranges: list[Range]) -> None:
        super().__init__(recognizer, call)
        self._ranges = ranges

    def run(self, **request: Any) -> Results:
        return phones.find_phones(self.recognizer, request["text"], self._ranges)


class CustomWrapper(RecognizerWrapper):
    """Times a recognizer that runs on every text."""

    def run(self, **request: Any) -> Results:
        start_time, results, state = time.perf_counter(), super().run(**request), self.call.state
        # If it read the doc or its lemmas, the time may be spaCy's.
        if not (state.stock_artifacts or state.tagged_artifacts):
            self.call.slow_recognizers.record(
                self.name, time.perf_counter() - start_time, len(state.text)
            )
        return results


class SpacyWrapper(RecognizerWrapper):
    """Reads the entities of the NLP engine, whose NER runs when the first of these asks."""

    def run(self, **request: Any) -> Results:
        results = super().run(**request)
        if results and not self.call.state.stock_artifacts:
            mark_accepted(results, self.call.state.get_accepted_ranges())
        self.call.add_cacheable(self.recognizer, results)
        return results


class ModelWrapper(RecognizerWrapper):
    """Runs a recognizer with a model or service of its own on what the gate has flagged."""

    def run(self, **request: Any) -> Results:
        call, batch, state = self.call, self.call.batch, self.call.state
        create_artifacts = partial(LazyArtifacts.from_text, batch.adapter)
        prepared = batch.get_prepared_call(self.recognizer, state, create_artifacts)
        results = prepared.analyze(**request) or []
        call.examined = [*(call.examined or ()), *prepared.examined]
        call.sent += prepared.sent
        mark_accepted(results, prepared.accepted or ())
        call.add_cacheable(self.recognizer, results)
        is_full = list(prepared.examined) == [(0, len(state.text))] and prepared.accepted is None
        is_converted = batch.plan.ner_dtype and is_replayable(self.recognizer)
        if state.is_audited and is_full and not is_converted:
            call.full_text_results[self.id] = copy.deepcopy(results)
        return results


class AuditedModelWrapper(RecognizerWrapper):
    def run(self, **request: Any) -> Results:
        if self.id in self.call.full_text_results:
            return self.call.full_text_results[self.id]
        self.call.sent += prepare_full_text_call(self.recognizer, self.call.state.text).sent
        return super().run(**request)


class CachedWrapper(RecognizerWrapper):
    def run(self, **request: Any) -> Results:
        cached = self.call.state.cached_results or ()
        return [result.restore(self.name) for result in cached if result.recognizer_id == self.id]


class GateWrapper(RecognizerWrapper):
    def run(self, **request: Any) -> Results:
        results: Results = self.recognizer.to_results(self.call.state.gate_entities)
        return results


def wrap_recognizers(call: Call, is_audit: bool = False) -> list[Any]:
    """Return a wrapper for each recognizer that could find something in the text of `call`.

    Those that may need stock's artifacts come first, so that the gated NER need not run as well.
    """
    plan, state, runs_ner = call.batch.plan, call.state, is_audit or not call.state.decision.skip
    wrappers = [_wrap(CustomWrapper, recognizer, call) for recognizer in plan.custom_recognizers]
    if runs_ner:
        model_class = AuditedModelWrapper if is_audit else ModelWrapper
        wrappers += (_wrap(model_class, recognizer, call) for recognizer in plan.model_recognizers)
    if state.cached_results:
        wrappers += (
            CachedWrapper(r, call) for r in (*plan.model_recognizers, *plan.spacy_recognizers)
        )
    elif state.cached_results is None and (
        wrappers or runs_ner or plan.adapter.runs_on_skipped or not plan.adds_no_results
    ):
        wrappers += (SpacyWrapper(recognizer, call) for recognizer in plan.spacy_recognizers)
    if plan.gate_recognizer and call.batch.get_gate_entities(state):
        wrappers.append(GateWrapper(plan.gate_recognizer, call))
    # Presidio's patterns read a normalized text as it was written, too.
    texts = {state.text, call.original_text}
    patterns = plan.screen.select(texts) if _compat.is_verified() else plan.pattern_recognizers
    wrappers += (PatternWrapper(recognizer, call) for recognizer in patterns)
    if call.explains:
        return wrappers + plan.phone_recognizers
    if plan.phone_recognizers and (ranges := phones.find_candidate_ranges(state.text)):
        wrappers += (
            PhoneWrapper(recognizer, call, ranges) for recognizer in plan.phone_recognizers
        )
    return wrappers


def _wrap(wrapper_class: type[RecognizerWrapper], recognizer: Any, call: Call) -> RecognizerWrapper:
    wrapper = wrapper_class(recognizer, call)
    return PatternWrapper(wrapper, call) if isinstance(recognizer, PatternRecognizer) else wrapper
