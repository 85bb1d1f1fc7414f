"""The steps that replace the gate during one call of a pipeline: `Decide`, and later `Count`."""

import time
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain
from typing import Any

from spacy.tokens import Doc

from ..gate.audit import AuditFinding
from ..gate.decision import Decision
from ..ner.doc_state import STATE_KEY, GatedText, get_notes, get_ranges, set_state
from ..ner.labels import LabelFilter
from ..ner.pipeline_info import Component
from ..ner.runner import Step
from ..ranges import merge_ranges
from .component import PiiGate


@dataclass
class Decide(Step):
    gate: PiiGate
    types: frozenset[str]
    label_filter: LabelFilter
    # The steps after the gate, up to its last runner.
    gated_steps: Sequence[Component]
    # A reason to run everything that lies in the pipeline rather than in the text.
    override: str | None

    def run(self, docs: list[Doc], settings: dict[str, Any]) -> list[Doc]:
        texts = [doc.text for doc in docs]
        start_time = time.perf_counter()
        decisions = self.gate.gate.decide_types(texts, self.types)
        self.gate.stats.record_gate_time(time.perf_counter() - start_time)
        for doc, text, decision in zip(docs, texts, decisions, strict=True):
            if self.override:
                decision = decision.force_full_ner(text, self.override)
            # Components between the gate and the NER may read these.
            self.gate.set_annotations(doc, decision)
            verdict = decision.prob, decision.reason
            gated = GatedText.from_decision(text, decision, self.gate.gate.unit)
            if gated.flags is not None and self.gate.stats.should_audit():
                set_state(doc, GatedText(text), verdict=verdict, audit=self._run_gated(doc, gated))
            else:
                set_state(doc, gated, verdict=verdict)
        return docs

    def _run_gated(self, doc: Doc, gated: GatedText) -> tuple[Any, list[AuditFinding]]:
        """Return what gating would examine and find, from a run on a copy of `doc`."""
        gated_doc = set_state(doc.copy(), gated)
        for _, step in self.gated_steps:
            gated_doc = step(gated_doc)
        has_state = STATE_KEY in gated_doc.user_data
        examined = get_ranges(gated_doc, "examined") if has_state else [(0, len(gated.text))]
        return examined, _list_findings(gated_doc, self.label_filter)


@dataclass
class Count(Step):
    gate: PiiGate
    label_filter: LabelFilter
    remote_targets: int

    def run(self, docs: list[Doc], settings: dict[str, Any]) -> list[Doc]:
        for doc in docs:
            if "verdict" in doc.user_data.get(STATE_KEY, ()):
                self._count(doc)
            doc.user_data.pop(STATE_KEY, None)
        return docs

    def _count(self, doc: Doc) -> None:
        stats, pending = self.gate.stats, doc.user_data[STATE_KEY]
        text, (prob, reason) = pending["text"], pending["verdict"]
        findings = _list_findings(doc, self.label_filter) if stats.audit_rate else []
        examined, gated, full = get_ranges(doc, "examined"), findings, None
        if audit := pending.get("audit"):
            examined, gated, full = audit[0], [AuditFinding(*f) for f in audit[1]], findings
        ranges = tuple(merge_ranges(((start, end) for start, end in examined), len(text)))
        decision = Decision(prob, reason == "below_threshold" and not ranges, reason, ranges)
        doc._.pii_accepted = accepted = tuple(get_ranges(doc, "accepted"))
        stats.record(text, decision, gated, full, accepted_count=len(accepted))
        if self.remote_targets:
            stats.record_remote(get_notes(doc, "sent"), [len(text)] * self.remote_targets)
        if audit and decision.is_partial(text):
            decision = decision.force_full_ner(text, "audit")
        if not decision.skip:
            self.gate.set_annotations(doc, decision)


def _list_findings(doc: Doc, label_filter: LabelFilter) -> list[AuditFinding]:
    spans = (span for span in chain(doc.ents, *doc.spans.values()) if span.label_ in label_filter)
    return [
        AuditFinding(span.start_char, span.end_char, label_filter.resolve_type(span.label_))
        for span in spans
    ]
