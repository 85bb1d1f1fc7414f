"""How the command starts, stops and fails."""

import inspect
import os
import shutil
import signal
import subprocess
import sys
import time
import warnings
from contextlib import suppress

import pytest

from piigate_cli.arguments import parse
from spacy_piigate.gate.settings import Settings
from spacy_piigate.pipeline.factory import make_pii_gate

from ..helpers.support import ROOT, write_jsonl

COMMAND = [sys.executable, "-m", "piigate_cli"]


def test_repeated_type_options_accumulate():
    options = parse(["redact", "a", "--may-miss", "NRP, AGE", "--may-miss", "DATE_TIME"])
    assert options.may_miss == ["NRP", "AGE", "DATE_TIME"]


def test_spacy_and_the_command_line_take_every_setting_that_applies_to_them():
    settings = Settings.model_fields.keys()
    assert settings - inspect.signature(make_pii_gate).parameters.keys() == {
        "cache_size",
        "add_gate_entities",
    }
    assert settings - vars(parse(["redact", "a"])).keys() == {"cache_size", "skip"}


def test_only_redact_takes_several_text_columns(piigate):
    columns = ("--text-column", "a", "--text-column", "b")
    assert "--text-column once" in piigate("scan", ROOT / "README.md", *columns)[2]


def test_future_warnings_are_suppressed_only_during_a_command(piigate, monkeypatch, recwarn):
    def emit_warnings(options):
        warnings.warn("in the command", FutureWarning, stacklevel=1)
        warnings.warn("another category", UserWarning, stacklevel=1)
        return {}

    monkeypatch.setattr("piigate_cli.commands.scan.run", emit_warnings)
    assert piigate("scan", "a.txt")[0] == 0
    warnings.warn("after the command", FutureWarning, stacklevel=1)
    assert [str(w.message) for w in recwarn] == ["another category", "after the command"]


def test_version_and_examples(piigate, tmp_path):
    assert subprocess.check_output([*COMMAND, "--version"], cwd=ROOT).startswith(b"piigate 0.")
    assert piigate("examples", "-o", tmp_path / "new")[0] == 0
    for name in ("configs/presidio_lite.yaml", "examples/tickets.txt"):
        assert (tmp_path / "new" / name).read_bytes() == (ROOT / name).read_bytes()
    assert "not an empty directory" in piigate("examples", "-o", tmp_path / "new")[2]


def test_a_wheel_built_without_links_has_the_examples(tmp_path):
    def list_ignored(directory, names):
        prefixes = (".", "__pycache__", "build", "spacy_piigate.egg-info")
        return [n for n in names if n.startswith(prefixes) or os.path.islink(f"{directory}/{n}")]

    clone = shutil.copytree(ROOT, tmp_path / "clone", ignore=list_ignored)
    build = "from setuptools.build_meta import build_wheel; build_wheel('..')"
    subprocess.run([sys.executable, "-c", build], cwd=clone, check=True)
    shutil.unpack_archive(next(tmp_path.glob("*.whl")), tmp_path / "site", "zip")
    subprocess.run([*COMMAND, "examples", "-o", "../new"], cwd=tmp_path / "site", check=True)
    for name in ("configs", "examples"):
        assert sorted(os.listdir(tmp_path / "new" / name)) == sorted(os.listdir(ROOT / name))


@pytest.mark.parametrize(
    ("module", "extra", "arguments"),
    [
        ("pyarrow", "parquet", ["scan", "a.jsonl", "-o", "b.parquet"]),
        ("matplotlib", "plot", ["evaluate", "a.jsonl", "-o", "b.png"]),
        ("sklearn", "fit", ["fit", "a.jsonl", "-o", "gate"]),
        ("flask", "serve", ["serve"]),
    ],
)
def test_a_missing_extra_gives_its_install_command(
    piigate, tmp_path, monkeypatch, module, extra, arguments
):
    monkeypatch.chdir(tmp_path)
    write_jsonl(tmp_path / "a.jsonl", [{"text": "Hi"}])
    monkeypatch.setitem(sys.modules, module, None)
    monkeypatch.delitem(sys.modules, "presidio_ext.server", raising=False)
    status, _, errors = piigate(*arguments)
    assert (status, f'pip install ".[{extra}]"' in errors) == (2, True)


def test_a_progress_bar_creates_no_semaphore_that_a_signal_could_leak():
    code = (
        "import sys; from piigate_cli.progress import Progress; list(Progress(range(3))); "
        "print('multiprocessing.synchronize' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT, text=True) == "False\n"


@pytest.mark.parametrize("stop_signal", [signal.SIGHUP, signal.SIGINT, signal.SIGTERM])
def test_a_signal_leaves_no_partial_output(tmp_path, stop_signal):
    with subprocess.Popen(
        [*COMMAND, "scan", "-", "-o", tmp_path / "out.jsonl"],
        cwd=ROOT,
        stdin=subprocess.PIPE,
        stderr=subprocess.PIPE,
        # The tests themselves may run with signals ignored, as under nohup.
        preexec_fn=lambda: signal.signal(stop_signal, signal.SIG_DFL),
    ) as process:
        os.write(process.stdin.fileno(), b"Hi\n" * 100)
        while not list(tmp_path.glob(".*/out.jsonl")) and process.poll() is None:
            time.sleep(0.05)
        process.send_signal(stop_signal)
        assert process.wait() == 128 + stop_signal
        assert process.stderr.read().endswith(b"piigate: Stopped before the end.\n")
    assert not list(tmp_path.iterdir())


def test_a_signal_that_a_library_swallows_still_stops_the_run(piigate, monkeypatch):
    cleanup_calls = []

    def run():
        with suppress(KeyboardInterrupt):
            signal.raise_signal(signal.SIGTERM)
        try:
            time.sleep(30)
        finally:
            time.sleep(1.5)
            cleanup_calls.append(True)

    monkeypatch.setattr("piigate_cli._prepare_command", lambda argv: run)
    assert piigate("scan")[0] == 128 + signal.SIGTERM
    assert cleanup_calls and signal.alarm(0) == 0


@pytest.mark.skipif(not os.path.exists("/dev/full"), reason="needs /dev/full")
def test_a_full_disk_gives_a_message():
    with open("/dev/full", "wb") as full:
        process = subprocess.run(
            [*COMMAND, "sample", "README.md"], cwd=ROOT, stdout=full, stderr=subprocess.PIPE
        )
    assert process.returncode == 2
    assert process.stderr.decode().splitlines() == [
        "piigate: Cannot write the output: No space left on device. Free space, or change -o."
    ]


@pytest.mark.parametrize(
    ("error", "message"), [(MemoryError, "Out of memory"), (TimeoutError, "pattern timed out")]
)
def test_other_failures_give_a_message(piigate, monkeypatch, error, message):
    def fail(options):
        raise error

    monkeypatch.setattr("piigate_cli.commands.scan.run", fail)
    status, _, errors = piigate("scan", "a.txt")
    assert (status, message in errors) == (2, True)
