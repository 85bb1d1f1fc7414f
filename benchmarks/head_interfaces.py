"""Gates text with a head as users do: in spaCy, the Presidio YAML, `piigate serve` and `scan`.

The entities are PII, so that the head alone decides.
"""

import json
import re
import subprocess
import sys
from collections.abc import Iterator
from contextlib import contextmanager, redirect_stdout
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from urllib.request import Request, urlopen

import numpy as np
import yaml

CONFIG = Path(__file__).parent.parent / "configs/presidio_qwen.yaml"


@contextmanager
def start_server(*arguments: str) -> Iterator[str]:
    """Run `piigate serve` in a subprocess on a free loopback port, and yield its URL."""
    command = [sys.executable, "-m", "piigate_cli", "serve", "--port=0", *arguments]
    with subprocess.Popen(
        command, stdout=subprocess.DEVNULL, stderr=subprocess.PIPE, text=True
    ) as server:
        try:
            log = ""
            while not (match := re.search(r"Serving on (\S+)", log)):
                if not (line := server.stderr.readline()):
                    raise RuntimeError(f"piigate serve exited: {log}")
                log += line
            yield match[1]
        finally:
            server.terminate()
            server.communicate()


def post_analyze(url: str, text: str | list[str]) -> Any:
    body = json.dumps({"text": text, "language": "en"}).encode()
    with urlopen(Request(f"{url}/analyze", body, {"Content-Type": "application/json"})) as reply:
        return json.load(reply)


def get_skip_count(url: str) -> int:
    with urlopen(f"{url}/metrics") as reply:
        return int(re.search(rb"(?m)^piigate_skipped_total (\d+)", reply.read())[1])


@dataclass
class Job:
    directory: Path
    device: str
    dtype: str
    texts: list[str]
    # The scores of the full forward pass.
    expected: np.ndarray

    @property
    def settings(self) -> dict[str, Any]:
        return {
            "model": str(self.directory / "a.head.json"),
            "device": self.device,
            "dtype": self.dtype,
            "threshold": float(np.median(self.expected)),
        }

    def write_config(self) -> Path:
        config, path = yaml.safe_load(CONFIG.read_text()), self.directory / "analyzer.yaml"
        config["nlp_configuration"]["pii_gate"] = self.settings | {"entities": ["PII"]}
        path.write_text(yaml.safe_dump(config))
        return path

    def compare(self, skips: list[bool], scores: list[float] | None = None) -> dict[str, Any]:
        expected_skips = self.expected <= self.settings["threshold"]
        metrics = {"skipped": sum(skips), "same_decisions": int((expected_skips == skips).sum())}
        if scores:
            metrics["max_difference"] = np.abs(scores - self.expected).max()
        return metrics


def run_spacy(job: Job) -> dict[str, Any]:
    import spacy

    nlp = spacy.load("en_core_web_sm")
    nlp.add_pipe("pii_gate", first=True, config=job.settings | {"entities": ["PII"]})
    docs = list(nlp.pipe(job.texts))
    return job.compare([doc._.pii_skipped for doc in docs], [doc._.pii_prob for doc in docs])


def run_presidio(job: Job) -> dict[str, Any]:
    from presidio_ext import GatedAnalyzerEngineProvider

    analyzer, skip_counts = GatedAnalyzerEngineProvider(job.write_config()).create_engine(), [0]
    for text in job.texts:
        analyzer.analyze(text, "en")
        skip_counts.append(analyzer.stats.skipped)
    return job.compare(np.diff(skip_counts).tolist())


def run_server(job: Job) -> dict[str, Any]:
    skip_counts = [0]
    with start_server(f"--config={job.write_config()}") as url:
        for text in job.texts:
            post_analyze(url, text)
            skip_counts.append(get_skip_count(url))
    return job.compare(np.diff(skip_counts).tolist())


def run_scan(job: Job) -> dict[str, Any]:
    from piigate_cli import main

    source, output = job.directory / "texts.jsonl", job.directory / "scanned.jsonl"
    source.write_text("".join(json.dumps({"text": text}) + "\n" for text in job.texts))
    options = [f"--{name}={value}" for name, value in job.settings.items()]
    with redirect_stdout(sys.stderr):
        if main(["scan", str(source), "-o", str(output), "--entities=PII", *options]):
            raise RuntimeError("piigate scan failed.")
    rows = [json.loads(line) for line in output.read_text().splitlines()]
    return job.compare([row["pii_skip"] for row in rows], [row["pii_prob"] for row in rows])


INTERFACES = {"spacy": run_spacy, "presidio": run_presidio, "serve": run_server, "scan": run_scan}
