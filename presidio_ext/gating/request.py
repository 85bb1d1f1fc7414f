"""One call of `analyze`, from the gate's decision on its text to the counters.

Stock Presidio's `analyze` does the work, on a copy of the analyzer that has only the recognizers
which could find something, and with artifacts that are computed when they are read.
"""

from dataclasses import replace
from functools import partial
from types import SimpleNamespace
from typing import Any

from presidio_analyzer import AnalyzerEngine
from presidio_analyzer.text_normalizers import NormalizedText

from spacy_piigate import Decision
from spacy_piigate.gate.audit import AuditFinding
from spacy_piigate.ranges import merge_ranges

from .. import _compat
from ..fast_paths import context_words
from ..proxies import copy_with
from ..results import is_accepted
from .artifacts import LazyArtifacts
from .model_recognizers import prepare_full_text_call
from .plan import Plan
from .wrappers import Call, Results, wrap_recognizers

_CONTEXT_READER = SimpleNamespace(name="ContextAwareEnhancer", reads_only_words=True)


def run_call(
    analyzer: Any, call: Call, arguments: dict[str, Any], normalized: NormalizedText
) -> Results:
    """Return the results for the `arguments` of `analyze`, and count them in `analyzer.stats`."""
    batch, state, plan = call.batch, call.state, call.batch.plan
    artifacts = arguments["nlp_artifacts"]
    results = _run_stock_analyze(
        analyzer, call, arguments, artifacts or LazyArtifacts(batch, state)
    )
    decision = _get_final_decision(call)
    gated = _to_findings(plan, results, normalized)
    ungated = None
    is_typical = (
        state.decision.reason not in ("cached", "scorer_error") and not state.stock_artifacts
    )
    if batch.cache and call.cacheable is not None and is_typical:
        batch.cache.put(state.cache_key, call.cacheable)
    if state.is_audited:
        artifacts = artifacts or batch.get_audit_artifacts(state)
        results = _run_stock_analyze(analyzer, call, arguments, artifacts, is_audit=True)
        ungated = _to_findings(plan, results, normalized)
    blocker = f"entities_read:{state.blocker}" if state.blocker and plan.gates_nlp_engine else None
    analyzer.stats.record(
        state.text, decision, gated, ungated, blocker, sum(map(is_accepted, results))
    )
    if plan.model_recognizers:
        full_calls = (prepare_full_text_call(r, state.text) for r in plan.model_recognizers)
        analyzer.stats.record_remote(call.sent, [size for full in full_calls for size in full.sent])
    return results


def _run_stock_analyze(
    analyzer: Any, call: Call, arguments: dict[str, Any], artifacts: Any, is_audit: bool = False
) -> Results:
    plan, recognizers = call.batch.plan, wrap_recognizers(call, is_audit)
    enhancers = context_words.get_stock_enhancers(analyzer)
    is_plain = plan.adds_no_results and enhancers is not None
    # Stock would go on to log, or to refuse a malformed allow list.
    if is_plain and not (recognizers or call.explains or arguments["allow_list"]):
        return []
    narrowed = copy_with(
        analyzer,
        registry=SimpleNamespace(get_recognizers=lambda **_: recognizers),
        get_supported_entities=lambda language: list(plan.entities),
    )
    if _compat.is_verified():
        _compat.set_context_step(narrowed, partial(_enhance, analyzer, call, enhancers))
    elif is_plain and isinstance(artifacts, LazyArtifacts):
        artifacts = artifacts.with_reader(_CONTEXT_READER)
    return AnalyzerEngine.analyze(narrowed, **{**arguments, "nlp_artifacts": artifacts})


def _enhance(
    analyzer: Any,
    call: Call,
    enhancers: list[Any] | None,
    text: str,
    results: Results,
    artifacts: Any,
    recognizers: list[Any],
    context: Any,
) -> Results:
    """Run the analyzer's context step, with the fast path in place of its stock `enhancers`."""
    if enhancers is None:
        recognizers = call.batch.plan.recognizers
    elif not results and call.batch.plan.adds_no_results:
        return results
    else:
        source = artifacts if isinstance(artifacts, LazyArtifacts) else None
        enhance = partial(context_words.enhance, enhancers, source, call.explains)
        analyzer = copy_with(
            analyzer, context_aware_enhancer=SimpleNamespace(enhance_using_context=enhance)
        )
    return list(_compat.get_context_step(analyzer)(text, results, artifacts, recognizers, context))


def _to_findings(plan: Plan, results: Results, normalized: NormalizedText) -> list[AuditFinding]:
    """Return `results` with offsets in the normalized text, as the decision has them."""
    findings = list(map(plan.to_finding, results))
    if not findings or not normalized.changed:
        return findings
    spans = ((finding, normalized.to_normalized(*finding[:2])) for finding in findings)
    return [finding._replace(start=span[0], end=span[1]) for finding, span in spans if span]


def _get_final_decision(call: Call) -> Decision:
    """Return the decision with the ranges that the NER did read."""
    state, decision = call.state, call.state.decision
    if state.stock_artifacts and call.batch.plan.gates_nlp_engine:
        return decision.force_full_ner(state.text, "entities_read")
    if decision.skip:
        return decision
    by_engine = state.get_examined_ranges()
    if by_engine is None and call.examined is None:
        return decision.force_full_ner(state.text)
    examined = merge_ranges([*(call.examined or ()), *(by_engine or ())], len(state.text))
    return replace(decision, ranges=tuple(examined))
