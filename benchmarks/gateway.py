"""Times a conversation that is resent in full on every turn, with and without the cache."""

import argparse
import gc
import json
import logging
import resource
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from time import process_time
from typing import Any

import torch
from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine

from presidio_ext import GatedAnalyzerEngine

from .interfaces import PRESIDIO
from .workloads import WARM_UP_TEXT, build_stock_analyzer, load_workload

_TURNS, _MESSAGE_CHARS, _CACHE_SIZE = 20, 600, 10_000


def measure_conversation(
    stock: AnalyzerEngine, messages: list[str], interface: str
) -> dict[str, Any]:
    """Time a conversation in which each turn adds a message and resends all, one per call."""
    seconds, results = [], []
    for size in (0, _CACHE_SIZE):
        run = PRESIDIO[interface](GatedAnalyzerEngine.wrap(stock, cache_size=size))
        run([WARM_UP_TEXT])
        start_time = process_time()
        results.append([run(messages[: turn + 1]) for turn in range(len(messages))])
        seconds.append(process_time() - start_time)
    return {
        "seconds": seconds,
        "speed_up": seconds[0] / seconds[1],
        "same": results[0] == results[1],
    }


def measure_memory(stock: AnalyzerEngine) -> dict[str, Any]:
    """Return the peak memory after each 20,000 distinct texts, sent from four threads."""
    analyzer = BatchAnalyzerEngine(GatedAnalyzerEngine.wrap(stock, cache_size=_CACHE_SIZE))
    # Vary only the word order, because spaCy's vocabulary retains every new word.
    words = "please send the order to Robert in Denver soon again".split()

    def analyze(first_number: int) -> None:
        numbers = (f"{number:05}" for number in range(first_number, first_number + 250))
        analyzer.analyze_iterator([" ".join(words[int(d)] for d in n) for n in numbers], "en")

    peaks = []
    with ThreadPoolExecutor(4) as pool:
        for start in range(0, 100_000, 20_000):
            list(pool.map(analyze, range(start, start + 20_000, 250)))
            peaks.append(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss // 1024)
    return {"peak_mb": peaks}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="a directory with public/")
    parser.add_argument("--ner", choices=["lg", "bert"], default="lg")
    parser.add_argument("--interfaces", nargs="+", default=["analyze", "HTTP1"])
    parser.add_argument("--memory", action="store_true", help="also send 100,000 distinct texts")
    options = parser.parse_args()
    torch.set_num_threads(1)
    logging.disable(logging.WARNING)
    stock, emails = build_stock_analyzer(options.ner), load_workload(options.data, "email")
    messages = [row.record.text for row in emails if len(row.record.text) <= _MESSAGE_CHARS]
    gc.collect()
    gc.freeze()
    for interface in options.interfaces:
        print(
            json.dumps(
                {"interface": interface} | measure_conversation(stock, messages[:_TURNS], interface)
            )
        )
    if options.memory:
        print(json.dumps(measure_memory(stock)))


if __name__ == "__main__":
    main()
