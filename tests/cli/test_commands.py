import csv
import json
import time
from collections import Counter
from functools import partial

import numpy as np
import pytest

from presidio_ext import GatedAnalyzerEngineProvider
from spacy_piigate import Gate, GateError
from spacy_piigate.data.labelled import with_labels
from spacy_piigate.data.reader import read_records
from spacy_piigate.scorers.lite.scorer import LiteScorer
from spacy_piigate.tasks.calibrate import calibrate
from spacy_piigate.tasks.evaluate import compute_calibration_error
from spacy_piigate.tasks.verdict import Timings, build_measured_verdict

from ..helpers.support import ROOT, read_jsonl, write_jsonl
from ..helpers.texts import CLEAN, DATED, PERSONAL, generate_labelled_rows


@pytest.fixture
def labelled_path(tmp_path):
    return write_jsonl(tmp_path / "labelled.jsonl", generate_labelled_rows(800))


@pytest.fixture
def run_json(piigate):
    def run(*arguments):
        status, out, err = piigate(*arguments, "--json")
        assert status == 0, err
        return json.loads(out)

    return run


def test_scan_adds_the_decision_to_each_row(piigate, lite, tmp_path):
    source = write_jsonl(
        tmp_path / "in.jsonl", [{"k": [1], "text": CLEAN[0]}, {"k": None, "text": PERSONAL[0]}]
    )
    _, out, err = piigate("scan", source, "--entities", "PII")
    scores = lite.score([CLEAN[0], PERSONAL[0]]).tolist()
    assert read_jsonl(out) == [
        {
            "k": [1],
            "text": CLEAN[0],
            "pii_prob": scores[0],
            "pii_skip": True,
            "pii_reason": "below_threshold",
        },
        {
            "k": None,
            "text": PERSONAL[0],
            "pii_prob": scores[1],
            "pii_skip": False,
            "pii_reason": "may_hold:PII",
        },
    ]
    assert "skipped share: 50%" in err


def test_compare_reports_losses_by_row_and_saves_labels(run_json, small_config, tmp_path):
    rows = [{"id": f"r{n}", "text": text} for n, text in enumerate([CLEAN[0], PERSONAL[3], DATED])]
    arguments = ("compare", write_jsonl(tmp_path / "in.jsonl", rows), "--config", small_config)
    result = run_json(*arguments, "--threshold", 1, "-o", tmp_path / "labels.csv")
    lost = {row["type"]: row["first_rows"] for row in result["findings"] if row["lost"]}
    assert lost == {"PERSON": ["r1"], "DATE_TIME": ["r2"]}
    assert "Chen" not in json.dumps(result)
    assert [row.pii for row in with_labels(read_records([tmp_path / "labels.csv"]))] == [
        False,
        True,
        False,
    ]
    assert run_json(*arguments, "--threshold", 0)["lost_share"] == 0


@pytest.mark.parametrize(
    ("speed_up", "lost", "expected_prefix"),
    [
        (1.05, 0, "this gate does not pay"),
        (3, 20, "this gate is faster, but"),
        (3, 1, "this gate pays"),
    ],
)
def test_verdict_depends_on_speed_up_and_losses(speed_up, lost, expected_prefix):
    assert build_measured_verdict(
        Timings(speed_up, 1, 0), lost, 1000, 0, is_calibrated=False
    ).startswith(expected_prefix)


@pytest.mark.parametrize(
    ("seconds", "names_gate", "names_reasons"),
    [
        (Timings(10, 9, 4), True, False),
        (Timings(10, 10, 1), False, True),
        (Timings(1, 9, 8), True, True),
    ],
)
def test_verdict_names_the_cause_of_a_low_speed_up(seconds, names_gate, names_reasons):
    verdict = build_measured_verdict(seconds, 0, 1000, 0, is_calibrated=False)
    assert (f"The gate itself took {seconds.gate} s" in verdict) == names_gate
    assert ("The reasons show" in verdict) == names_reasons


