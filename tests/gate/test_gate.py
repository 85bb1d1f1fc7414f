import hashlib
import json
import math
import pickle
import shutil
import subprocess
import sys
from dataclasses import replace
from itertools import islice

import numpy as np
import pytest

from spacy_piigate import Gate, GateError
from spacy_piigate.gate.guarantee import (
    compute_guaranteed_threshold,
    compute_min_positives,
    compute_upper_bound,
)
from spacy_piigate.gate.settings import Settings
from spacy_piigate.gate.type_resolver import TypeResolver
from spacy_piigate.ranges import overlaps_any
from spacy_piigate.scorers.lite import BUNDLED_DIRECTORY

from ..helpers.scorers import FaultyScorer
from ..helpers.texts import CLEAN, FILLER, PERSONAL, build_long_document


def test_a_score_equal_to_the_threshold_is_skipped(lite):
    [score] = lite.score(CLEAN[:1])
    assert lite.with_threshold(float(score)).decide(CLEAN[:1])[0].skip
    assert not lite.with_threshold(math.nextafter(score, 0)).decide(CLEAN[:1])[0].skip


def test_the_extreme_thresholds_skip_nothing_or_all_supported_text():
    texts = [*CLEAN, *PERSONAL, "Перезвоните"]
    assert not any(d.skip for d in Gate.load(threshold=0).decide(texts, ["PERSON"]))
    reasons = [d.reason for d in Gate.load(threshold=1).decide(texts, ["PERSON"])]
    assert reasons == ["below_threshold"] * (len(texts) - 1) + ["other_language"]


@pytest.mark.parametrize("unit", ["document", "passage"])
def test_a_failing_scorer_runs_ner_on_just_those_texts_and_logs_none(lite, caplog, unit):
    gate = replace(lite, scorer=FaultyScorer(lite.scorer)).with_unit(unit)
    decisions = gate.decide(
        [CLEAN[0], "throw secret", build_long_document("nan " * 20), CLEAN[1], None]
    )
    assert [d.reason for d in decisions] == [
        *("below_threshold", "scorer_error", "scorer_error", "below_threshold", "not_text")
    ]
    assert "RuntimeError" in caplog.text
    assert "secret" not in caplog.text


def test_an_unknown_type_is_never_ruled_out(lite):
    assert lite.decide(CLEAN[:1], ["DIAGNOSIS"])[0].reason == "unknown_type"


@pytest.mark.parametrize(
    ("entity_type", "number"),
    [
        ("PHONE_NUMBER", "212-555-0147"),
        ("CREDIT_CARD", "4111 1111 1111 1111"),
        ("US_SSN", "219-09-9999"),
        ("IBAN_CODE", "GB82 WEST 1234 5698 7654 32"),
    ],
)
def test_guarding_identifiers_flags_the_numbers_that_ner_masks_by_accident(
    lite, entity_type, number
):
    # No other output can flag the number here.
    thresholds = dict.fromkeys(lite.thresholds, 1.0) | {entity_type: lite.thresholds[entity_type]}
    text = f"Please use {number} for that."
    [decision] = replace(lite, thresholds=thresholds).decide([text], ["ID"])
    assert overlaps_any(decision.ranges, 11, 11 + len(number))


def test_foreign_words_get_a_margin(lite):
    foreign = "Bitte schicken Sie die Rechnung nicht mehr an unsere alte Anschrift."
    text = f"{FILLER} {foreign} {FILLER}"
    [decision] = lite.decide_types([text], ())
    [(start, end)] = decision.ranges
    assert 0 < start < text.index(foreign) - 40
    assert text.index(foreign) + len(foreign) + 40 < end < len(text)


def test_waiving_dates_waives_neither_birth_dates_nor_identifiers(lite):
    assert TypeResolver(lite, ["DATE_TIME"]).get_guarded_types(["DATE"]) == {"DATE_OF_BIRTH", "ID"}


def test_a_type_that_a_request_names_is_guarded_though_waived(lite):
    assert TypeResolver(lite, ["PERSON"]).get_guarded_types(["PER"], requested=["PERSON"]) == {
        "PERSON"
    }


