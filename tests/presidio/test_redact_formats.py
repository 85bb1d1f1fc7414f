"""`piigate redact` on mail, notebooks and the names of Parquet columns and of files."""

import base64
import email
import email.policy
import gzip
import json
import mailbox
import random
from email.message import EmailMessage

import nbformat
import pyarrow
import pyarrow.parquet
import pytest

from ..helpers.support import read_jsonl

IMAGE = random.Random(0).randbytes(3000)


def build_message(encoding, charset="utf-8"):
    message = EmailMessage()
    message["From"] = "José Ruiz <jose@example.org>"
    message["To"] = '"Chen, Robert" <rc@example.org>, desk@example.org'
    message["Subject"] = "The form for José Ruiz is here"
    message["Received"], message["Received"] = "by relay", "from 192.168.10.42"
    message.set_content(
        "Bitte grüße sie.\nPlease ask José Ruiz about it.\n", cte=encoding, charset=charset
    )
    message.add_alternative("<p>Please ask Jos&eacute; Ruiz.</p>", subtype="html", cte=encoding)
    message.add_attachment("id,name\n1,Robert Chen\n", subtype="csv", filename="Robert Chen.csv")
    return message


def parse_message(text):
    return email.message_from_bytes(
        text if isinstance(text, bytes) else text.encode(), policy=email.policy.default
    )


@pytest.mark.parametrize("policy", [email.policy.default, email.policy.SMTP])
@pytest.mark.parametrize(
    ("encoding", "charset"),
    [("base64", "utf-8"), ("quoted-printable", "latin-1"), ("8bit", "utf-8")],
)
def test_a_message_keeps_its_structure(redact, encoding, charset, policy):
    original = build_message(encoding, charset)
    out, _ = redact("a.eml", original.as_bytes(policy=policy), "--allow", "Bitte grüße sie")
    masked = parse_message(out)
    for before, after in zip(original.walk(), masked.walk(), strict=True):
        assert (after.keys(), after.get_content_type()) == (
            before.keys(),
            before.get_content_type(),
        )
    assert [a.display_name for a in masked["To"].addresses] == ["<PERSON>", ""]
    assert masked["Subject"] == "The form for <PERSON> is here"
    assert masked.get_all("Received") == ["by relay", "from <IP_ADDRESS>"]
    plain, html, table = (part for part in masked.walk() if not part.is_multipart())
    assert plain.get_content().splitlines() == ["Bitte grüße sie.", "Please ask <PERSON> about it."]
    assert html.get_content().strip() == "<p>Please ask &lt;PERSON&gt;.</p>"
    assert "Chen" not in table.get_content() + table.get_filename() + out
    assert "example.org" not in out and "Ruiz" not in out
    assert out.count("\r\n") == (out.count("\n") if policy is email.policy.SMTP else 0)


def test_a_binary_attachment_requires_the_attachments_option(redact):
    message = build_message("8bit")
    message.add_attachment(IMAGE, "image", "png", filename="scan.png")
    out, error = redact("a.eml", message.as_bytes(), status=2)
    assert not out and "--attachments drop" in error
    for choice, counter, content in [
        ("keep", "attachments_kept", IMAGE),
        ("drop", "attachments_dropped", b""),
    ]:
        out, report = redact("a.eml", message.as_bytes(), "--attachments", choice)
        assert ([*parse_message(out).walk()][-1].get_content(), report[counter]) == (content, 1)


def test_an_mbox_keeps_its_messages(redact, piigate, tmp_path):
    source = mailbox.mbox(tmp_path / "source")
    forwarded = EmailMessage()
    forwarded.set_content("Thanks.\nFrom here on it works.\n")
    forwarded.add_attachment(build_message("base64"))
    for message in (
        build_message("base64"),
        forwarded,
        b"From ana@example.org Mon Jan  1\nSubject: Hi\n\nok\n",
    ):
        source.add(message)
    source.close()
    out, _ = redact("a.mbox.gz", gzip.compress((tmp_path / "source").read_bytes()))
    (tmp_path / "out.mbox").write_text(out)
    masked = mailbox.mbox(tmp_path / "out.mbox")
    assert [len([*message.walk()]) for message in masked] == [5, 8, 1]
    bodies = [part.get_payload(decode=True) or b"" for message in masked for part in message.walk()]
    assert "example.org" not in out and b"Ruiz" not in b"".join(bodies)
    masked.close()
    rows = read_jsonl(piigate("scan", tmp_path / "a.mbox.gz")[1])
    assert [(row["pii_skip"], row.get("subject")) for row in rows][::2] == [
        (False, "The form for José Ruiz is here"),
        (True, "Hi"),
    ]
    assert piigate("redact", tmp_path / "a.mbox.gz", "-o", tmp_path / "b.jsonl")[0] == 0
    assert (
        read_jsonl((tmp_path / "b.jsonl").read_text())[0]["subject"]
        == "The form for <PERSON> is here"
    )