def test_compare_names_the_cost_of_a_slow_gate(run_json, small_config, tmp_path, monkeypatch):
    # Only scoring advances these clocks by a noticeable amount.
    score, delays = LiteScorer.score, []
    for name in ("perf_counter", "process_time"):
        monkeypatch.setattr(
            time, name, partial(lambda clock: clock() + sum(delays), getattr(time, name))
        )
    monkeypatch.setattr(LiteScorer, "score", lambda *args: delays.append(1000) or score(*args))
    source = write_jsonl(tmp_path / "in.jsonl", [{"text": text} for text in CLEAN])
    result = run_json("compare", source, "--config", small_config)
    assert 1000 < result["seconds"]["in_the_gate"] < result["seconds"]["gated"] < 2000
    assert "does not pay" in result["verdict"]
    assert "The gate itself took" in result["verdict"]


def test_verdict_omits_calibration_advice_for_a_calibrated_gate():
    assert "calibrate" in build_measured_verdict(Timings(3, 1, 0), 20, 1000, 0, is_calibrated=False)
    assert "calibrate" not in build_measured_verdict(
        Timings(3, 1, 0), 20, 1000, 0, is_calibrated=True
    )


def test_compare_writes_its_losses_as_a_review_that_calibrate_reads(
    piigate, run_json, small_config, tmp_path
):
    source = write_jsonl(
        tmp_path / "in.jsonl", [{"text": r["text"]} for r in generate_labelled_rows(200)]
    )
    review, labels = tmp_path / "review.csv", tmp_path / "labels.jsonl"
    compare = "compare", source, "--config", small_config, "--threshold", 1, "--review", review
    status, out, _ = piigate(*compare, "-o", labels)
    assert status == 0 and out.startswith("verdict: ")
    rows = list(csv.DictReader(review.read_text().splitlines()))
    full_names = [row for row in rows if " " in row["finding"]]
    assert len(rows) >= 70 and full_names
    assert all(f"[[{row['finding']}]] to " in row["context"] for row in full_names)
    review.write_text(review.read_text().replace("\n,", "\nno,", 3))
    calibrate = (
        "calibrate",
        labels,
        "--miss-rate",
        0.05,
        "--review",
        review,
        "-o",
        tmp_path / "gate",
    )
    assert run_json(*calibrate)["false_alarms"] == 3
    assert "would overwrite" in piigate(*compare)[2]


def test_a_review_omits_findings_that_a_pattern_masks(run_json, tmp_path):
    def build_span(start, end, label, gated):
        return {"start": start, "end": end, "label": label, "counts": True, "gated": gated}

    rows = [
        {
            "text": "see example.org/faq",
            "spans": [build_span(4, 19, "URL", False), build_span(4, 19, "PERSON", True)],
        },
        {"text": "see the export faq", "spans": [build_span(8, 14, "PERSON", True)]},
    ]
    source = write_jsonl(tmp_path / "a.jsonl", rows + generate_labelled_rows(200))
    review = tmp_path / "r.csv"
    run_json("calibrate", source, "--miss-rate", 0.05, "--review", review, "-o", tmp_path / "gate")
    assert "[[export]]" in review.read_text() and "example.org" not in review.read_text()


def test_error_messages_use_the_callers_setting_syntax(
    piigate, labelled_path, small_config, tmp_path
):
    with pytest.raises(GateError, match=r'Learn.*types={"DIAGNOSIS": "PERSON"}.*may_miss=\["DIAG'):
        Gate.load().check_ready(["DIAGNOSIS"])
    error = piigate("scan", labelled_path, "--entities", "DIAGNOSIS")[2]
    assert "--types DIAGNOSIS=PERSON" in error and "--may-miss DIAGNOSIS" in error
    config = tmp_path / "config.yaml"
    config.write_text(
        small_config.read_text().replace("model: lite", "model: lite\n    device: cuda")
    )
    with pytest.raises(GateError, match='`model: "qwen"` under pii_gate'):
        GatedAnalyzerEngineProvider(config).create_engine()


