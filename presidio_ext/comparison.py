"""Runs an analyzer gated and ungated on the same rows."""

import copy
import gc
import time
from collections import Counter, defaultdict, deque
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from presidio_analyzer import AnalyzerEngine, RecognizerResult
from presidio_analyzer.predefined_recognizers import GLiNERRecognizer, HuggingFaceNerRecognizer

from spacy_piigate import GateError, Stats, forks
from spacy_piigate.batching import iter_batches
from spacy_piigate.data.labelled import combine_labels
from spacy_piigate.data.policy import DEFAULT_POLICY
from spacy_piigate.data.record import Record
from spacy_piigate.data.source import Source
from spacy_piigate.data.writer import write_rows
from spacy_piigate.gate.audit import AuditFinding, find_uncovered
from spacy_piigate.gate.entities import PII
from spacy_piigate.setting_syntax import format_setting
from spacy_piigate.tasks.review import ReviewItem, check_new_review, write_review
from spacy_piigate.tasks.verdict import Timings, build_measured_verdict

from .engine import GatedAnalyzerEngine
from .gating import slow
from .gating.plan import Plan
from .proxies import copy_with
from .redaction.analysis import analyze_texts, check_language
from .results import get_recognizer_id, is_accepted
from .services import make_safe

_ROWS_LISTED, _LOSSES_KEPT = 10, 10_000
# Presidio gives its weakest patterns less, such as any short code taken for a driver's licence.
_CREDIBLE_SCORE = 0.4


def create_offline_baseline(analyzer: GatedAnalyzerEngine) -> AnalyzerEngine:
    """Return the stock analyzer, with the corrected recognizers of `services`."""
    stock = analyzer.ungated()
    stock.registry = copy_with(
        stock.registry, recognizers=[*map(make_safe, stock.registry.recognizers)]
    )
    return stock


class _Comparison:
    def __init__(self, analyzer: GatedAnalyzerEngine, language: str, losses_kept: int) -> None:
        check_language(analyzer, language)
        self._analyzer, self._language = copy.copy(analyzer), language
        self._plan = analyzer.plan(language)
        self._seconds: dict[str, float] = defaultdict(float)
        self._clock = "wall" if _waits_for_results(self._plan) else "cpu"
        self._gated_wall_seconds = 0.0
        self._totals: Counter[str] = Counter()
        self._lost: Counter[str] = Counter()
        self._gained: Counter[str] = Counter()
        self._accepted: Counter[str] = Counter()
        self._rows: dict[str, dict[str, None]] = defaultdict(dict)
        self._losses_kept = losses_kept
        self.losses: dict[str, ReviewItem] = {}

    def _analyze(self, engine: AnalyzerEngine, texts: list[str]) -> list[list[RecognizerResult]]:
        entities = self._analyzer.entities
        requested = [e for e in entities if e != PII or isinstance(engine, GatedAnalyzerEngine)]
        return analyze_texts(engine, texts, self._language, entities=requested)

    def run(self, records: Iterable[Record]) -> Iterator[dict[str, Any]]:
        """Yield each row with the ungated findings as its labels."""
        engines = [("ungated", create_offline_baseline(self._analyzer)), ("gated", self._analyzer)]
        if self._analyzer.ner_dtype:
            in_stock_precision = self._analyzer.copy_with_settings(ner_dtype=None)
            in_stock_precision.stats = Stats()
            engines.append(("gate_alone", in_stock_precision))
        for _, engine in engines:
            self._analyze(engine, ["Warm up with Ada Byron, on 020 7946 0958 or ada@example.org."])
        self._analyzer.stats, self._analyzer.slow_recognizers = Stats(), slow.SlowRecognizers()
        for batch in iter_batches(records, 256, lambda record: len(record.text), 100_000):
            results = {}
            for name, engine in engines:
                wall_start, cpu_start = time.perf_counter(), time.process_time()
                results[name] = self._analyze(engine, [record.text for record in batch])
                wall, cpu = time.perf_counter() - wall_start, time.process_time() - cpu_start
                self._seconds[name] += cpu if self._clock == "cpu" else wall
                self._gated_wall_seconds += wall * (name == "gated")
            # Whichever runs second finds spaCy's caches warm, so the order alternates.
            engines.reverse()
            for record, stock, gated in zip(
                batch, results["ungated"], results["gated"], strict=True
            ):
                self._count(record, stock, gated)
                yield build_labelled_row(record, stock, self._plan.gated_ids)
        if not self._analyzer.stats.texts:
            raise GateError("There are no rows to compare. Check the input.")

    def _count(
        self, record: Record, stock: list[RecognizerResult], gated: list[RecognizerResult]
    ) -> None:
        before, after = (
            [AuditFinding(r.start, r.end, r.entity_type) for r in rs] for rs in (stock, gated)
        )
        self._totals.update(finding.entity for finding in before)
        self._accepted.update(result.entity_type for result in gated if is_accepted(result))
        for finding in find_uncovered(record.text, after, before):
            self._gained[finding.entity] += 1
            self._totals.setdefault(finding.entity, 0)
        row = str(record.get("id")) if record.has("id") else f"{record.source.name}:{record.line}"
        for finding in find_uncovered(record.text, before, after):
            self._lost[finding.entity] += 1
            if len(rows := self._rows[finding.entity]) < _ROWS_LISTED:
                rows[row] = None
            is_waived = self._plan.resolver.is_waived(finding.entity, self._analyzer.entities)
            if not is_waived and len(self.losses) < self._losses_kept:
                loss = ReviewItem.from_text(record.text, finding.start, finding.end, finding.entity)
                self.losses[loss.key] = loss

    def report(self) -> dict[str, Any]:
        stats, resolver = self._analyzer.stats, self._plan.resolver
        guarded = [
            name for name in self._totals if not resolver.is_waived(name, self._analyzer.entities)
        ]
        found, lost = (
            sum(counts[name] for name in guarded) for counts in (self._totals, self._lost)
        )
        gate_seconds = self._seconds["gated"] * stats.gate_seconds / self._gated_wall_seconds
        timings = Timings(self._seconds["ungated"], self._seconds["gated"], gate_seconds)
        alone, remedies = self._seconds.get("gate_alone"), _list_remedies(self._analyzer)
        gained = sum(self._gained[name] for name in guarded)
        return stats.summarize() | {
            "clock": self._clock,
            "seconds": dict(self._seconds) | {"in_the_gate": timings.gate},
            "speed_up": timings.ungated / timings.gated,
            **({"speed_up_without_ner_dtype": self._seconds["ungated"] / alone} if alone else {}),
            "findings": [
                {
                    "type": name,
                    "found": count,
                    "lost": self._lost[name],
                    "gained": self._gained[name],
                    "accepted": self._accepted[name],
                    "waived": name not in guarded,
                    "first_rows": list(self._rows[name]),
                }
                for name, count in self._totals.most_common()
            ],
            "lost_share": lost / max(found, 1),
            **({"remedies": remedies} if remedies else {}),
            "verdict": build_measured_verdict(
                timings, lost, found, gained, bool(resolver.gate.calibration)
            ),
        }