def test_a_notebook_stays_valid(redact):
    v4, image = nbformat.v4, base64.b64encode(IMAGE).decode()
    outputs = [
        v4.new_output("stream", text="Ask Robert Chen.\n"),
        v4.new_output("display_data", {"image/png": image, "text/html": "<b>ok</b>"}),
        v4.new_output("execute_result", {"text/plain": "3"}, execution_count=1),
        v4.new_output("error", ename="KeyError", evalue="a", traceback=[]),
    ]
    cells = [
        v4.new_code_cell("x = 1", outputs=outputs, id="a1234567"),
        v4.new_markdown_cell("Hi", id="12345678"),
        v4.new_raw_cell("", id="c"),
    ]
    language = {
        "name": "python",
        "codemirror_mode": {"name": "ipython", "version": 3},
        "pygments_lexer": "ipython3",
    }
    text = nbformat.writes(v4.new_notebook(cells=cells, metadata={"language_info": language}))
    out, report = redact("a.ipynb", text)
    nbformat.validate(json.loads(out))
    assert "Robert" not in out and image in out
    assert (report["binary_base64_left"], report["not_examined"]) == (1, ["cells.id"])


@pytest.mark.parametrize("key", ["hudson_build", "jenkins.url", "Jenkins"])
def test_allow_exempts_a_key_in_any_naming_style(redact, key):
    for text in (json.dumps({key: 1}), f"INFO {json.dumps({key: 1})}"):
        assert redact("a.log", text, "--allow", key)[0] == text


def test_the_names_of_parquet_columns_are_examined(piigate, small_analyzer, tmp_path):
    row = {"id": 1, "Robert Chen": 2, "Maria Garcia": 3, "scores": [{"ana@example.org": 4}]}
    table = pyarrow.Table.from_pylist([row]).replace_schema_metadata({"pandas": '"Robert Chen"'})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    expected = {"id": 1, "<PERSON>": 2, "<PERSON> 2": 3, "scores": [{"<EMAIL_ADDRESS>": 4}]}
    for name in ("b.parquet", "b.jsonl"):
        assert piigate("redact", tmp_path / "a.parquet", "-o", tmp_path / name)[0] == 0
        assert b"Robert" not in (tmp_path / name).read_bytes()
    assert pyarrow.parquet.read_table(tmp_path / "b.parquet").to_pylist() == [expected]
    assert read_jsonl((tmp_path / "b.jsonl").read_text()) == [expected]


def test_a_conversion_examines_the_file_names_that_it_writes(
    piigate, small_analyzer, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "notes").mkdir()
    for name in ("Robert Chen.txt", "john_smith.md", "readme.md"):
        (tmp_path / "notes" / name).write_text("Thanks.\n")
    assert piigate("redact", "notes", "-o", "b.jsonl")[0] == 0
    files = [row["file"] for row in read_jsonl((tmp_path / "b.jsonl").read_text())]
    assert files == ["notes/<PERSON>.txt", "notes/<PERSON>.md", "notes/readme.md"]


def test_scan_writes_no_bare_nan(piigate, tmp_path):
    table = pyarrow.table({"text": ["Thanks."], "score": [float("nan")], "all": [[float("inf")]]})
    pyarrow.parquet.write_table(table, tmp_path / "a.parquet")
    [row] = read_jsonl(piigate("scan", tmp_path / "a.parquet")[1])
    assert (row["score"], row["all"]) == (None, [None])
