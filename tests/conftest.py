"""Imports stay inside the fixtures, so that the GPU tests run without spaCy or Presidio."""

import json
import os

import pytest

from .helpers.texts import CLEAN, PERSONAL

# Parallel test workers would compete for the cores with torch's threads.
if "PYTEST_XDIST_WORKER" in os.environ:
    os.environ.setdefault("OMP_NUM_THREADS", "1")


def pytest_addoption(parser):
    parser.addoption(
        "--unverified-presidio",
        action="store_true",
        help="run tests/presidio as on a version of Presidio that has no fast paths; "
        'add -m "not fast_paths"',
    )


@pytest.fixture(scope="session")
def offline_stock():
    """Stop stock Presidio from downloading the public suffix list. Subprocesses are unaffected."""
    import tldextract

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(tldextract, "extract", tldextract.TLDExtract(None, ()))
        yield


@pytest.fixture(scope="session")
def lite():
    from spacy_piigate import Gate

    return Gate.load()


@pytest.fixture(scope="session")
def tiny_qwen(tmp_path_factory):
    from benchmarks.random_qwen import TINY, save_checkpoint

    directory = tmp_path_factory.mktemp("tiny_qwen")
    save_checkpoint(directory, TINY, CLEAN + PERSONAL)
    return directory


@pytest.fixture
def head_file(tiny_qwen, tmp_path):
    from benchmarks.random_qwen import build_random_head

    def write_head(block=3, **changes):
        path = tmp_path / f"block{block}.head.json"
        path.write_text(json.dumps(build_random_head(tiny_qwen, block, 8, 64) | changes))
        return path

    return write_head


@pytest.fixture(scope="session")
def small_config(tmp_path_factory):
    """Return the path of the bundled Presidio config, changed to use en_core_web_sm."""
    from .helpers.support import ROOT

    path = tmp_path_factory.mktemp("config") / "analyzer.yaml"
    path.write_text((ROOT / "configs/presidio_lite.yaml").read_text().replace("web_lg", "web_sm"))
    return path


@pytest.fixture(scope="session")
def stock(small_config, offline_stock):
    from presidio_analyzer import AnalyzerEngineProvider

    return AnalyzerEngineProvider(small_config).create_engine()


@pytest.fixture
def fresh_stock(stock):
    """Return an analyzer whose registry a test may modify."""
    from presidio_analyzer import AnalyzerEngine

    return AnalyzerEngine(nlp_engine=stock.nlp_engine)


@pytest.fixture
def piigate(capsysbinary):
    """Provide a function that runs the command in-process and returns status, stdout and stderr."""
    from piigate_cli import main

    def run_command(*arguments):
        status = main(list(map(str, arguments)))
        stdout, stderr = capsysbinary.readouterr()
        return status, stdout.decode(), stderr.decode()

    return run_command
