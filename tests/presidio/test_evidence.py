"""The evidence in the reports of `evaluate`, `calibrate` and `compare`."""

import hashlib
import json
import random
from datetime import UTC, datetime
from itertools import count
from types import SimpleNamespace

import pytest
from scipy.stats import binomtest

from presidio_ext import GatedAnalyzerEngine
from presidio_ext.comparison import compare
from spacy_piigate.data.reader import read_records
from spacy_piigate.gate.guarantee import compute_clustered_interval

from ..helpers.recognizers import MockRemoteRecognizer
from ..helpers.support import ROOT, write_jsonl
from ..helpers.texts import CLEAN


def build_labelled_row(text, **values):
    spans = [
        {"start": text.index(v), "end": text.index(v) + len(v), "label": name}
        for name, v in values.items()
    ]
    return {"text": text, "spans": spans}


ROWS = [
    build_labelled_row("Ask Robert Chen about it.", PERSON="Robert Chen"),
    build_labelled_row("The password is hT7!kq92x.", ID="hT7!kq92x"),
    build_labelled_row("The export is broken.", ID="export"),
]


def test_evaluate_counts_what_each_pipeline_leaves(piigate, small_analyzer, small_config, tmp_path):
    path = write_jsonl(tmp_path / "a.jsonl", ROWS)
    report = json.loads(piigate("evaluate", path, "--config", small_config, "--json")[1])
    unmasked = {
        (row["type"], row["pipeline"]): (row["left"], row["labelled"])
        for row in report["identifiers_left"]
    }
    assert [unmasked["all", name] for name in ("stock", "gated", "redact")] == [
        (2, 3),
        (2, 3),
        (1, 3),
    ]
    assert (unmasked["PERSON", "stock"], unmasked["ID", "redact"]) == ((0, 1), (1, 2))
    write_jsonl(path, [*ROWS, build_labelled_row(CLEAN[0])])
    stdout = piigate("evaluate", path, "--config", small_config)[1]
    assert stdout.startswith(
        "verdict: of 3 labelled identifiers, stock leaves 2 (66.7%, 9.4% to 99.2%)"
    )
    assert "at threshold" in stdout
    assert piigate("evaluate", path)[1].startswith("covers: the gate alone")
    write_jsonl(path, [{"text": "Hi", "pii": True}])
    assert "Add a `spans` column" in piigate("evaluate", path, "--config", small_config)[2]


def test_the_interval_is_exact_for_single_identifiers_and_covers_clustered_ones():
    expected = binomtest(7, 50).proportion_ci()
    assert compute_clustered_interval([1] * 7 + [0] * 43, [1] * 50) == pytest.approx(expected)
    rng = random.Random(0)
    samples = ([5 * (rng.random() < 0.2) for _ in range(60)] for _ in range(300))
    intervals = [compute_clustered_interval(misses, [5] * 60) for misses in samples]
    assert sum(lower <= 0.2 <= upper for lower, upper in intervals) >= 0.94 * 300


def test_each_report_names_what_it_was_measured_with(piigate, small_config, tmp_path):
    source, labelled = ROOT / "examples/messages.jsonl", tmp_path / "labelled.jsonl"
    config = tmp_path / "organizations.yaml"
    config_text = (
        small_config.read_text()
        .replace("[ORG, ", "[NORP, ")
        .replace("{PERSON:", "{ORG: ORGANIZATION, PERSON:")
    )
    config.write_text(config_text)
    commands = [
        ("compare", source, "-o", labelled),
        ("evaluate", labelled),
        ("calibrate", labelled, "-o", tmp_path / "gate"),
    ]
    start_time = datetime.now(UTC).replace(microsecond=0)
    for command in commands:
        report = json.loads(piigate(*command, "--config", config, "--json")[1])
        provenance = report["provenance"]
        assert (
            provenance["inputs"][0]["sha256"] == hashlib.sha256(command[1].read_bytes()).hexdigest()
        )
        assert start_time <= datetime.fromisoformat(provenance["date"]) <= datetime.now(UTC)
        assert provenance["models"]["nlp_engine"][0]["model_name"] == "en_core_web_sm"
        assert provenance["models"]["gates"]["en"]["weights"][0]["base_model"].startswith("lite@")
        assert provenance["versions"]["presidio-analyzer"].startswith("2.2.")
    assert {"ORGANIZATION", "NRP"} & set(report["guarded_types"]) == {"ORGANIZATION"}


def test_compare_counts_waiting_only_for_a_service(fresh_stock, tmp_path, monkeypatch):
    path = write_jsonl(tmp_path / "a.jsonl", [{"text": text} for text in CLEAN[:4]])
    # Each reading advances the fake CPU clock by 1 second, and the fake wall clock by 1,000.
    cpu_clock, wall_clock = count(), count(step=1000)
    fake_time = SimpleNamespace(process_time=cpu_clock.__next__, perf_counter=wall_clock.__next__)
    monkeypatch.setattr("presidio_ext.comparison.time", fake_time)
    report = compare(GatedAnalyzerEngine.wrap(fresh_stock), read_records([path]))
    assert (report["clock"], report["seconds"]["ungated"]) == ("cpu", 1)
    fresh_stock.registry.add_recognizer(MockRemoteRecognizer())
    report = compare(GatedAnalyzerEngine.wrap(fresh_stock), read_records([path]))
    assert (report["clock"], report["seconds"]["ungated"]) == ("wall", 1000)
