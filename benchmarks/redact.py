"""Measures `piigate redact` and the server: options, --jobs, memory and growth with length."""

import argparse
import gc
import json
import os
import random
import resource
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from functools import partial
from math import inf
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest.mock import patch

from presidio_analyzer import BatchAnalyzerEngine

from piigate_cli.arguments import parse
from presidio_ext import provider
from presidio_ext.redaction.analysis import BATCH_SIZE
from presidio_ext.redaction.strings import load_analyzer
from presidio_ext.server import create_app_for
from spacy_piigate.data.writer import write_rows

from .workloads import load_workload

Result = dict[str, Any]


def _load_texts(data: Path, *corpora: str) -> list[str]:
    """Distinct ones, since `redact` would gain from repeats."""
    return list(
        dict.fromkeys(row.record.text for name in corpora for row in load_workload(data, name))
    )


def _generate_dense_log(characters: int) -> str:
    number = random.Random(0).randrange
    lines = (
        f"2024-05-{number(10, 29)} login from 10.{number(255)}.{number(255)}.{number(255)} "
        f"by user{number(9999)}@example.org phone 212-555-{number(1000, 9999)}\n"
        for _ in range(characters // 60)
    )
    return "".join(lines)[:characters]


def _run_command(*arguments: object) -> tuple[Result, float]:
    """Return the report of `piigate redact`, and its peak memory in GB."""
    command = [sys.executable, "-m", "piigate_cli", "redact", "--json", *map(str, arguments)]
    with subprocess.Popen(command, stdout=subprocess.PIPE) as run:
        report = json.loads(run.stdout.read())
        return report, os.wait4(run.pid, 0)[2].ru_maxrss * 1024 / 1e9


def _measure_cpu_seconds(runs: dict[str, Callable[[], object]]) -> dict[str, float]:
    """Return the best of four interleaved rounds for each run."""
    gc.collect()
    gc.freeze()
    seconds = dict.fromkeys(runs, inf)
    for name in [*runs, *reversed(runs)] * 2:
        start_time = time.process_time()
        runs[name]()
        seconds[name] = min(seconds[name], time.process_time() - start_time)
    return seconds


def measure_options(data: Path, scratch: Path) -> Iterator[Result]:
    """Time the command without its start-up, against the batch engine and with each option."""
    analyzer, plain_analyzer = load_analyzer(None), provider.build_analyzer()

    def run_command(source: Path, *arguments: object) -> None:
        with TemporaryDirectory() as directory, patch.object(provider, "build_analyzer") as build:
            is_off = "--no-add-gate-entities" in arguments
            build.return_value = plain_analyzer if is_off else analyzer
            output = Path(directory, source.name)
            options = parse(["redact", *map(str, [source, "-o", output, *arguments])])
            options.run(options)

    for corpus, count, suffix in (
        ("traffic_messages", 200, "csv"),
        ("traffic_messages", 2000, "csv"),
        ("traffic_paragraphs", 1000, "jsonl"),
        ("nemotron_documents", 200, "jsonl"),
    ):
        texts, source = _load_texts(data, corpus)[:count], scratch / f"{corpus}{count}/a.{suffix}"
        write_rows(({"text": text} for text in texts), source)
        batch_engine = BatchAnalyzerEngine(plain_analyzer)
        runs = {
            "default": partial(run_command, source),
            "analyze_iterator": partial(batch_engine.analyze_iterator, texts, "en", BATCH_SIZE),
            "no_gate_entities": partial(run_command, source, "--no-add-gate-entities"),
            "pseudonym": partial(run_command, source, "--operator", "pseudonym"),
            "findings": partial(run_command, source, "--findings", scratch / "findings.jsonl"),
            "mirror": partial(run_command, source.parent),
        }
        seconds = _measure_cpu_seconds(runs)
        speeds = {name: round(seconds["default"] / value, 3) for name, value in seconds.items()}
        yield {
            "corpus": corpus,
            "texts": len(texts),
            "seconds": seconds["default"],
            "speed": speeds,
        }


def measure_jobs(data: Path, scratch: Path) -> Iterator[Result]:
    """Wall time after the models have loaded. It needs two idle cores."""
    texts = _load_texts(
        data, "traffic_messages", "traffic_paragraphs", "traffic_long", "ubuntu_chat"
    )
    write_rows(({"text": text} for text in texts), scratch / "a.jsonl")
    one, two = (
        _run_command(scratch / "a.jsonl", "-o", scratch / f"{n}.jsonl", "--jobs", n)[0]["seconds"]
        for n in (1, 2)
    )
    same = (scratch / "1.jsonl").read_bytes() == (scratch / "2.jsonl").read_bytes()
    yield {"texts": len(texts), "seconds": [one, two], "speed_up": one / two, "same_output": same}


def measure_memory(data: Path, scratch: Path) -> Iterator[Result]:
    """One cell of text in which nearly every paragraph holds PII."""
    text = "\n\n".join(_load_texts(data, "nemotron_documents"))
    for characters in (100, 1_000_000, 10_000_000):
        whole = (text * (characters // len(text) + 1))[:characters]
        write_rows([{"text": whole}], scratch / "a.jsonl")
        report, peak = _run_command(scratch / "a.jsonl", "-o", scratch / "out.jsonl")
        yield {"characters": characters, "peak_gb": peak, "seconds": report["seconds"]}


def measure_server(data: Path, scratch: Path) -> Iterator[Result]:
    """One request to the WSGI application, with a log that is dense with findings. CPU time."""
    client = create_app_for(provider.build_analyzer()).test_client()
    client.post("/analyze", json={"text": _generate_dense_log(1000), "language": "en"})
    for characters in (12_000, 50_000, 126_000, 1_000_000):
        body = {"text": _generate_dense_log(characters), "language": "en"}
        start_time = time.process_time()
        reply = client.post("/analyze", json=body)
        seconds = time.process_time() - start_time
        yield {
            "characters": characters,
            "findings": len(reply.json),
            "seconds": seconds,
            "microseconds_a_character": 1e6 * seconds / characters,
            "peak_gb": resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e9,
        }


def main() -> None:
    # A child's peak memory starts from its parent's, so those that start commands come first.
    parts = {
        "memory": measure_memory,
        "jobs": measure_jobs,
        "server": measure_server,
        "options": measure_options,
    }
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path)
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    options = parser.parse_args()
    for name in filter(options.only.__contains__, parts):
        with TemporaryDirectory() as scratch:
            for result in parts[name](options.data, Path(scratch)):
                print(json.dumps({"part": name} | result), flush=True)


if __name__ == "__main__":
    main()
