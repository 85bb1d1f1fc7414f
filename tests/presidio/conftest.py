import inspect
import json
from contextlib import contextmanager, nullcontext

import pytest

from presidio_ext import GatedAnalyzerEngine, _compat

PUBLIC_FUNCTIONS = {
    "is_verified",
    "inherits_nlp_methods",
    "inherits_context_step",
    "normalize_label",
}


@contextmanager
def patch_unverified():
    """Treat Presidio's version as unverified. Every function that needs a private name fails."""

    def fail(*_, **__):
        pytest.fail("A private name of Presidio was used.")

    with pytest.MonkeyPatch.context() as patch:
        for name, function in inspect.getmembers(_compat, inspect.isfunction):
            if function.__module__ == _compat.__name__ and name not in PUBLIC_FUNCTIONS:
                patch.setattr(_compat, name, fail)
        patch.setattr(_compat, "VERIFIED_VERSIONS", ("0",))
        _compat.is_verified.cache_clear()
        yield
    _compat.is_verified.cache_clear()


@pytest.fixture
def unverified():
    with patch_unverified():
        yield


@pytest.fixture(scope="module", autouse=True)
def select_presidio_path(pytestconfig):
    with patch_unverified() if pytestconfig.option.unverified_presidio else nullcontext():
        yield


@pytest.fixture
def small_analyzer(stock, monkeypatch):
    """Make every command use en_core_web_sm, which is loaded only once."""

    def build_analyzer(config, defaults=None, **settings):
        return GatedAnalyzerEngine.wrap(stock, **(defaults or {}) | settings)

    monkeypatch.setattr("presidio_ext.provider.build_analyzer", build_analyzer)


@pytest.fixture
def redact(piigate, small_analyzer, tmp_path):
    """Provide a function that redacts one file, and returns its output and its report or error."""

    def redact_file(name, content, *options, status=0):
        (tmp_path / name).write_bytes(content if isinstance(content, bytes) else content.encode())
        exit_status, stdout, stderr = piigate("redact", tmp_path / name, "--json", *options)
        assert exit_status == status, stderr
        return stdout, stderr if status else json.loads(stderr.splitlines()[-1])

    return redact_file
