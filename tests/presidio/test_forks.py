"""Forks after a NER has moved to a GPU. tests/scorers/test_gpu.py checks the real detection."""

import pytest
import torch

from presidio_ext import GatedAnalyzerEngine
from presidio_ext.server import create_app_for

from ..helpers.support import run_in_fork
from ..helpers.texts import PERSONAL


@pytest.fixture(params=[0, 400_000_000], ids=["idle context", "model on the GPU"])
def gpu_bytes(request, stock, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "memory_allocated", lambda device: request.param)
    return request.param


def test_redact_jobs_are_refused_only_with_a_model_on_the_gpu(
    gpu_bytes, stock, piigate, tmp_path, monkeypatch
):
    analyzer = GatedAnalyzerEngine.wrap(stock)
    monkeypatch.setattr("presidio_ext.provider.build_analyzer", lambda *_, **__: analyzer)
    source, output = tmp_path / "in.txt", tmp_path / "out.txt"
    source.write_text(PERSONAL[3])
    status, _, errors = piigate("redact", source, "-o", output, "--jobs", 2)
    assert status == (2 if gpu_bytes else 0)
    assert ("--jobs 1" in errors) == bool(gpu_bytes) != output.exists()


def test_a_preloaded_server_is_unavailable_only_with_a_model_on_the_gpu(gpu_bytes, stock):
    client = create_app_for(GatedAnalyzerEngine.wrap(stock)).test_client()

    def send_requests():
        analysis = client.post("/analyze", json={"text": PERSONAL[3], "language": "en"})
        return client.get("/health").status_code, analysis.status_code, "--preload" in analysis.text

    assert send_requests() == (200, 200, False)
    assert run_in_fork(send_requests) == ((503, 503, True) if gpu_bytes else (200, 200, False))