def test_evaluate_counts_misses_and_writes_a_plot(run_json, lite, tmp_path):
    rows = [row | {"half": row["id"] // 100} for row in generate_labelled_rows(200)]
    rows += [{"text": CLEAN[0], "pii": True, "half": 1}, {"text": "open", "pii": None, "half": 1}]
    result = run_json(
        "evaluate",
        write_jsonl(tmp_path / "a.jsonl", rows),
        "--by",
        "half",
        "-o",
        tmp_path / "a.png",
    )
    assert (result["texts"], result["with_pii"], result["unlabelled_rows"]) == (201, 101, 1)
    assert (
        result["at_threshold"]["miss_rate"] == 1 / 101 < result["at_threshold"]["miss_rate_upper"]
    )
    assert [row["miss_rate"] for row in result["by_column"]] == [0, 1 / 51]
    lowest = np.sort(lite.score([row["text"] for row in rows if row["pii"]]))
    assert [row["threshold"] for row in result["at_miss_rates"]] == pytest.approx(
        lowest[[0, 0, 1, 2]], rel=1e-3
    )
    assert result["auc"] > 0.98
    assert (tmp_path / "a.png").read_bytes().startswith(b"\x89PNG")


def test_calibration_error_is_for_balanced_classes():
    probs, labels = np.array([0.9] * 2 + [0.3] * 8), np.array([True] * 2 + [False] * 8)
    assert compute_calibration_error(probs, labels) == pytest.approx(0.2)


def test_a_calibrated_gate_is_accepted_everywhere(run_json, labelled_path, stock, tmp_path):
    from presidio_ext import GatedAnalyzerEngine

    result = run_json("calibrate", labelled_path, "-o", tmp_path / "gate")
    assert (result["positives"], result["guaranteed_types"]) == (400, ["PERSON"])
    new_thresholds = {row["type"]: row["new"] for row in result["changed_thresholds"]}
    assert new_thresholds["PERSON"] == Gate.load(tmp_path / "gate").thresholds["PERSON"]
    with pytest.raises(GateError, match=r"gate=Gate.load\(threshold="):
        GatedAnalyzerEngine.wrap(stock, threshold=0.01)
    assert (
        run_json("evaluate", labelled_path, "--model", tmp_path / "gate")["at_threshold"]["missed"]
        == 0
    )
    assert (
        GatedAnalyzerEngine.wrap(stock, gate=tmp_path / "gate").gate.threshold
        == result["threshold"]
    )
    with pytest.raises(GateError, match="--unit passage"):
        GatedAnalyzerEngine.wrap(stock, gate=tmp_path / "gate", unit="passage")


@pytest.mark.parametrize("change", [{"text": "Ask Marta Chen."}, {"doc": "same"}])
def test_duplicates_and_rows_of_one_group_count_once(piigate, tmp_path, change):
    rows = [
        {"text": row["text"], "pii": row["pii"]} | change for row in generate_labelled_rows(800)
    ]
    status, _, err = piigate(
        "calibrate", write_jsonl(tmp_path / "a.jsonl", rows), "-o", tmp_path / "gate"
    )
    assert (status, (tmp_path / "gate").exists()) == (2, False)
    assert "needs 299 independent records with PII, and there are 1." in err


def test_passage_calibration_uses_each_records_minimum_score(lite, tmp_path):
    hard_text, rows = CLEAN[7], []
    for row in generate_labelled_rows(120)[::2]:
        text = f"{row['text']} It is rather urgent.\n\n{hard_text}"
        rows.append(
            {
                "text": text,
                "spans": [
                    *row["spans"],
                    {"start": len(text) - 9, "end": len(text), "label": "pin"},
                ],
            }
        )
    path = write_jsonl(tmp_path / "a.jsonl", rows)
    whole, passage = (
        calibrate(lite.with_unit(unit), with_labels(read_records([path])), 0.05, entities=["PII"])
        for unit in ("document", "passage")
    )
    assert passage.threshold == pytest.approx(lite.score([hard_text])[0], rel=1e-3)
    assert whole.threshold > 0.5


def test_calibration_bounds_the_miss_rate_of_each_type(lite, tmp_path):
    def build_rows(count, template, label):
        return [
            {"text": template % n, "spans": [{"start": 0, "end": 3, "label": label}]}
            for n in range(count)
        ]

    path = write_jsonl(
        tmp_path / "a.jsonl",
        build_rows(3000, "Write to a%d@example.org", "email")
        + build_rows(60, "the step %d failed", "PER"),
    )
    rows = with_labels(read_records([path]))
    gate = calibrate(lite.with_unit("document"), rows, 0.05, entities=["PII"])
    decisions = gate.decide([f"the step {n} failed" for n in range(60)])
    assert [decision.skip for decision in decisions] == [False] * 60
    assert gate.calibration["guaranteed_types"] == ["EMAIL_ADDRESS", "PERSON"]


def test_fit_on_lite_learns_the_users_policy(run_json, tmp_path):
    def build_rows(seed):
        for row in generate_labelled_rows(1600, seed):
            index = row["text"].find("invoice")
            yield {
                "text": row["text"],
                "spans": row["spans"]
                + [{"start": index, "end": index + 7, "label": "bill"}] * (index > 0),
            }

    (tmp_path / "policy.yaml").write_text("counted: [first_name, bill]")
    policy = ("--policy", tmp_path / "policy.yaml")
    run_json(
        "fit", write_jsonl(tmp_path / "a.jsonl", build_rows(0)), *policy, "-o", tmp_path / "gate"
    )
    evaluate_command = ("evaluate", write_jsonl(tmp_path / "b.jsonl", build_rows(1)), *policy)
    assert (
        run_json(*evaluate_command, "--model", tmp_path / "gate")["accuracy"]
        > run_json(*evaluate_command)["accuracy"] + 0.03
    )
    assert Gate.load(tmp_path / "gate").rules_out == ("PERSON", "bill")


def test_the_nemotron_recipe_fits_a_head_that_matches_anyjev(run_json, tiny_qwen, tmp_path):
    from anyjev import Decider, Question

    from benchmarks.oracle import Oracle

    rows = [
        {"uid": row["id"], "text": row["text"], "spans": repr(row["spans"])}
        for row in generate_labelled_rows(300)
    ]
    options = (
        "--recipe",
        ROOT / "configs/nemotron_fit.yaml",
        "--model",
        tiny_qwen,
        "--miss-rate",
        0.05,
        "--device",
        "cpu",
    )
    result = run_json(
        "fit", write_jsonl(tmp_path / "a.jsonl", rows), *options, "-o", tmp_path / "gate"
    )
    assert (result["unit"], result["positives"]) == ("passage", 59)
    head = json.loads((tmp_path / "gate/gate.head.json").read_text())
    decider = Decider(Oracle(tiny_qwen, batch_size=1).backend)
    question = Question.noul(head["text"])
    decider.load_artifact(question, head)
    expected = [decider.decide_batch([text], question, level="L2")[0].probs[0] for text in PERSONAL]
    np.testing.assert_allclose(
        Gate.load(tmp_path / "gate", device="cpu").score(PERSONAL), expected, atol=1e-4
    )


def test_fit_calibrates_for_the_types_that_will_be_guarded(run_json, tmp_path):
    source = write_jsonl(tmp_path / "a.jsonl", generate_labelled_rows(400))
    fit = ("fit", source, "--miss-rate", 0.05, "-o", tmp_path / "gate")
    result = run_json(*fit, "--entities", "GIVENNAME,NRP", "--types", "GIVENNAME=PERSON")
    assert result["guarded_types"] == ["NRP", "PERSON"]
    assert "NRP" not in run_json(*fit, "--may-miss", "NRP")["guarded_types"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--entities", "DIAGNOSIS"], "cannot rule out DIAGNOSIS"),
        (["--may-miss", "PERSN"], "Unknown may_miss type"),
        (["--layers", "1,2"], "a language model"),
        (["--question", "Is it private?"], "a language model"),
        (["--review-size", 5], "--review-size is for learning"),
        (["--teacher", "en_core_web_sm", "--max-examples", 5], "--max-examples is for fitting"),
    ],
)
def test_fit_rejects_inapplicable_options(piigate, labelled_path, tmp_path, options, message):
    assert message in piigate("fit", labelled_path, "-o", tmp_path / "gate", *options)[2]


def test_fit_refuses_too_few_positives(piigate, tmp_path):
    _, _, err = piigate(
        "fit",
        write_jsonl(tmp_path / "a.jsonl", generate_labelled_rows(100)),
        "-o",
        tmp_path / "gate",
    )
    assert "needs 299 records" in err


@pytest.fixture
def corpus(tmp_path):
    rows = ({"n": n, "text": "x"} for n in range(6000))
    return write_jsonl(tmp_path / "corpus.jsonl", rows)


def test_an_unweighted_sample_is_seeded_and_uniform(piigate, corpus):
    first, repeated, other = (
        piigate("sample", corpus, "--size", 600, "--seed", seed)[1] for seed in (1, 1, 2)
    )
    assert first == repeated != other
    counts = Counter(row["n"] // 2000 for row in read_jsonl(first))
    assert counts.total() == 600
    assert min(counts.values()) > 160
