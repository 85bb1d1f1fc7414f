"""Times every interface gated and ungated, side by side, with the PII lost beside each speed-up."""

import argparse
import gc
import json
import logging
import sys
from collections import Counter
from collections.abc import Iterator
from itertools import accumulate
from pathlib import Path
from time import perf_counter, process_time
from typing import Any

import numpy as np
import torch

from presidio_ext import GatedAnalyzerEngine
from spacy_piigate import Gate, Stats
from spacy_piigate.data.labelled import Labelled
from spacy_piigate.gate.type_resolver import TypeResolver

from . import losses
from .interfaces import PRESIDIO, SPACY, Run, build_baselines, load_ner_pipeline
from .workloads import WARM_UP_TEXT, WORKLOADS, AnalyzerResults, build_stock_analyzer, load_workload

BASELINES = ("ner-only", "regex", "sm-gate", "slim")
_SINGLE_TEXT_INTERFACES = ("nlp()", "analyze", "HTTP1")
_ROUND_COUNT = 4


def measure_throughput(
    rows: list[Labelled], stock: Run, gated: Run, stats: Stats | None
) -> dict[str, Any]:
    """Time `stock` and `gated` on alternating chunks, so that system load affects both equally."""
    texts = [row.record.text for row in rows]
    runs, seconds = (stock, gated), [0.0, 0.0]
    results: tuple[list[AnalyzerResults], list[AnalyzerResults]] = ([], [])
    for run in runs:
        run([WARM_UP_TEXT])
    initial_skipped = stats.skipped_characters if stats else 0
    step = -(-len(texts) // _ROUND_COUNT)
    for round_index, start in enumerate(range(0, len(texts), step)):
        for side in (round_index % 2, 1 - round_index % 2):
            start_time = process_time()
            results[side].extend(runs[side](texts[start : start + step]))
            seconds[side] += process_time() - start_time
    counts: Counter[str] = Counter()
    for row, stock_results, gated_results in zip(rows, *results, strict=True):
        counts.update(losses.count_losses(row, stock_results, gated_results))
        _print_losses(row, stock_results, gated_results)
    skipped = stats.skipped_characters - initial_skipped if stats else 0
    characters = sum(map(len, texts))
    return {
        "texts": len(texts),
        "characters": characters,
        "speed_up": round(seconds[0] / seconds[1], 2),
        "examined": round(1 - skipped / characters, 3),
        **counts,
    }


def _print_losses(row: Labelled, stock: AnalyzerResults, gated: AnalyzerResults) -> None:
    text = row.record.text
    for span, is_lost in losses.iter_span_losses(row, stock, gated):
        if is_lost:
            parts = text[max(span.start - 40, 0) : span.start], text[span.start : span.end]
            print("lost:", [*parts, text[span.end : span.end + 40]], file=sys.stderr)


def measure_latency(rows: list[Labelled], stock: Run, gated: Run) -> dict[str, Any]:
    """Return the median and 99th percentile of one call, in milliseconds of wall time."""
    times: dict[str, list[float]] = {"stock_ms": [], "gated_ms": []}
    for run, durations in zip((stock, gated), times.values(), strict=True):
        for row in rows:
            start_time = perf_counter()
            run([row.record.text])
            durations.append(1000 * (perf_counter() - start_time))
    return {
        side: np.percentile(durations, [50, 99]).round(2).tolist()
        for side, durations in times.items()
    }


def measure_gate(rows: list[Labelled]) -> dict[str, Any]:
    gate, texts = Gate.load(), [row.record.text for row in rows]
    start_time = process_time()
    gate.decide_types(texts, TypeResolver(gate).resolve_entities(None))
    return {"characters_a_second": round(sum(map(len, texts)) / (process_time() - start_time))}


def iter_cells(options: argparse.Namespace) -> Iterator[dict[str, Any]]:
    """Yield a result per workload and interface. The two sides share no model, and so no cache."""
    names = "unit", "entities", "may_miss", "ner_dtype", "threshold", "accept_threshold"
    settings = {name: getattr(options, name) for name in names}
    if set(options.interfaces) - {"Gate", *SPACY}:
        stock, gated_base = build_stock_analyzer(options.ner), build_stock_analyzer(options.ner)
        gate = Gate.load(options.model, threshold=options.threshold)
        wrap_settings = {name: value for name, value in settings.items() if name != "threshold"}
        analyzer = GatedAnalyzerEngine.wrap(gated_base, gate=gate, **wrap_settings)
        engines = build_baselines(gated_base) if set(BASELINES) & set(options.interfaces) else {}
    if SPACY.keys() & options.interfaces:
        stock_nlp, nlp = load_ner_pipeline(options.ner), load_ner_pipeline(options.ner)
        config = {"model": options.model, **settings}
        component = nlp.add_pipe("pii_gate", first=True, config=config)
    # A full collection traverses all the models, and its pause could be timed on either side.
    gc.collect()
    gc.freeze()
    for workload in options.workloads:
        rows = load_workload(options.data, workload)
        ends = accumulate(len(row.record.text) for row in rows)
        rows = rows[: 1 + sum(end < options.characters for end in ends)]
        for interface in options.interfaces:
            cell = {"ner": options.ner, "workload": workload, "interface": interface}
            if interface == "Gate":
                yield cell | measure_gate(rows)
                continue
            if interface in SPACY:
                runs, stats = (SPACY[interface](stock_nlp), SPACY[interface](nlp)), component.stats
            else:
                engine = engines.get(interface, analyzer)
                adapt = PRESIDIO.get(interface, PRESIDIO["batch64"])
                runs, stats = (adapt(stock), adapt(engine)), getattr(engine, "stats", None)
            cell |= measure_throughput(rows, *runs, stats)
            if options.latency and interface in _SINGLE_TEXT_INTERFACES:
                cell |= measure_latency(rows, *runs)
            yield cell


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with public/, and optionally dev/")
    parser.add_argument("--ner", choices=["lg", "bert", "trf"], default="lg")
    public = [name for name, path in WORKLOADS.items() if path.startswith("public/")]
    parser.add_argument("--workloads", nargs="+", default=public, help=", ".join(WORKLOADS))
    interfaces = ["Gate", *SPACY, *PRESIDIO, *BASELINES]
    parser.add_argument("--interfaces", nargs="+", choices=interfaces, default=["batch64"])
    parser.add_argument("--characters", type=int, default=10**9, help="default: whole files")
    parser.add_argument("--latency", action="store_true", help="also time single calls")
    parser.add_argument("--model", default="lite")
    parser.add_argument("--threshold", type=float, help="0 shows what is gained without the gate")
    parser.add_argument("--accept-threshold", type=float)
    parser.add_argument("--unit")
    parser.add_argument("--entities", nargs="+", default=[])
    parser.add_argument("--may-miss", nargs="+", default=[])
    parser.add_argument("--ner-dtype")
    options = parser.parse_args()
    if options.ner == "trf" and set(options.interfaces) - {"Gate", *SPACY}:
        parser.error(f"trf is measured in spaCy. Give --interfaces from: {', '.join(SPACY)}.")
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    for cell in iter_cells(options):
        print(json.dumps(cell), flush=True)


if __name__ == "__main__":
    main()
