"""Mirroring a directory: bad files, resuming, progress and the findings file."""

import json
import os
import signal
import time
from multiprocessing import get_context

import pytest

from piigate_cli.progress import FileProgress
from spacy_piigate.data.cells import FileEnd, Part

from ..helpers.support import read_jsonl

LINE = '{"note": "Ask Robert Chen about it."}\n'
MASKED_LINE = LINE.replace("Robert Chen", "<PERSON>")


@pytest.fixture
def mirror(piigate, small_analyzer, tmp_path):
    (tmp_path / "in").mkdir()
    for name in "abc":
        (tmp_path / f"in/{name}.jsonl").write_text(LINE)

    def run(*options):
        status, out, err = piigate(
            "redact", tmp_path / "in", "-o", tmp_path / "out", "--json", *options
        )
        return status, json.loads(out) if out else err

    return run


def read_outputs(tmp_path):
    return {path.name: path.read_text() for path in (tmp_path / "out").glob("[!.]*")}


@pytest.mark.parametrize("jobs", [1, 0])
def test_an_invalid_file_is_skipped_and_processed_on_resume(mirror, tmp_path, jobs):
    (tmp_path / "in/b.jsonl").write_text(LINE * 3 + LINE[:20])
    (tmp_path / "in/a.png").write_bytes(b"")
    options = ("--findings", tmp_path / "findings.jsonl", "--jobs", jobs)
    status, report = mirror(*options)
    assert (status, report["files_written"], report["replaced"]) == (1, 2, {"PERSON": 2})
    assert "a.png is an image" in report["errors"][0] and "b.jsonl, line 4" in report["errors"][1]
    assert read_outputs(tmp_path) == {"a.jsonl": MASKED_LINE, "c.jsonl": MASKED_LINE}
    assert "Give --resume" in mirror(*options)[1]
    (tmp_path / "in/a.png").unlink()
    (tmp_path / "in/b.jsonl").write_text(LINE)
    (tmp_path / "in/c.jsonl").write_text(LINE * 2)
    status, report = mirror(*options, "--resume")
    assert (status, report["files_written"], report["files_already_done"]) == (0, 2, 1)
    assert read_outputs(tmp_path) == {
        "a.jsonl": MASKED_LINE,
        "b.jsonl": MASKED_LINE,
        "c.jsonl": MASKED_LINE * 2,
    }
    findings = read_jsonl((tmp_path / "findings.jsonl").read_text())
    assert [(f["file"][-7], f["row"]) for f in findings] == [("a", 1), ("b", 1), ("c", 1), ("c", 2)]
    (tmp_path / "out/a.jsonl").unlink()
    assert mirror(*options, "--resume")[1]["files_written"] == 1
    assert "files_written" not in mirror(*options, "--resume")[1]


def test_resuming_refuses_other_settings_and_a_random_hash_key(mirror, tmp_path, monkeypatch):
    monkeypatch.setenv("PIIGATE_HASH_KEY", "a key of sixteen bytes")
    assert mirror("--operator", "hash", "--resume")[0] == 0
    hashed = read_outputs(tmp_path)
    assert "differed in: --allow" in mirror("--operator", "hash", "--allow", "x", "--resume")[1]
    assert "PIIGATE_HASH_KEY" in mirror("--operator", "hash", "--hash-key", "k" * 16, "--resume")[1]
    (tmp_path / "out/a.jsonl").unlink()
    assert mirror("--operator", "hash", "--resume")[0] == 0
    assert read_outputs(tmp_path) == hashed
    monkeypatch.delenv("PIIGATE_HASH_KEY")
    assert "Set PIIGATE_HASH_KEY" in mirror("--operator", "hash", "--resume")[1]
    assert "sixteen" not in (tmp_path / "out/.piigate/manifest.jsonl").read_text()


def test_no_file_is_published_if_a_column_is_missing(mirror, tmp_path):
    assert "no column 'bdy'" in mirror("--text-column", "note", "--text-column", "bdy")[1]
    assert not read_outputs(tmp_path)
    assert mirror("--text-column", "note")[0] == 0


@pytest.mark.parametrize("signal_number", [signal.SIGTERM, signal.SIGKILL])
def test_a_stopped_run_keeps_its_finished_files(mirror, tmp_path, monkeypatch, signal_number):
    def run_until_signalled():
        def build_and_signal(raw, leaves, texts):
            if raw.startswith('{"stop"'):
                os.kill(os.getpid(), signal_number)
                time.sleep(60)
            return replace_leaves(raw, leaves, texts)

        from spacy_piigate.data.formats import json as json_format

        replace_leaves = json_format._replace_leaves
        monkeypatch.setattr(json_format, "_replace_leaves", build_and_signal)
        mirror()

    (tmp_path / "in/c.jsonl").write_text('{"stop": 1}\n' + LINE)
    process = get_context("fork").Process(target=run_until_signalled)
    process.start()
    process.join(60)
    assert read_outputs(tmp_path) == {"a.jsonl": MASKED_LINE, "b.jsonl": MASKED_LINE}
    assert (tmp_path / "out/.piigate/staging").exists() == (signal_number == signal.SIGKILL)
    assert mirror("--resume")[1]["files_written"] == 1
    assert [path.name for path in (tmp_path / "out/.piigate").iterdir()] == ["manifest.jsonl"]


def test_progress_shows_the_total_the_file_and_the_time_remaining(tmp_path):
    paths = [tmp_path / "a.txt", tmp_path / "b.txt"]
    for path in paths:
        path.write_bytes(b"x" * 1000)
    with FileProgress(paths) as progress:
        progress.add_part(FileEnd(str(paths[0])))
        progress.add_part(Part([], "".join, 500, file=str(paths[1]), position=500))
        assert all(part in str(progress) for part in ("2/2 b.txt", "75%", "1.50k/2.00k", "<00:00"))


def test_findings_locate_each_replacement_without_its_text(redact, tmp_path, monkeypatch):
    monkeypatch.setattr("spacy_piigate.data.formats.text.BLOCK_CHARS", 30)

    def get_findings(name, text):
        redact(name, text, "--findings", tmp_path / "findings.jsonl")
        content = (tmp_path / "findings.jsonl").read_text()
        assert "Robert" not in content and "example" not in content
        return read_jsonl(content)

    text = "Thanks for that.\n" * 9 + '{"a": 1}\nAsk Robert Chen at rc%40example.org.\n'
    assert [text[f["start"] : f["end"]] for f in get_findings("a.txt", text)] == [
        "Robert Chen",
        "rc%40example.org",
    ]
    key, value = get_findings("a.jsonl", '{}\n{"Robert Chen": {"mail": "to rc@example.org"}}\n')
    assert (key["field"], key["in_key"], key["type"]) == ("<PERSON>", True, "PERSON")
    assert value == {
        "file": str(tmp_path / "a.jsonl"),
        "row": 2,
        "field": "<PERSON>.mail",
        "in_key": False,
        "start": 3,
        "end": 17,
        "type": "EMAIL_ADDRESS",
        "score": 1.0,
        "recognizer": "EmailRecognizer",
    }
    [finding] = get_findings("a.csv", "id,note\n1,ok\n2,Ask Robert Chen\n")
    assert (finding["row"], finding["field"], finding["start"]) == (3, "note", 4)
