"""The gate: converts any scorer's probabilities to one decision for each text."""

import logging
import time
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from math import inf, isnan, nan
from pathlib import Path
from typing import Any

import numpy as np

from .. import forks
from ..batching import iter_batches
from ..errors import GateError, check_list, check_names, check_ratio
from ..ranges import (
    PASSAGE_CHARS,
    UNITS,
    Range,
    expand_ranges,
    iter_passages,
    merge_ranges,
    sum_lengths,
)
from ..scorers import FOREIGN, PII
from ..scorers.base import FloatArray, Scorer
from ..setting_syntax import format_setting
from . import storage
from .decision import Decision, EntitySpan
from .entities import DEFAULT_ACCEPT_THRESHOLD, DEFAULT_ENTITIES, get_entity_type
from .spans import Flags, add_flags, select_entities
from .unsupported_text import (
    UNSUPPORTED_MARGIN_CHARS,
    compile_unusual_character_pattern,
    find_unsupported_characters,
)

logger = logging.getLogger("spacy_piigate")

FOREIGN_THRESHOLD = 0.5
# A guarded type with a higher probability runs the NER even if P(PII) would rule it out.
CONFIDENT_THRESHOLD = 0.9
# Above this ratio, omitting the other passages saves too little to justify the lost context.
_WHOLE_TEXT_RATIO = 0.9
# A NER masks these by accident, as dates or locations, so at unit "span" it must read them.
_NUMBER_TYPES = {"PHONE_NUMBER", "CREDIT_CARD", "US_SSN", "IBAN_CODE"}
# Extended to whole words, this approximates the four tokens that spaCy's NER sees on each side.
_NER_CONTEXT_CHARS = 16
_WARNING_INTERVAL_SECONDS = 600
# After a forced cut the next passage starts a margin early, so shorter ones might never advance.
_MIN_PASSAGE_CHARS = 300


