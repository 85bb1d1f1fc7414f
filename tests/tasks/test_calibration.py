"""Tests the review, the verdict and the guarantee of `calibrate`."""

import csv
import json
import random

import numpy as np
import pytest

from spacy_piigate import Gate
from spacy_piigate.data.labelled import with_labels
from spacy_piigate.data.reader import read_records
from spacy_piigate.gate.guarantee import compute_guaranteed_threshold
from spacy_piigate.gate.spans import score_spans
from spacy_piigate.tasks.calibrate import calibrate
from spacy_piigate.tasks.findings import FindingScores, ScoredFinding
from spacy_piigate.tasks.review import ReviewItem, run_review
from spacy_piigate.tasks.verdict import build_examined_verdict

from ..helpers.support import write_jsonl
from ..helpers.texts import CLEAN, DATED, PERSONAL, generate_labelled_rows


def build_row(text, entity_text, label, **extra):
    start = text.index(entity_text)
    return {
        "text": text,
        "spans": [{"start": start, "end": start + len(entity_text), "label": label} | extra],
    }


@pytest.fixture
def labelled_path(tmp_path):
    alarms = [build_row(text, " the ", "PERSON") for text in CLEAN[:2] + CLEAN[3:4] + CLEAN[5:6]]
    clean = [{"text": f"{text} {other}", "spans": []} for text in CLEAN for other in CLEAN] * 8
    return write_jsonl(tmp_path / "labelled.jsonl", [*generate_labelled_rows(800), *alarms, *clean])


@pytest.fixture
def run_calibrate(piigate, labelled_path, tmp_path):
    def run(*options):
        status, out, err = piigate(
            "calibrate", labelled_path, "-o", tmp_path / "gate", "--json", *options
        )
        return json.loads(out) if status == 0 else err

    return run


def test_a_review_saved_by_a_spreadsheet_restores_the_speed_up(run_calibrate, tmp_path):
    review = tmp_path / "review.csv"
    assert "--review" in run_calibrate()["verdict"]
    first = run_calibrate("--review", review)
    assert first["verdict"].startswith("this gate does not pay")
    rows = list(csv.DictReader(review.open()))
    assert len(rows) == 50
    assert [row["finding"] for row in rows[:4]] == [" the "] * 4
    with review.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file, delimiter=";")
        writer.writerow(map(str.title, rows[0]))
        for row in sorted(rows, key=lambda row: row["key"]):
            writer.writerow((row | {"real": "FALSE" if row in rows[:4] else "Real"}).values())
    saved = review.read_bytes()
    second = run_calibrate("--review", review)
    assert (second["reviewed"], second["false_alarms"], review.read_bytes()) == (50, 4, saved)
    assert second["verdict"].startswith("this gate pays")
    assert [row["gate"] for row in second["at_miss_rates"]] == ["present", "chosen", "other"]
    assert second["positives"] == first["positives"]
    assert "Lindqvist" not in (tmp_path / "gate/gate.json").read_text()


@pytest.mark.parametrize("options", [[], ["--encoding", "cp1252"]])
def test_a_review_is_read_in_any_code_page(run_calibrate, tmp_path, options):
    review = tmp_path / "review.csv"
    run_calibrate("--review", review)
    rows = csv.DictReader(review.open())
    marked = "real;context;key\r\n" + "".join(f"no;“José”, Århus;{r['key']}\r\n" for r in rows)
    for encoding in ("cp1252", "utf-8-sig"):
        review.write_bytes(marked.encode(encoding))
        assert run_calibrate("--review", review, *options)["false_alarms"] == 50
    review.write_bytes(marked.encode("utf-16"))
    assert "CSV UTF-8" in run_calibrate("--review", review, *options)


def test_a_review_escapes_formulas(tmp_path):
    run_review([ReviewItem("f1", "PERSON", "=1+", "@SUM(A1)", "")], tmp_path / "review.csv", None)
    [row] = csv.DictReader((tmp_path / "review.csv").open())
    assert (row["finding"], row["context"]) == ("'@SUM(A1)", "'=1+[[@SUM(A1)]]")


def test_the_threshold_has_a_margin_for_batch_noise(lite, tmp_path):
    rows = [build_row(f"{CLEAN[0]} {n}", "export", "PERSON") for n in range(60)]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    gate = calibrate(lite, with_labels(read_records([path])), 0.05, entities=["PERSON"])
    texts, locations = [row["text"] for row in rows], [(n, 4, 10) for n in range(60)]
    lowest = score_spans(lite.scorer, texts, locations)[
        :, lite.scorer.outputs.index("PERSON")
    ].min()
    assert lowest * 0.99 < gate.thresholds["PERSON"] < lowest * (1 - 1e-4)


