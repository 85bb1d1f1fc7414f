"""Runs the manual's examples. The Qwen gate's lines run on a tiny head and the CPU."""

import doctest
import io
import re
import shlex
import shutil
import subprocess
import sys
from collections import defaultdict
from contextlib import redirect_stdout

import pytest
import spacy

from spacy_piigate import Gate

from .helpers.pipelines import load_shared_pipeline
from .helpers.support import ROOT

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
EXAMPLE = re.compile(r"```(python|bash)\n(.*?)```(?:\n\n```text\n(.*?)```)?", re.DOTALL)
# `.ci/run` installs these in a separate environment, and runs their examples there.
OPTIONAL_IMPORT = re.compile(r"from (datasets|langchain_experimental)")
PROGRESS_BAR = re.compile(r"\r.*\r")


def collect_examples():
    """Group the examples by page and optional package. Those of a group share their files."""
    groups = defaultdict(list)
    for page in PAGES:
        for example in EXAMPLE.findall(page.read_text()):
            groups[page.name, *OPTIONAL_IMPORT.findall(example[1])].append(example)
    return [pytest.param(key[1:], group, id="-".join(key)) for key, group in groups.items()]


def run_commands(code, piigate):
    output = ""
    for line in code.splitlines():
        program, *arguments = shlex.split(line.removeprefix("./setup.sh "), comments=True)
        if program == "piigate":
            status, stdout, stderr = piigate(*arguments)
            assert status == 0, stderr
            output += stdout + PROGRESS_BAR.sub("", stderr)
        else:
            assert program == "python"
            subprocess.run([sys.executable, *arguments], check=True)
    return output


def run_python(code):
    with redirect_stdout(io.StringIO()) as output:
        exec(code.replace('"qwen"', '"tiny"').replace('"cuda"', '"cpu"'), {})
    return output.getvalue()


@pytest.fixture
def shared_large_model(monkeypatch):
    """Make every analyzer reuse one en_core_web_lg. None of the examples modifies it."""
    load = spacy.load

    def load_or_reuse(name, **options):
        is_shared = name == "en_core_web_lg" and not options
        return load_shared_pipeline(name) if is_shared else load(name, **options)

    monkeypatch.setattr(spacy, "load", load_or_reuse)


@pytest.mark.usefixtures("shared_large_model")
@pytest.mark.parametrize(("packages", "examples"), collect_examples())
def test_the_examples_run(packages, examples, piigate, head_file, tmp_path, monkeypatch):
    for package in packages:
        pytest.importorskip(package)
    for directory in ("configs", "examples"):
        shutil.copytree(ROOT / directory, tmp_path / directory)
    # `spacy assemble` serializes the vectors twice per component: a minute with en_core_web_lg.
    config = tmp_path / "configs/spacy_lite.cfg"
    config.write_text(config.read_text().replace("web_lg", "web_sm"))
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PYSPARK_PYTHON", sys.executable)
    monkeypatch.setenv("SPARK_LOCAL_IP", "127.0.0.1")
    for language, code, expected in examples:
        if '"qwen"' in code:
            Gate.load(head_file(), device="cpu", threshold=0.5).save(tmp_path / "tiny")
        output = run_python(code) if language == "python" else run_commands(code, piigate)
        # A page may omit the report of a command, but not what Python code prints.
        if expected or language == "python":
            assert doctest.OutputChecker().check_output(expected, output, doctest.ELLIPSIS), output


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_link_targets_exist(page):
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists()
        if anchor:
            headings = re.findall(r"(?m)^#+ (.*)", path.read_text().lower())
            # GitHub drops punctuation from a heading, and replaces each space with a hyphen.
            assert anchor in [re.sub(r"[^\w -]", "", text).replace(" ", "-") for text in headings]


def test_the_gpu_benchmark_runs_without_spacy_or_presidio():
    script = """
import sys
sys.modules.update(spacy=None, presidio_analyzer=None, onnxruntime=None)
from benchmarks.llm import TINY, benchmark_qwen
print(next(benchmark_qwen(4, TINY, "cpu", ["float32"]))["max_difference"])
"""
    assert (
        float(subprocess.check_output([sys.executable, "-c", script], cwd=ROOT).split()[-1]) < 1e-4
    )