@dataclass(frozen=True, eq=False)
class Gate:
    """Decides which parts of which texts need NER. It is thread-safe.

    P(PII) rules out the types in `rules_out`. A type with an entry in `thresholds` is ruled out
    by the scorer's output for that type. `entities` are the commands' default types.
    Persons, locations and identifiers above `accept_threshold` become `Decision.entities`.
    """

    scorer: Scorer = field(repr=False)
    thresholds: Mapping[str, float]
    rules_out: tuple[str, ...] = ()
    unit: str = "span"
    passage_chars: int = PASSAGE_CHARS
    calibration: Mapping[str, Any] | None = None
    entities: tuple[str, ...] = DEFAULT_ENTITIES
    language: str = "en"
    scripts: tuple[str, ...] = ("Latin",)
    accept_threshold: float = DEFAULT_ACCEPT_THRESHOLD
    _warning_times: dict[str, float] = field(default_factory=dict, init=False, repr=False)

    def __post_init__(self) -> None:
        if self.passage_chars < _MIN_PASSAGE_CHARS:
            raise GateError(
                f"This gate's passage_chars is {self.passage_chars}. Set it to "
                f"{_MIN_PASSAGE_CHARS} or more: the default is {PASSAGE_CHARS}."
            )
        # An unknown script must fail now, not on the first text.
        compile_unusual_character_pattern(self.scripts)

    @staticmethod
    def load(
        model: str | Path = "lite",
        *,
        threshold: float | None = None,
        device: str | None = None,
        dtype: str | None = None,
        revision: str | None = None,
        base_model: str | Path | None = None,
    ) -> Gate:
        """Load "lite", "qwen", a gate directory, an AnyJev head file, or a Hub repo with either."""
        if threshold is not None:
            check_ratio(threshold, "threshold")
        gate = Gate(**storage.read_gate(model, device, dtype, revision, base_model))
        return gate if threshold is None else gate.with_threshold(threshold)

    def save(self, directory: str | Path) -> None:
        """Write a gate directory, which `load` and every `model` setting accept."""
        storage.save_gate(vars(self), Path(directory))

    @property
    def threshold(self) -> float | None:
        """The maximum P(PII) at which the default policy skips a text."""
        return self.thresholds.get(PII)

    def with_threshold(self, threshold: float) -> Gate:
        """Return a copy with this threshold for P(PII).

        If the same model scores the types, the odds of their thresholds are scaled with it.
        """
        new, thresholds = check_ratio(threshold, "threshold"), self.thresholds
        if self.scorer.is_token_level:
            thresholds = {t: scale_odds(old, self.threshold, new) for t, old in thresholds.items()}
        return replace(self, thresholds={**thresholds, PII: new}, calibration=None)

    def with_accept_threshold(self, threshold: float | None) -> Gate:
        """Return a copy that accepts entities above `threshold`. At 1 it accepts none."""
        if threshold is None:
            return self
        return replace(self, accept_threshold=check_ratio(threshold, "accept_threshold"))

    def with_unit(self, unit: str | None) -> Gate:
        """Return a copy whose ranges are each a "span", a "passage" or the whole "document"."""
        if unit is None or unit == self.unit:
            return self
        check_names([unit], UNITS, "unit")
        if unit == "span" and not self.scorer.is_token_level:
            raise GateError(
                f"A head scores no single words. Use {format_setting('unit', 'document')} or "
                f"{format_setting('unit', 'passage')}."
            )
        if self.calibration and unit != "document":
            raise GateError(
                f"This gate was calibrated on {self.unit}s, so its guarantee does not cover "
                f"{unit}s. Calibrate it with --unit {unit}."
            )
        return replace(self, unit=unit)

    def supports_type(self, entity: str) -> bool:
        """Return whether the gate can rule out the type `entity`."""
        if entity not in self.thresholds and entity not in self.rules_out:
            return False
        if self.scorer.is_learned:
            return entity in self.entities and entity in self.scorer.outputs
        return True

    def resolve_type(self, label: str) -> str:
        """Return the type of `label`. A label that the gate has learned is its own type."""
        return label if self.supports_type(label) else get_entity_type(label)

    def supports_language(self, language: str) -> bool:
        return language.replace("_", "-").split("-")[0].lower() == self.language

    def check_ready(self, guarded_types: Iterable[str] = ()) -> None:
        """Raise `GateError` unless the gate has a threshold and supports all `guarded_types`."""
        if self.threshold is None:
            raise GateError(
                "This head has no threshold, so it can score but not decide. Run "
                f"`piigate calibrate`, or give one, as in {format_setting('threshold', 0.01)}."
            )
        unknown = sorted(name for name in guarded_types if not self.supports_type(name))
        if PII in unknown:
            learned = list(filter(self.supports_type, self.entities))
            raise GateError(
                f"The gate cannot rule out {PII} as a whole, since it learned only "
                f"{', '.join(learned)}. Use the bundled gate, or request only those entities."
            )
        if unknown:
            first_type, suffix = unknown[0], f" and {len(unknown) - 5} more" * (len(unknown) > 5)
            raise GateError(
                f"The gate cannot rule out {', '.join(unknown[:5])}{suffix}. Learn a gate that "
                "can, with `piigate fit --teacher`. If it is an alias of a supported type, "
                f"map it, as in {format_setting('types', {first_type: 'PERSON'})}. Or accept "
                f"losing it, with {format_setting('may_miss', [first_type])}."
            )

    def check_fork(self) -> None:
        """Raise `GateError` if the workers of `multiprocessing` could not use the scorer."""
        if self.scorer.uses_cuda:
            forks.check_start_method()

    def score(self, texts: Iterable[str]) -> FloatArray:
        """Return P(PII) for each text, or NaN where the scorer failed."""
        return self._run_scorer(_to_list(texts))[0][:, 0]

    def decide(self, texts: Iterable[str], entities: Iterable[str] | None = None) -> list[Decision]:
        """Decide whether each text may hold any of `entities`, or by default any PII.

        A learned gate does not know the policy, and so skips nothing unless `entities` are named.
        """
        labels = check_list([] if entities is None else entities, "entities") or [PII]
        return self.decide_types(_to_list(texts), set(map(self.resolve_type, labels)))

    def decide_types(
        self,
        texts: Sequence[str],
        types: Collection[str],
        min_scores: Mapping[str, float] | None = None,
    ) -> list[Decision]:
        """Decide for the `types` from a `TypeResolver`. Every interface goes through this.

        `min_scores` overrides `accept_threshold` for the entities of some types.
        """
        self.check_ready()
        probs = [0.0] * len(texts)
        reasons: list[str | None] = [None] * len(texts)
        text_flags, entities = [Flags() for _ in texts], [list[EntitySpan]() for _ in texts]
        outputs = self.scorer.outputs if PII in types else types
        min_scores = {**dict.fromkeys(outputs, self.accept_threshold), **(min_scores or {})}
        for batch in iter_batches(self.iter_segments(texts), 4096, lambda s: len(s[2]), 2_000_000):
            results = self._apply_thresholds([segment for _, _, segment in batch], types)
            for (index, span, segment), (prob, reason, flags) in zip(batch, results, strict=True):
                if prob > probs[index] or isnan(prob):
                    probs[index] = prob
                if not reason:
                    continue
                reasons[index] = reasons[index] or reason
                for entity in select_entities(segment, flags, min_scores):
                    start, end = entity.start + span[0], entity.end + span[0]
                    # Passages can overlap.
                    if not entities[index] or start >= entities[index][-1].end:
                        entities[index].append(entity.with_range(start, end))
                if self.unit == "passage":
                    text_flags[index].ranges.append(span)
                else:
                    flags.ranges = flags.ranges or [span]
                    text_flags[index] = flags
        columns = texts, probs, reasons, text_flags, entities
        return list(map(self._build_decision, *columns, strict=True))

    def add_ner_context(self, text: str, decision: Decision) -> Decision:
        """Estimate the ranges that a convolutional NER would read, for commands that run none."""
        if self.unit != "span" or decision.skip:
            return decision
        ranges = expand_ranges(text, decision.ranges, _NER_CONTEXT_CHARS)
        return replace(decision, ranges=tuple(ranges))

    def iter_segments(self, texts: Sequence[str]) -> Iterator[tuple[int, Range, str]]:
        """Yield the text index, range and content of each segment that is scored separately."""
        for index, text in enumerate(texts):
            if isinstance(text, str):
                is_whole = self.unit != "passage"
                ranges = [(0, len(text))] if is_whole else iter_passages(text, self.passage_chars)
                for start, end in ranges:
                    yield index, (start, end), text[start:end]

    def get_thresholds(self, types: Collection[str]) -> dict[str, float]:
        """Return the entries of `thresholds` that apply when `types` are guarded."""
        outputs = set(types)
        if not outputs.isdisjoint(self.rules_out):
            outputs.add(PII)
        if self.unit == "span" and "ID" in outputs:
            outputs |= _NUMBER_TYPES
        return {name: value for name, value in self.thresholds.items() if name in outputs}

    def score_types(self, texts: Sequence[str]) -> dict[str, FloatArray]:
        """Return the scores of each output. Unsupported text is never skipped, so it scores 1."""
        scores = dict(zip(self.scorer.outputs, self._run_scorer(texts)[0].T, strict=True))
        is_unsupported = np.array([bool(self._find_unsupported(text)) for text in texts], bool)
        is_unsupported |= scores.pop(FOREIGN, 0) > FOREIGN_THRESHOLD
        return {name: np.where(is_unsupported | np.isnan(p), 1.0, p) for name, p in scores.items()}

    def _apply_thresholds(
        self, texts: list[str], types: Collection[str]
    ) -> Iterator[tuple[float, str | None, Flags]]:
        """Yield P(PII), any reason to run the NER, and flags. No ranges mean the whole segment."""
        outputs = self.scorer.outputs
        by_output = {name: CONFIDENT_THRESHOLD for name in self.rules_out if name in types}
        by_output |= {**self.get_thresholds(types), FOREIGN: FOREIGN_THRESHOLD}
        thresholds = np.array([by_output.get(name, inf) for name in outputs])
        probabilities, text_flags = self._run_scorer(texts, thresholds)
        reasons = _select_reasons(probabilities, thresholds, outputs)
        unknown_reason = None if all(map(self.supports_type, types)) else "unknown_type"
        for text, flags, prob, reason in zip(
            texts, text_flags, probabilities[:, 0].tolist(), reasons, strict=True
        ):
            if unsupported := self._find_unsupported(text):
                reason, margin = unsupported[0][1], UNSUPPORTED_MARGIN_CHARS
                ranges = [(i - margin, i + margin) for i, _ in unsupported]
                flags.unsupported += ranges
                flags.excluded += ranges
            flags.ranges += flags.unsupported
            if isnan(prob):
                reason = "scorer_error"
            if isnan(prob) or unknown_reason:
                flags.candidates.clear()
            if isnan(prob) or unknown_reason or self.unit != "span":
                flags.ranges.clear()
            yield prob, reason or unknown_reason, flags

    def _build_decision(
        self, text: str, prob: float, reason: str | None, flags: Flags, entities: list[EntitySpan]
    ) -> Decision:
        if not isinstance(text, str):
            return Decision(nan, False, "not_text")
        if reason is None:
            return Decision(prob, True, "below_threshold")
        ranges = merge_ranges(flags.ranges, len(text))
        if self.unit == "passage":
            ranges = expand_ranges(text, ranges)
            if sum_lengths(ranges) >= _WHOLE_TEXT_RATIO * len(text):
                ranges = [(0, len(text))]
        return Decision(
            prob,
            False,
            reason,
            tuple(ranges),
            names=tuple(merge_ranges(flags.names, len(text))),
            identifiers=tuple(flags.identifiers),
            entities=tuple(entities),
            unsupported=tuple(merge_ranges(flags.unsupported, len(text))),
            possible_persons=tuple(flags.possible_persons),
        )

    def _find_unsupported(self, text: str) -> list[tuple[int, str]]:
        if any(map(text.__contains__, self.scorer.control_tokens)):
            return [(0, "control_token")]
        return list(find_unsupported_characters(text, self.scripts))

    def _run_scorer(
        self, texts: Sequence[str], thresholds: FloatArray | None = None
    ) -> tuple[FloatArray, list[Flags]]:
        """Score `texts`, with NaN for those on which the scorer fails. `GateError` propagates."""
        outputs, flags = self.scorer.outputs, [Flags() for _ in texts]
        on_flagged = partial(add_flags, texts, outputs, flags)
        try:
            probabilities = self.scorer.score(texts, thresholds, on_flagged)
        except GateError:
            raise
        except Exception as error:
            # The exception's message may quote the text.
            error_name = type(error).__name__
        else:
            probabilities[np.isnan(probabilities).any(axis=1)] = nan
            return probabilities, flags
        if len(texts) > 1:
            parts = [self._run_scorer([text], thresholds) for text in texts]
            return np.concatenate([rows for rows, _ in parts]), [item for _, [item] in parts]
        if time.monotonic() - self._warning_times.get(error_name, -inf) > _WARNING_INTERVAL_SECONDS:
            self._warning_times[error_name] = time.monotonic()
            logger.warning(
                "The gate's scorer raised %s. Texts on which it does are not skipped, and are "
                "counted as scorer_error.",
                error_name,
            )
        return np.full((len(texts), len(outputs)), nan), [Flags() for _ in texts]