def _waits_for_results(plan: Plan) -> bool:
    """Return whether any work may be done outside this process, where CPU time would miss it."""
    recognizers = [
        *plan.model_recognizers,
        *(
            r
            for r in plan.custom_recognizers
            if ".predefined_recognizers." not in type(r).__module__
        ),
    ]
    is_local = all(isinstance(r, HuggingFaceNerRecognizer | GLiNERRecognizer) for r in recognizers)
    has_remote_component = any(target.is_remote for target in plan.adapter.targets)
    return not is_local or has_remote_component or forks.has_gpu_tensors()


@contextmanager
def _freeze_objects() -> Iterator[None]:
    """Exclude the models from garbage collection, which would slow one side at random."""
    gc.freeze()
    try:
        yield
    finally:
        gc.unfreeze()


def compare(
    analyzer: GatedAnalyzerEngine,
    records: Iterable[Record],
    language: str = "en",
    labels: Path | None = None,
    sources: Sequence[Source] = (),
    review: Path | None = None,
) -> dict[str, Any]:
    """Return the speed-up, the losses and a verdict.

    `labels` is a file for the ungated findings, and `review` a new one for those that are lost.
    """
    if review:
        check_new_review(review, labels)
    comparison = _Comparison(analyzer, language, _LOSSES_KEPT if review else 0)
    with _freeze_objects():
        if labels:
            write_rows(comparison.run(records), labels, sources)
        else:
            deque(comparison.run(records), maxlen=0)
    if review:
        write_review(comparison.losses.values(), {}, review)
    return comparison.report()


def _list_remedies(analyzer: GatedAnalyzerEngine) -> list[dict[str, Any]]:
    rows, slow_recognizers = [], analyzer.slow_recognizers
    for blocker, texts in analyzer.stats.blockers.most_common():
        name = blocker.split(":", 1)[1]
        remedy = (
            "It reads the doc, so all NER runs. If it reads no tags or entities, give it "
            f"reads_only_words = True. If it is a NER itself, set {format_setting('skip', [name])}."
        )
        rows.append({"recognizer": name, "texts": texts, "remedy": remedy})
    for name in sorted(slow_recognizers.names):
        texts = slow_recognizers.slow_calls[name]
        rows.append({"recognizer": name, "texts": texts, "remedy": slow.format_remedy(name)})
    return rows


def build_labelled_row(
    record: Record, results: list[RecognizerResult], gated_ids: Collection[str]
) -> dict[str, Any]:
    """Return `record` with `results` as its spans. `gated` marks those that a gate could lose."""
    spans: list[dict[str, Any]] = [
        {
            "start": result.start,
            "end": result.end,
            "label": result.entity_type,
            "counts": result.score >= _CREDIBLE_SCORE
            and DEFAULT_POLICY.is_counted(
                result.entity_type, record.text[result.start : result.end]
            ),
            "gated": get_recognizer_id(result) in gated_ids,
        }
        for result in sorted(results, key=lambda result: result.start)
    ]
    other_fields = {
        name: value
        for name, value in record.fields.items()
        if name.strip().lower() not in ("pii", "spans")
    }
    return other_fields | {"pii": combine_labels(span["counts"] for span in spans), "spans": spans}
