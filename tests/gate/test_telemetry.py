"""ONNX Runtime is silent under CI's variables, so these run in a clean environment."""

import os
import subprocess
import sys

import pytest

from ..helpers.support import ROOT

# As a worker of `gunicorn --preload` does, the child scores and then exits in the ordinary way.
FORKED_WORKER = """
import os, signal, sys
from spacy_piigate import Gate
gate = Gate.load()
if not os.fork():
    signal.alarm(20)
    gate.decide(["Thanks, that fixed it."])
    sys.exit()
print(os.wait()[1])
"""


@pytest.fixture
def run_script(tmp_path):
    def run_in_clean_environment(script, **variables):
        environment = {"HOME": str(tmp_path), "PYTHONPATH": str(ROOT), **variables}
        command = [sys.executable, "-c", script]
        return subprocess.run(command, env=environment, capture_output=True, text=True, check=True)

    return run_in_clean_environment


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.parametrize("variables", [{}, {"ORT_DISABLE_TELEMETRY": ""}])
def test_a_gate_leaves_no_file_and_a_forked_worker_exits(run_script, tmp_path, variables):
    result = run_script(FORKED_WORKER, **variables)
    assert (result.stdout, result.stderr) == ("0\n", "")
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize("first_import", ["", "import huggingface_hub.constants"])
def test_the_hubs_client_user_agent_lists_no_other_package(run_script, tmp_path, first_import):
    script = f"""{first_import}
import spacy_piigate
from huggingface_hub.utils import build_hf_headers
print(build_hf_headers()["user-agent"])
"""
    assert "torch" not in run_script(script, HF_HUB_OFFLINE="1").stdout


def test_an_earlier_import_of_onnx_runtime_is_disabled_and_reported_once(run_script):
    # The variable is hidden only after the import, so that this test itself sends nothing.
    script = """
import os, onnxruntime
del os.environ["ORT_DISABLE_TELEMETRY"]
onnxruntime.disable_telemetry_events = lambda: print("muted")
from spacy_piigate import Gate
from spacy_piigate.scorers.lite.scorer import LiteScorer
LiteScorer(Gate.load().scorer.weights)
"""
    result = run_script(script, ORT_DISABLE_TELEMETRY="1")
    assert result.stdout == "muted\n"
    assert result.stderr.count("ORT_DISABLE_TELEMETRY=1") == 1


def test_a_user_who_disabled_telemetry_is_not_warned(run_script):
    script = "import onnxruntime; from spacy_piigate import Gate; Gate.load()"
    assert run_script(script, ORT_DISABLE_TELEMETRY="1").stderr == ""
