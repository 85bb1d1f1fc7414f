"""Measures how close concurrent single-text calls come to the batched rate of a head.

The entities are PII, so that every text reaches the head. Times are wall-clock times.
"""

import argparse
import json
import statistics
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from presidio_analyzer import BatchAnalyzerEngine

from presidio_ext import GatedAnalyzerEngine
from spacy_piigate import Gate

from .head_interfaces import post_analyze, start_server
from .llm import CORPORA, map_in_threads, sample_texts


def measure_rates(
    run_batch: Callable[[list[str]], Any], run_one: Callable[[str], Any], texts: list[str]
) -> dict[str, float]:
    """Return the median texts a second of each mode, over three interleaved rounds."""
    modes = {
        "batched": partial(run_batch, texts),
        "threads": partial(map_in_threads, run_one, texts),
        "sequential": lambda: list(map(run_one, texts)),
    }
    run_batch(texts[:16])
    samples: dict[str, list[float]] = {name: [] for name in modes}
    for _ in range(3):
        for name, run in modes.items():
            start = time.perf_counter()
            run()
            samples[name].append(len(texts) / (time.perf_counter() - start))
    rates = {name: statistics.median(values) for name, values in samples.items()}
    return rates | {"threads_to_batched": rates["threads"] / rates["batched"]}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("gate", help="a gate directory with a head on a language model")
    parser.add_argument("data", type=Path, help="the directory that holds dev/")
    parser.add_argument("--workload", choices=CORPORA, default="messages")
    parser.add_argument("--texts", type=int, default=160)
    options = parser.parse_args()
    texts = sample_texts(options.texts, options.data, CORPORA[options.workload])
    gate = Gate.load(options.gate)
    analyzer = GatedAnalyzerEngine(gate=gate, entities=["PII"])
    with start_server(f"--model={options.gate}", "--entities=PII") as url:
        interfaces = {
            "Gate": (gate.decide, lambda text: gate.decide([text])),
            "analyze": (
                partial(BatchAnalyzerEngine(analyzer).analyze_iterator, language="en"),
                partial(analyzer.analyze, language="en"),
            ),
            "HTTP": (partial(post_analyze, url), partial(post_analyze, url)),
        }
        for name, functions in interfaces.items():
            print(json.dumps({"interface": name, **measure_rates(*functions, texts)}), flush=True)


if __name__ == "__main__":
    main()
