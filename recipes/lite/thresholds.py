"""Selects the bundled gate's thresholds by the guarantee's rule, on held-out entities."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import islice
from math import inf
from pathlib import Path

import numpy as np

from spacy_piigate.gate.entities import ENTITY_TYPES, PII, get_entity_type
from spacy_piigate.gate.guarantee import compute_guaranteed_threshold, compute_min_positives
from spacy_piigate.gate.rule import Gate
from spacy_piigate.gate.spans import score_spans
from spacy_piigate.gate.unsupported_text import find_unsupported_characters
from spacy_piigate.scorers.lite.scorer import LiteScorer
from spacy_piigate.tasks.learn.loop import POSITIVE

from .corpus import Row, get_corpus_name
from .examples import iter_generated_examples
from .kinds import KIND_ROWS, OUTPUTS, TARGETS, join_text
from .teachers import run_baselines

_MISS_RATES = dict.fromkeys([PII, *ENTITY_TYPES], 0.01) | {
    **dict.fromkeys([PII, "PERSON", "ID"], 0.005),
    "ORGANIZATION": 0.015,
    "AGE": 0.03,
}
# Real text is harder than what the thresholds are chosen on, so none may exceed these.
_MAX_THRESHOLDS = dict.fromkeys(_MISS_RATES, 0.1) | {PII: 0.05, "PERSON": 0.02, "LOCATION": 0.05}
# Groups are the only personal data in these two types, and no corpus labels them. A NER's false
# alarms and titles would determine their thresholds. The model card explains these values.
_FIXED_THRESHOLDS = {"NRP": 0.02, "MISC": 0.05}
_MASKED_TYPES = {"PERSON", "LOCATION", "DATE_TIME", "NRP"}
# NER and annotations confuse these with names, so a name flag also covers them, as when deployed.
_CROSS_FLAGGED_TYPES = ("DATE_TIME", "ORGANIZATION")
# No corpus labels dates, so spaCy's findings substitute. The NER also processes dates near a flag.
_DATE_MARGIN_CHARS = 16
# Baselines that must confirm a label outside the default policy, as place annotations are noisy.
_MIN_VOTES = {"LOCATION": 2, "ORGANIZATION": 1}
_GENERATED_TEXTS = 200_000
_GENERATED_POSITIVES = 2000
# Two traffic files duplicate other corpora, and the other two are long and unlabelled.
_EXCLUDED_CORPORA = ("traffic_messages", "traffic_long", "ccda", "nemotron_documents")


def choose_thresholds(
    scorer: LiteScorer, dev_directory: Path, work_directory: Path
) -> dict[str, float]:
    rows = [
        {**row, "record": (path.name, row["meta"].get("doc", row["id"]))}
        for path in sorted(dev_directory.glob("*.jsonl.gz"))
        if get_corpus_name(path) not in _EXCLUDED_CORPORA
        for row in run_baselines(path, work_directory)
        # Unsupported text runs the NER regardless of its score.
        if not any(find_unsupported_characters(row["text"], Gate.scripts))
    ]
    entities = [
        (index, *entity) for index, row in enumerate(rows) for entity in _iter_positives(row)
    ]
    texts = [row["text"] for row in rows]
    table = score_spans(scorer, texts, [(index, start, end) for index, start, end, _ in entities])
    generated_scores = _score_generated_positives(scorer)
    thresholds: dict[str, float] = {}
    for name, miss_rate in _MISS_RATES.items():
        if name in _FIXED_THRESHOLDS:
            thresholds[name] = _FIXED_THRESHOLDS[name]
            continue
        scores = table[:, OUTPUTS.index(name)]
        if name in _CROSS_FLAGGED_TYPES:
            flagged = table > [
                thresholds.get(o, 1.0) if o in _MASKED_TYPES else 1.0 for o in OUTPUTS
            ]
            scores = np.where(flagged.any(axis=1), 1.0, scores)
        # Mentions of one entity in one record are not independent, so use their minimum score.
        min_scores: dict[object, float] = {}
        for (index, start, end, entity), score in zip(entities, scores.tolist(), strict=True):
            if entity == name:
                key = rows[index]["record"], texts[index][start:end].lower()
                min_scores[key] = min(score, min_scores.get(key, 1.0))
        has_enough = len(min_scores) >= compute_min_positives(miss_rate, 0.95)
        positives = [*min_scores.values(), *([] if has_enough else generated_scores[name])]
        threshold = compute_guaranteed_threshold(positives, miss_rate)
        thresholds[name] = min(threshold, _MAX_THRESHOLDS[name])
        suffix = "" if has_enough else " + generated"
        print(f"{name}: {threshold:.5f} from {len(min_scores)} entities{suffix}")
    return thresholds


def _iter_positives(row: Row) -> Iterator[tuple[int, int, str]]:
    """Yield the positives of `row`. A labelled name that no baseline masks is often an error."""
    for start, end, label in row["lg"]:
        if get_entity_type(label) == "DATE_TIME":
            yield (
                max(start - _DATE_MARGIN_CHARS, 0),
                end + _DATE_MARGIN_CHARS,
                get_entity_type(label),
            )
    for span in row["spans"] or ():
        start, end, entity = span["start"], span["end"], get_entity_type(span["label"])
        if span["label"] == "user_name":
            entity = "PERSON"
        findings = (*row["lg"], *row["bert"])
        votes = [
            get_entity_type(label)
            for first, last, label in findings
            if first < end and last > start
        ]
        if span.get("counts") and (
            entity not in _MASKED_TYPES or _MASKED_TYPES.intersection(votes)
        ):
            yield start, end, PII
            if entity != "LOCATION" or entity in votes:
                yield start, end, entity
        elif votes.count(entity) >= _MIN_VOTES.get(entity, inf):
            yield start, end, entity


def _score_generated_positives(scorer: LiteScorer) -> dict[str, list[float]]:
    """Score newly generated positives, for the types that have too few real ones."""
    by_output: dict[str, list[tuple[str, int, int]]] = defaultdict(list)
    for example in islice(iter_generated_examples(), _GENERATED_TEXTS):
        text, start = join_text(example), 0
        for piece, kind in example:
            for column in np.flatnonzero(TARGETS[KIND_ROWS[kind]] == POSITIVE):
                by_output[OUTPUTS[column]].append((text, start, start + len(piece)))
            start += len(piece)
    scores = {}
    for name in _MISS_RATES:
        positives = by_output[name][:_GENERATED_POSITIVES]
        spans = [(index, start, end) for index, (_, start, end) in enumerate(positives)]
        table = score_spans(scorer, [text for text, _, _ in positives], spans)
        scores[name] = table[:, OUTPUTS.index(name)].tolist()
    return scores
