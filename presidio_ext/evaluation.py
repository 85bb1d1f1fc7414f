"""Counts the labelled identifiers that stock, the gated analyzer and `redact` leave."""

from collections import Counter, defaultdict
from collections.abc import Callable, Iterable
from functools import partial
from pathlib import Path
from typing import Any

from presidio_analyzer import AnalyzerEngine

from spacy_piigate import GateError
from spacy_piigate.batching import iter_batches
from spacy_piigate.data.cells import Cell
from spacy_piigate.data.labelled import Labelled
from spacy_piigate.gate.entities import PII
from spacy_piigate.gate.guarantee import compute_clustered_interval
from spacy_piigate.ranges import Range, build_loss_predicate

from .comparison import create_offline_baseline
from .engine import GatedAnalyzerEngine
from .redaction.analysis import BATCH_CHARS, BATCH_TEXTS, analyze_texts
from .redaction.strings import build_masker

ALL_TYPES = "all"


def count_identifiers_left(
    analyzer: GatedAnalyzerEngine,
    rows: Iterable[Labelled],
    language: str = "en",
    config: str | Path | None = None,
) -> list[dict[str, Any]]:
    """Return a row for each type and pipeline, all types first, with a 95% confidence interval.

    An identifier is a span that counts as PII. It is left if any of its letters or digits is.
    """
    stock_entities = [name for name in analyzer.entities if name != PII]
    masker = build_masker(analyzer, config, language=language)
    pipelines: dict[str, Callable[[list[str]], list[list[Range]]]] = {
        "stock": partial(_find_ranges, create_offline_baseline(analyzer), language, stock_entities),
        "gated": partial(_find_ranges, analyzer, language, []),
        "redact": lambda texts: [
            [finding[:2] for finding in masked.findings]
            for masked in masker.mask_records(list(map(Cell, texts)))
        ],
    }
    # Both are counted by record, as the identifiers of one are not independent.
    totals: dict[str, Counter[int]] = defaultdict(Counter)
    left: dict[tuple[str, str], Counter[int]] = defaultdict(Counter)
    labelled = (row for row in rows if any(span.counts for span in row.spans or ()))
    for batch in iter_batches(labelled, BATCH_TEXTS, lambda row: len(row.record.text), BATCH_CHARS):
        texts = [row.record.text for row in batch]
        masked = {name: find(texts) for name, find in pipelines.items()}
        for index, row in enumerate(batch):
            is_left = {
                name: build_loss_predicate(texts[index], masked[name][index]) for name in masked
            }
            for span in (span for span in row.spans or () if span.counts):
                for entity_type in (ALL_TYPES, span.entity):
                    totals[entity_type][row.group] += 1
                    for name in pipelines:
                        left[entity_type, name][row.group] += is_left[name](span.start, span.end)
    if not totals:
        raise GateError(
            "No row has a span that counts as PII, so nothing can be left. Add a `spans` column, "
            "or say with --policy which labels count."
        )
    return [
        _summarize(entity_type, name, left[entity_type, name], totals[entity_type])
        for entity_type in sorted(totals, key=lambda name: -totals[name].total())
        for name in pipelines
    ]


def _find_ranges(
    analyzer: AnalyzerEngine, language: str, entities: list[str], texts: list[str]
) -> list[list[Range]]:
    results = analyze_texts(analyzer, texts, language, entities=entities)
    return [[(result.start, result.end) for result in row] for row in results]


def _summarize(
    entity_type: str, pipeline: str, left: Counter[int], totals: Counter[int]
) -> dict[str, Any]:
    lower, upper = compute_clustered_interval([left[group] for group in totals], [*totals.values()])
    return {
        "type": entity_type,
        "pipeline": pipeline,
        "labelled": totals.total(),
        "left": left.total(),
        "left_rate": left.total() / totals.total(),
        "lower_bound": lower,
        "upper_bound": upper,
    }


def format_verdict(rows: list[dict[str, Any]]) -> str:
    counts = (
        "{pipeline} leaves {left} ({left_rate:.1%}, {lower_bound:.1%} to {upper_bound:.1%})".format(
            **row
        )
        for row in rows
        if row["type"] == ALL_TYPES
    )
    return f"of {rows[0]['labelled']} labelled identifiers, {', '.join(counts)}, at 95% confidence."
