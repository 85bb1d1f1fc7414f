"""Learns a gate from the user's own NER and unlabelled text."""

import logging
from collections.abc import Collection, Iterable, Mapping
from dataclasses import replace
from pathlib import Path

from ...data.record import Record
from ...data.writer import get_output_format
from ...errors import GateError, check_names, require_extra
from ...gate.entities import NON_IDENTIFYING_LABELS, PII, to_label_key
from ...gate.guarantee import compute_min_records
from ...gate.rule import Gate
from ...gate.type_resolver import TypeResolver
from ...scorers import FOREIGN
from ...setting_syntax import format_setting
from ..review import Reviewer
from ..teacher import Teacher
from .corpus import MAX_CHARACTERS, Corpus
from .prediction_cache import PredictionCache
from .thresholds import RARE_LOSS_BOUND, Calibrator

logger = logging.getLogger("spacy_piigate")


def learn_gate(
    teacher: Teacher,
    records: Iterable[Record],
    *,
    entities: Collection[str] = (),
    may_miss: Collection[str] = (),
    types: Mapping[str, str] | None = None,
    loss_bound: float | None = None,
    miss_rate: float | None = None,
    confidence: float = 0.95,
    unit: str = "span",
    group_column: str | None = None,
    max_characters: int = MAX_CHARACTERS,
    answers: Path | None = None,
    review: Path | None = None,
    reviewer: Reviewer | None = None,
    review_size: int = 50,
    seed: int = 0,
) -> Gate:
    """Train and return a gate for the labels of `teacher`.

    Its `calibration` holds the guarantee and the report. The teacher runs once per text, after all
    possible validation. `answers` is a file that caches its findings across runs.
    """
    require_extra("learn", "torch", "onnx", "onnxscript")
    from .student import train_scorer

    if loss_bound is not None and miss_rate is not None:
        raise GateError("Give a loss bound or a miss rate, not both. The miss rate is stricter.")
    bound = loss_bound if miss_rate is None else miss_rate
    min_records = compute_min_records(RARE_LOSS_BOUND if bound is None else bound, confidence)
    resolver = TypeResolver(Gate.load().with_unit(unit), may_miss, types or {})
    labels = teacher.labels if entities else teacher.guarded_labels
    if teacher.labels:
        resolver.check_waivers(teacher.labels)
        _map_labels_to_types(labels, entities, resolver, strict=True)
    if review and not answers:
        raise GateError(
            "A review takes two runs. Add --answers answers.jsonl, so that the second need not "
            "run the teacher again."
        )
    get_output_format(review)
    corpus = Corpus(records, group_column, max_characters, seed)
    corpus.check_size(min_records)
    scripts, cache = corpus.detect_scripts(), PredictionCache(teacher, answers)
    if not answers:
        logger.warning("The teacher's answers will not be kept. --answers FILE would keep them.")
    findings = cache.predict(corpus.texts)
    labels = labels or frozenset(label for spans in findings for _, _, label in spans)
    label_types = _map_labels_to_types(labels, entities, resolver)
    entity_types = list(dict.fromkeys([*entities, *sorted(label_types.values())]))
    corpus.set_labels(findings, label_types)
    training_rows, held_out_rows, rare_types = corpus.split(entity_types, min_records)
    learned_types = [name for name in entity_types if name not in rare_types]
    if not learned_types:
        cause = (
            corpus.describe_shortage(rare_types, min_records)
            if rare_types
            else "The teacher found nothing."
        )
        cache_hint = f"in {answers}" if answers else "only if you add --answers FILE"
        raise GateError(
            f"{cause} Add text, or raise {'--miss-rate' if miss_rate else '--loss-bound'}. "
            f"The teacher's answers are kept for the next run {cache_hint}."
        )
    outputs = list(dict.fromkeys([PII, *learned_types, FOREIGN]))
    scorer = train_scorer(training_rows, outputs, teacher.nlp, teacher.language, scripts, seed)
    gate = Gate(
        scorer,
        dict.fromkeys(outputs[:-1], 0.5),
        unit=unit,
        entities=tuple(entity_types),
        language=teacher.language.replace("_", "-").split("-")[0].lower(),
        scripts=scripts,
    )
    calibrator = Calibrator(gate, held_out_rows, learned_types, confidence, review_size)
    calibrator.run_review(review, reviewer)
    gate, report = calibrator.calibrate(bound, is_miss_rate=miss_rate is not None)
    if rare_types:
        report["not_learned"] = (
            f"{corpus.describe_shortage(rare_types, min_records)} Until it has that, the gate "
            "refuses to run unless you accept the loss, with "
            f"{format_setting('may_miss', rare_types)}."
        )
    sizes = {"training_characters": sum(len(row.record.text) for row in training_rows)}
    return replace(gate, calibration=sizes | report)


def _map_labels_to_types(
    labels: Collection[str], entities: Collection[str], resolver: TypeResolver, strict: bool = False
) -> dict[str, str]:
    """Map each label to be learned to its output: the name in `entities`, or else its type."""
    requested = {to_label_key(name): name for name in entities}
    label_types = {}
    for label in labels:
        resolved = resolver.resolve_type(label)
        if name := requested.get(to_label_key(label)) or requested.get(to_label_key(resolved)):
            label_types[label] = name
        elif not entities and not resolver.is_waived(label):
            label_types[label] = (
                label if resolved == PII or label in NON_IDENTIFYING_LABELS else resolved
            )
    if strict:
        unmatched = (name for name in entities if name not in label_types.values())
        check_names(unmatched, sorted(labels)[:60], "label of this teacher")
        if not label_types:
            raise GateError("Every label of this teacher is waived, so there is nothing to learn.")
    if FOREIGN in label_types.values():
        raise GateError(f"The output name {FOREIGN} is reserved. Map it with --types.")
    return label_types