@pytest.mark.parametrize(
    ("examined", "current", "is_cost_effective"),
    [(0.4, None, True), (0.9, None, False), (0.4, 0.3, True), (0.5, 0.3, False), (0.9, 0.9, False)],
)
def test_the_verdict_depends_on_the_examined_ratio(examined, current, is_cost_effective):
    assert (
        "Try this." not in build_examined_verdict(examined, "Try this.", current)
    ) == is_cost_effective


def test_a_reviewer_model_marks_false_alarms(run_calibrate):
    report = run_calibrate("--reviewer", "en_core_web_sm", "--review-size", 5)
    assert (report["reviewed"], report["false_alarms"]) == (5, 4)
    assert report["verdict"].startswith("this gate pays")


@pytest.mark.parametrize(
    ("content", "message"), [("real,key\nno,f1\n", "other data"), ("real,key\nhm,f1\n", "yes/no")]
)
def test_an_invalid_review_is_rejected(run_calibrate, tmp_path, content, message):
    (tmp_path / "review.csv").write_text(content)
    assert message in run_calibrate("--review", tmp_path / "review.csv")
    assert not (tmp_path / "gate").exists()


def test_waived_types_and_patterns_set_no_threshold(lite, tmp_path):
    others = [build_row(f"{CLEAN[0]} {n}", " the ", "DATE_TIME") for n in range(400)]
    others += [build_row(f"{CLEAN[1]} {n}", " the ", "PERSON", gated=False) for n in range(400)]
    gates = [
        calibrate(lite, with_labels(read_records([path])), may_miss=["DATE_TIME"])
        for name, extra in (("a", []), ("b", others))
        for path in [write_jsonl(tmp_path / f"{name}.jsonl", generate_labelled_rows(800) + extra)]
    ]
    assert gates[0].thresholds == pytest.approx(gates[1].thresholds, rel=1e-3)
    assert gates[1].calibration["guaranteed_types"] == ["PERSON"]
    assert gates[1].thresholds["LOCATION"] <= lite.thresholds["LOCATION"]


def test_rows_without_spans_calibrate_whole_texts(lite, tmp_path):
    rows = [{"text": row["text"], "pii": row["pii"]} for row in generate_labelled_rows(800)]
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    calibrate(lite, with_labels(read_records([path]))).save(tmp_path / "gate")
    gate = Gate.load(tmp_path / "gate")
    decisions = gate.decide([row["text"] for row in rows], ["PERSON"])
    assert gate.unit == "document"
    assert sum(d.skip for d, row in zip(decisions, rows, strict=True) if row["pii"]) == 0
    assert all(decision.skip for decision in gate.decide(CLEAN, ["PERSON"]))


def test_the_guarantee_holds_in_simulation_with_a_review_of_fifty():
    """Draw real findings' scores uniformly, so that a threshold equals its true miss rate."""
    rng, violation_count, thresholds = random.Random(0), 0, []
    for _ in range(1000):
        # A tenth of the records contain only a false alarm, which has a low score.
        is_real = [rng.random() < 0.9 for _ in range(600)]
        findings = [
            ScoredFinding(rng.random() ** (1 if real else 6), "PERSON", False, str(n), n, n)
            for n, real in enumerate(is_real)
        ]
        false_alarms = {
            finding.key for finding in sorted(findings)[:50] if not is_real[finding.text_hash]
        }
        scores = FindingScores.compute_record_scores(findings, false_alarms)
        thresholds.append(compute_guaranteed_threshold(scores, 0.01))
        violation_count += 0.9 * thresholds[-1] > 0.01
    assert violation_count / 1000 < 0.05
    assert np.median(thresholds) > 0.002


def test_compare_evaluate_and_the_audit_count_the_same_losses(piigate, small_config, tmp_path):
    texts = [*CLEAN, PERSONAL[0], PERSONAL[3], DATED]
    source = write_jsonl(tmp_path / "a.jsonl", [{"text": t} for t in texts])
    labelled = tmp_path / "b.jsonl"
    gate = ("--threshold", 1, "--may-miss", "DATE_TIME", "--json")
    analyzer = ("--config", small_config, *gate)
    compared = json.loads(piigate("compare", source, "-o", labelled, *analyzer)[1])
    evaluated = json.loads(piigate("evaluate", labelled, *gate)[1])
    audited = json.loads(piigate("redact", source, "--audit-rate", 1, *analyzer)[2])
    lost = {row["type"]: row["lost"] for row in compared["findings"] if not row["waived"]}
    assert lost == evaluated["at_threshold"]["findings_lost"]
    assert sum(lost.values()) == audited["audit_lost_findings"] >= 2
