"""The gate's counters and live audit. They store numbers and labels, never text."""

import random
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from math import isnan
from typing import Any

from ..errors import check_ratio
from ..ranges import sum_lengths
from .audit import AuditFinding, find_uncovered
from .decision import Decision

# Forked workers would all repeat a seeded generator's draws.
_rng = random.SystemRandom()
_REMOTE_FIELDS = (
    "remote_calls ungated_remote_calls remote_characters ungated_remote_characters".split()
)
_AUDIT_FIELDS = "audited audit_misses audit_lost_findings audit_gained_findings".split()
_SCALARS = [
    *"texts skipped characters skipped_characters auditable".split(),
    *_AUDIT_FIELDS,
    *_REMOTE_FIELDS,
    "texts_with_findings",
    "audit_total_misses",
    "gate_seconds",
    "accepted_findings",
    "ner_errors",
]
_COUNTERS = ("reasons", "missed_types", "blockers")
_MAX_CONSECUTIVE_FAILURES = 5


class Stats:
    """Thread-safe counters. Each process has its own."""

    def __init__(self, audit_rate: float = 0.0) -> None:
        self.audit_rate = check_ratio(audit_rate, "audit_rate")
        self.texts = self.skipped = self.characters = self.skipped_characters = 0
        self.auditable = self.audited = self.audit_misses = 0
        self.audit_lost_findings = self.audit_gained_findings = 0
        self.remote_calls = self.remote_characters = 0
        self.ungated_remote_calls = self.ungated_remote_characters = 0
        # Texts whose gated result has a guarded finding; audited ones that lost all of theirs.
        self.texts_with_findings = self.audit_total_misses = 0
        self.gate_seconds = 0.0
        self.accepted_findings = self.ner_errors = 0
        # True from an error of the NER until it next processes a text.
        self.ner_failing = False
        self.reasons: Counter[str] = Counter()
        self.missed_types: Counter[str] = Counter()
        # For each recognizer, the number of texts on which it prevented a skip.
        self.blockers: Counter[str] = Counter()
        self._consecutive_failures = 0
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return Stats, (self.audit_rate,)

    def __repr__(self) -> str:
        return f"Stats({self.as_dict()})"

    def should_audit(self) -> bool:
        """Return whether to sample the next text for the audit, which also runs the full NER."""
        return self.audit_rate > 0 and _rng.random() < self.audit_rate

    def record(
        self,
        text: str,
        decision: Decision,
        gated: Sequence[AuditFinding] = (),
        full: Sequence[AuditFinding] | None = None,
        blocker: str | None = None,
        accepted_count: int = 0,
    ) -> None:
        """Count `text` and its `gated` findings. `decision.ranges` are those that the NER read.

        If the text was sampled for the audit, `full` has the ungated findings.
        """
        lost = find_uncovered(text, full, gated) if full else []
        auditable = decision.is_partial(text) or bool(lost)
        audited = auditable and full is not None
        gained = find_uncovered(text, gated, full or ()) if audited else []
        examined_chars = len(text) if audited else sum_lengths(decision.ranges)
        has_findings = any(finding.is_guarded for finding in gated)
        with self._lock:
            self.texts += 1
            self.skipped += decision.skip and not audited
            self.characters += len(text)
            self.skipped_characters += len(text) - examined_chars
            self.reasons["audit" if audited else decision.reason] += 1
            self.auditable += auditable
            self.audited += audited
            self.audit_gained_findings += len(gained)
            self.texts_with_findings += has_findings
            self.accepted_findings += accepted_count
            self.ner_failing &= not examined_chars
            if decision.reason == "scorer_error":
                self._consecutive_failures += 1
            elif not isnan(decision.prob):
                self._consecutive_failures = 0
            if blocker:
                self.blockers[blocker] += 1
            if lost:
                self.audit_misses += 1
                self.audit_lost_findings += len(lost)
                self.audit_total_misses += not has_findings
                self.missed_types.update({finding.entity for finding in lost})

    def record_ner_error(self) -> None:
        with self._lock:
            self.ner_errors += 1
            self.ner_failing = True

    def record_gate_time(self, seconds: float) -> None:
        with self._lock:
            self.gate_seconds += seconds

    def record_remote(self, sent: Sequence[int], ungated: Sequence[int]) -> None:
        """Count one text's calls to LLMs and services. Each item is a call's character count."""
        with self._lock:
            self.remote_calls += len(sent)
            self.remote_characters += sum(sent)
            self.ungated_remote_calls += len(ungated)
            self.ungated_remote_characters += sum(ungated)

    def add(self, counts: Mapping[str, Any]) -> None:
        """Add the `counts` from another process's `as_dict()`."""
        with self._lock:
            for name in _SCALARS:
                setattr(self, name, getattr(self, name) + counts[name])
            for name in _COUNTERS:
                getattr(self, name).update(counts[name])

    @property
    def cache_hits(self) -> int:
        return self.reasons["cached"]

    @property
    def scorer_errors(self) -> int:
        return self.reasons["scorer_error"]

    @property
    def scorer_failing(self) -> bool:
        """Whether the scorer has failed on several consecutive texts."""
        return self._consecutive_failures >= _MAX_CONSECUTIVE_FAILURES

    @property
    def miss_rate(self) -> float | None:
        """The estimated ratio of texts with a guarded finding that lose one when not audited."""
        return self._to_miss_rate(self.audit_misses / self.audited) if self.audited else None

    @property
    def miss_rate_upper(self) -> float | None:
        """The miss rate's upper bound at 95% confidence."""
        if not self.audited:
            return None
        from .guarantee import compute_upper_bound

        return self._to_miss_rate(compute_upper_bound(self.audit_misses, self.audited))

    def _to_miss_rate(self, auditable_miss_ratio: float) -> float:
        misses = auditable_miss_ratio * self.auditable
        unreported = self.audit_total_misses * self.auditable / self.audited
        return misses / max(self.texts_with_findings + unreported, misses) if misses else 0.0

    def as_dict(self) -> dict[str, Any]:
        with self._lock:
            names = (*_SCALARS, "cache_hits", "scorer_errors", "miss_rate", "miss_rate_upper")
            counts = {name: getattr(self, name) for name in names}
            return counts | {name: dict(getattr(self, name)) for name in _COUNTERS}

    def summarize(self) -> dict[str, Any]:
        """Return the counters that a command reports when it ends."""
        summary = {
            "texts": self.texts,
            "skipped": self.skipped,
            "skipped_share": self.skipped / max(self.texts, 1),
            "characters_skipped_share": self.skipped_characters / max(self.characters, 1),
            "reasons": dict(self.reasons.most_common()),
        }
        if self.accepted_findings:
            summary["accepted_findings"] = self.accepted_findings
        if self.ungated_remote_calls:
            summary |= {name: getattr(self, name) for name in _REMOTE_FIELDS}
        if self.audit_rate:
            summary |= {
                n: getattr(self, n) for n in (*_AUDIT_FIELDS, "miss_rate", "miss_rate_upper")
            }
        return summary