def _select_reasons(
    probabilities: FloatArray, thresholds: FloatArray, outputs: Sequence[str]
) -> list[str | None]:
    """Return a reason for each row above a threshold: its top type, else PII, else its language."""
    # A name can resemble another language, so the language is the least informative reason.
    priorities = {PII: -1.0, FOREIGN: -2.0}
    reasons: list[str | None] = [None] * len(probabilities)
    top_priorities = [-inf] * len(probabilities)
    rows, columns = (probabilities > thresholds).nonzero()
    for row, column in zip(rows.tolist(), columns.tolist(), strict=True):
        name = outputs[column]
        if (priority := priorities.get(name, probabilities[row, column])) > top_priorities[row]:
            top_priorities[row] = priority
            reasons[row] = "other_language" if name == FOREIGN else f"may_hold:{name}"
    return reasons


def _to_list(texts: Iterable[str]) -> list[str]:
    if isinstance(texts, str):
        raise GateError("Pass a list of texts, as in [text], not one string.")
    return list(texts)


def scale_odds(threshold: float, old: float | None, new: float) -> float:
    """Multiply the odds of `threshold` by the odds ratio of `new` to `old`."""
    if new == old:
        return threshold
    if old is None or not (0 < old < 1 and 0 < new < 1):
        return new
    weight = threshold * new * (1 - old)
    return weight / (weight + (1 - threshold) * old * (1 - new))
