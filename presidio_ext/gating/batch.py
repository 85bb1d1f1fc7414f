"""Fills in the states of some texts. Each step runs on all of them when the first one needs it.

`BatchAnalyzerEngine` asks for artifacts before it names the entities, so a batch starts undecided.
"""

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from math import nan
from typing import Any

from presidio_analyzer.nlp_engine import NlpArtifacts
from spacy.tokens import Doc

from spacy_piigate import Decision, Stats
from spacy_piigate.gate.decision import EntitySpan
from spacy_piigate.ner.doc_state import GatedText

from .cache import ResultCache
from .context_hints import has_context_hint
from .model_recognizers import PreparedCall, prepare_calls
from .nlp_engine import BatchOptions, NlpEngineAdapter
from .plan import Plan
from .state import Context, TextState

_NO_ENTITIES = NlpArtifacts([], [], [], [], None, "")  # type: ignore[arg-type]
_MAX_PREFETCH_COUNT = 64


class Batch:
    # Both are set by `decide`.
    plan: Plan
    cache: ResultCache | None

    def __init__(
        self, adapter: NlpEngineAdapter, texts: list[str], options: BatchOptions = None
    ) -> None:
        self.adapter, self._options, self.is_decided = adapter, options, False
        self.states = [TextState(text, index) for index, text in enumerate(texts)]
        self._last_stock_index, self._consecutive_stock_count = -1, 0

    @property
    def gates_nlp_engine(self) -> bool:
        return self.is_decided and self.plan.gates_nlp_engine

    def decide(self, plan: Plan, context: Context, stats: Stats, cache: ResultCache | None) -> None:
        """Decide on every text. `context` applies to those that have none of their own."""
        if self._options and self._options["n_process"] != 1:
            plan.resolver.gate.check_fork()
        self.plan, self.cache, undecided = plan, cache, []
        keys = cache.compute_keys(plan, [state.text for state in self.states]) if cache else None
        for state in self.states:
            state.context = state.context if state.has_context else context
            state.is_audited, override = stats.should_audit(), self._get_override(state)
            if cache and keys:
                # The same text has other findings if its context makes the NER read all of it.
                state.cache_key = keys[state.index] + bytes([bool(override)])
                state.cached_results = None if state.is_audited else cache.get(state.cache_key)
            if state.cached_results is not None:
                state.decision = Decision(nan, skip=True, reason="cached")
            elif override:
                state.decision = Decision(nan, False, override).force_full_ner(state.text)
            elif not plan.gated_ids:
                state.decision = Decision(nan, skip=True, reason="patterns_only")
            else:
                undecided.append(state)
        if undecided:
            start_time = time.perf_counter()
            self._run_gate(undecided)
            stats.record_gate_time(time.perf_counter() - start_time)
        self.is_decided = True

    def _get_override(self, state: TextState) -> str | None:
        """Return a reason to run the NER on all of the text without asking the gate."""
        if self.plan.override:
            return self.plan.override
        if self.adapter.nlp and len(state.text) > self.adapter.nlp.max_length:
            return "too_long"
        is_hinted = state.context and has_context_hint(
            state.text, state.context, self.plan.guarded_types
        )
        return "context" if is_hinted else None

    def _run_gate(self, states: list[TextState]) -> None:
        gate = self.plan.resolver.gate
        recognizer = self.plan.shares_gate and self.plan.gate_recognizer
        texts = [state.text for state in states]
        min_scores = recognizer.min_scores if recognizer else None
        for state, decision in zip(
            states, gate.decide_types(texts, self.plan.guarded_types, min_scores), strict=True
        ):
            state.decision = decision
            state.gate_entities = decision.entities if recognizer else None
            if state.gate_entities:
                accepted = tuple(e for e in decision.entities if e.score > gate.accept_threshold)
                state.decision = replace(decision, entities=accepted)

    def is_valid_for(
        self, state: TextState, plan: Plan, context: Context, cache: ResultCache | None
    ) -> bool:
        """Return whether the decision in `state` holds for a request with these arguments."""
        return (self.is_decided and self.plan is plan and self.cache is cache) and (
            context == state.context
            or state.decision.reason == "context"
            or not has_context_hint(state.text, context, plan.guarded_types)
        )

    def get_gate_entities(self, state: TextState) -> Sequence[EntitySpan]:
        if state.gate_entities is None and (recognizer := self.plan.gate_recognizer):
            pending = [other for other in self.states if other.gate_entities is None]
            predicted = recognizer.predict([s.text for s in pending], [s.context for s in pending])
            for other, entities in zip(pending, predicted, strict=True):
                other.gate_entities = entities
        return state.gate_entities or ()

    def get_gated_artifacts(self, state: TextState) -> NlpArtifacts:
        """Return the entities of rulers, and those that the NER finds in the gate's windows."""
        return self._run_gated(state) if self._needs_pipeline(state) else _NO_ENTITIES

    def _needs_pipeline(self, state: TextState) -> bool:
        return self.adapter.runs_on_skipped or not state.decision.skip

    def _run_gated(self, state: TextState) -> NlpArtifacts:
        if state.gated_artifacts is None:
            unprocessed = (s for s in self.states if not (s.gated_artifacts or s.stock_artifacts))
            others = (
                filter(self._needs_pipeline, unprocessed) if self._needs_pipeline(state) else ()
            )
            pending = [*dict.fromkeys([*others, state])]
            # Of two copies of a text, one may have a context that calls for all of it.
            pending.sort(key=lambda s: (not s.decision.skip, s.decision.reason == "context"))
            texts = {other.text: self._to_gated_text(other) for other in pending}
            artifacts = self.adapter.run_gated(texts, self.plan.steps, self._options)
            by_text = dict(zip(texts, artifacts, strict=True))
            for other in pending:
                other.gated_artifacts = by_text[other.text]
        return state.gated_artifacts or _NO_ENTITIES

    def _to_gated_text(self, state: TextState) -> GatedText:
        return GatedText.from_decision(state.text, state.decision, self.plan.resolver.gate.unit)

    def get_stock_artifacts(self, state: TextState) -> NlpArtifacts:
        """Also process the next texts, as many as were needed in a row so far."""
        if state.stock_artifacts is None and state.tagged_artifacts:
            state.stock_artifacts = self.adapter.run_remaining_components(
                state.tagged_artifacts.tokens
            )
        elif state.stock_artifacts is None:
            count = min(self._consecutive_stock_count, _MAX_PREFETCH_COUNT) + 1
            pending = [other for other in self.states[state.index :] if not other.stock_artifacts]
            for other, artifacts in self._run_stock(
                pending[:count] if self.gates_nlp_engine else pending
            ):
                other.stock_artifacts = artifacts
        if state.index != self._last_stock_index:
            is_next = state.index == self._last_stock_index + 1
            self._consecutive_stock_count = self._consecutive_stock_count + 1 if is_next else 0
            self._last_stock_index = state.index
        assert state.stock_artifacts
        return state.stock_artifacts

    def get_audit_artifacts(self, state: TextState) -> NlpArtifacts:
        if not (state.stock_artifacts or state.audit_artifacts):
            for other, artifacts in self._run_stock(
                [s for s in self.states[state.index :] if s.is_audited]
            ):
                other.audit_artifacts = artifacts
        return state.stock_artifacts or state.audit_artifacts or _NO_ENTITIES

    def _run_stock(self, states: list[TextState]) -> zip[tuple[TextState, NlpArtifacts]]:
        return zip(
            states, self.adapter.run_stock([s.text for s in states], self._options), strict=True
        )

    def get_tagged_artifacts(self, state: TextState) -> NlpArtifacts:
        """Return the cheapest artifacts that have stock's lemmas."""
        if state.stock_artifacts or not self.gates_nlp_engine:
            return self.get_stock_artifacts(state)
        if not self.adapter.is_separable:
            return self._run_gated(state)
        state.tagged_artifacts = state.tagged_artifacts or self.adapter.run_tagger(state.text)
        return state.tagged_artifacts

    def get_words(self, state: TextState) -> Doc:
        """Return the cheapest doc that has the tokens of the text."""
        if not (self.gates_nlp_engine and self.adapter.is_separable):
            return self.get_tagged_artifacts(state).tokens
        if state.words is None:
            gated = state.gated_artifacts
            state.words = gated.tokens if gated else self.adapter.make_doc(state.text)
        return state.words

    def get_prepared_call(
        self, recognizer: Any, state: TextState, create_artifacts: Callable[[str], Any]
    ) -> PreparedCall:
        if recognizer.id not in state.prepared_calls:
            flagged = [other for other in self.states if not other.decision.skip]
            calls = prepare_calls(
                recognizer, [*map(self._to_gated_text, flagged)], self.plan, create_artifacts
            )
            for other, call in zip(flagged, calls, strict=True):
                other.prepared_calls[recognizer.id] = call
        return state.prepared_calls[recognizer.id]