def test_renaming_numbers_does_not_make_the_gate_know_them(lite):
    assert TypeResolver(lite).get_guarded_types([("CARDINAL", "ID")]) == {"CARDINAL"}


def test_a_head_is_refused_on_other_lite_weights(head_file):
    with pytest.raises(GateError, match="other lite weights"):
        Gate.load(head_file(model="lite@0123456789abcdef"))


def test_passages_narrow_the_ranges_and_keep_the_maximum(lite):
    text = build_long_document(PERSONAL[0])
    [decision] = lite.with_unit("passage").decide([text])
    [(start, end)] = decision.ranges
    assert PERSONAL[0] in text[start:end]
    assert end - start < 300
    assert decision.prob > 0.9


@pytest.mark.parametrize(
    ("settings", "remedy"),
    [
        ({"threshold": 1.5}, "from 0 to 1"),
        ({"threshold": math.nan}, "from 0 to 1"),
        ({"threshold": "0.1"}, "from 0 to 1"),
        ({"model": "ltie"}, 'Use "lite"'),
        ({"device": "cuda"}, "runs on the CPU"),
    ],
)
def test_bad_settings_give_the_remedy(settings, remedy):
    with pytest.raises(GateError, match=remedy):
        Gate.load(**settings)


def test_one_string_is_not_accepted_as_a_list(lite):
    assert lite.decide([]) == []
    with pytest.raises(GateError, match="list of texts"):
        lite.score("a text")


def test_a_saved_or_pickled_gate_gives_equal_decisions(lite, tmp_path):
    gate = lite.with_threshold(0.2).with_unit("passage")
    gate.save(tmp_path / "gate")
    gate.save(tmp_path / "gate")
    texts = [*CLEAN, build_long_document(PERSONAL[0])]
    for copy in (Gate.load(tmp_path / "gate"), pickle.loads(pickle.dumps(gate))):
        assert copy.threshold == 0.2
        assert copy.decide(texts) == gate.decide(texts)
    assert [path.name for path in tmp_path.iterdir()] == ["gate"]


def test_saving_never_replaces_other_files(lite, tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    with pytest.raises(GateError, match="new or empty directory"):
        lite.save(tmp_path)


@pytest.mark.parametrize(
    ("change", "remedy"),
    [
        ({"format": 4}, "Upgrade"),
        ({"sha256": {"lite.onnx": "0"}}, "calibrate again"),
        ({"thresholds": 3}, "damaged"),
        ({"thresholds": {"PII": 0.1, "DIAGNOSIS": 0.1}}, "no score for DIAGNOSIS"),
        ({"passage_chars": 0}, "300 or more"),
        ({"passage_chars": 100}, "300 or more"),
        ({"scripts": ["Latin", "Klingon"]}, "Unicode's names"),
        ({"head": {"encoder": {}, "window": [100, 200]}}, "damaged.*window"),
    ],
)
def test_a_changed_gate_directory_is_refused(tmp_path, change, remedy):
    directory = shutil.copytree(BUNDLED_DIRECTORY, tmp_path / "gate")
    (directory / "gate.json").write_text(
        json.dumps(json.loads((directory / "gate.json").read_text()) | change)
    )
    with pytest.raises(GateError, match=remedy):
        Gate.load(directory)


@pytest.mark.parametrize("length", [0, 1000])
@pytest.mark.parametrize(("rehashed", "remedy"), [(False, "calibrate again"), (True, "damaged")])
def test_truncated_weights_are_refused(lite, tmp_path, length, rehashed, remedy):
    fields = json.loads((BUNDLED_DIRECTORY / "gate.json").read_text())
    truncated_weights = lite.scorer.weights[:length]
    if rehashed:
        fields["sha256"]["lite.onnx"] = hashlib.sha256(truncated_weights).hexdigest()
    (tmp_path / "gate.json").write_text(json.dumps(fields))
    (tmp_path / "lite.onnx").write_bytes(truncated_weights)
    with pytest.raises(GateError, match=remedy):
        Gate.load(tmp_path)


def test_the_shortest_passages_still_advance(lite):
    gate = replace(lite, unit="passage", passage_chars=300)
    # Each split is at the minimum offset, and the next passage overlaps it by the maximum.
    text = "x" * 11 + " " + "x" * 88 + "; " + "x" * 900
    starts = [start for _, (start, _), _ in islice(gate.iter_segments([text]), 50)]
    assert starts == sorted(set(starts))
    assert len(starts) < 50


@pytest.mark.parametrize("by_language", [False, True])
def test_a_loaded_gate_takes_a_threshold_and_refuses_other_load_settings(lite, by_language):
    model = {"en": lite} if by_language else lite
    gate = Settings.from_mapping({"model": model, "threshold": 0}).load_resolver().gate
    assert gate.thresholds == Gate.load(threshold=0).thresholds
    for name in ("device", "dtype", "revision", "base_model"):
        with pytest.raises(GateError, match=f"cannot take {name}"):
            Settings.from_mapping({"model": model, name: "x"}).load_resolver()


def test_lite_needs_no_torch_spacy_or_presidio_and_the_entry_point_imports_no_onnxruntime():
    script = """
import sys
sys.modules.update(torch=None, transformers=None)
from spacy_piigate import Gate, GateError
assert Gate.load().decide(["Thanks, that fixed it."])[0].skip
assert not {"spacy", "presidio_analyzer"} & set(sys.modules)
try:
    Gate.load("qwen")
except GateError as error:
    print(error)
"""
    assert '".[qwen]"' in subprocess.check_output([sys.executable, "-c", script], text=True)
    script = "import sys, spacy_piigate.pipeline.factory; print('onnxruntime' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "False\n"


def test_the_positives_that_a_guarantee_needs():
    assert [compute_min_positives(rate, 0.95) for rate in (0.01, 0.005, 0.001)] == [299, 598, 2995]
    assert compute_guaranteed_threshold(np.linspace(0.5, 1, 299), 0.01) == math.nextafter(0.5, 0)
    with pytest.raises(GateError, match="needs 299"):
        compute_guaranteed_threshold(np.ones(298), 0.01)
    assert compute_upper_bound(0, 299) == pytest.approx(0.01, abs=1e-4)


@pytest.mark.parametrize(("count", "miss_rate"), [(299, 0.01), (1000, 0.01), (500, 0.05)])
def test_the_guarantee_holds_in_simulation_and_is_tight(count, miss_rate):
    # For uniform scores, a threshold is its own true miss rate.
    samples = np.random.default_rng(0).random((4000, count))
    violation_rate = np.mean(
        [compute_guaranteed_threshold(scores, miss_rate) > miss_rate for scores in samples]
    )
    assert 0.02 < violation_rate < 0.06


def test_tied_scores_are_kept_rather_than_skipped():
    assert compute_guaranteed_threshold(np.full(2000, 0.3), 0.01) < 0.3


def test_a_gate_in_format_1_loads_with_its_own_unit(lite, tmp_path):
    directory = shutil.copytree(BUNDLED_DIRECTORY, tmp_path / "gate")
    fields = json.loads((directory / "gate.json").read_text())
    field_names = ("thresholds", "rules_out", "passage_chars", "head", "calibration", "sha256")
    legacy_fields = {"format": 1, "unit": "document"} | {name: fields[name] for name in field_names}
    (directory / "gate.json").write_text(json.dumps(legacy_fields))
    gate, text = Gate.load(directory), build_long_document(PERSONAL[0])
    assert (gate.language, gate.scripts, gate.thresholds) == ("en", ("Latin",), lite.thresholds)
    assert gate.decide([text])[0].ranges == ((0, len(text)),)


def test_a_gate_in_format_2_loads_with_the_default_accept_threshold(lite, tmp_path):
    lite.with_accept_threshold(0.5).save(tmp_path)
    assert Gate.load(tmp_path).accept_threshold == 0.5
    fields = json.loads((tmp_path / "gate.json").read_text()) | {"format": 2}
    del fields["accept_threshold"]
    (tmp_path / "gate.json").write_text(json.dumps(fields))
    assert Gate.load(tmp_path).decide(PERSONAL) == lite.decide(PERSONAL)


def test_a_scorer_that_keeps_failing_is_logged_once(lite, caplog):
    gate = replace(lite, scorer=FaultyScorer(lite.scorer))
    for _ in range(3):
        gate.decide(["throw"] * 20)
    assert len(caplog.messages) == 1
