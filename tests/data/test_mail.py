"""Mail with unusual line endings and encodings."""

import pytest

from spacy_piigate import GateError
from spacy_piigate.data.cells import Columns
from spacy_piigate.data.reader import read_records
from spacy_piigate.data.rewrite import Rewriter
from spacy_piigate.data.source import Source


def mask_file(path):
    output = path.with_stem("masked")
    Rewriter([Source(path)], output, Columns()).run(
        lambda parts: ((p, [c.text.replace("Marta", "<P>") for c in p.cells]) for p in parts)
    )
    return output.read_bytes().decode()


@pytest.mark.parametrize("line_ending", ["\n", "\r\n", "\r"])
@pytest.mark.parametrize("padding", ["", " \t"])
def test_soft_line_breaks_are_joined_in_each_message(tmp_path, line_ending, padding):
    template = "From a Mon\nContent-Transfer-Encoding: quoted-printable\n\nAsk {} now\n\n"
    path = tmp_path / "a.mbox"
    path.write_text(template.format(f"Mar={padding}\nta") * 2, newline=line_ending)
    assert [record.text.strip() for record in read_records([path])] == ["Ask Marta now"] * 2
    assert mask_file(path) == template.format("<P>").replace("\n", line_ending) * 2


@pytest.mark.parametrize(
    ("header", "body"),
    [
        ("Content-Transfer-Encoding: base64", "QXNrIE1hcnRhI"),
        ("Content-Type: text/plain; charset=x-unknown", "Ask Marta"),
    ],
)
def test_an_undecodable_text_part_is_neither_copied_nor_read_as_empty(tmp_path, header, body):
    path = tmp_path / "a.eml"
    path.write_text(f"{header}\n\n{body}")
    assert [record.text for record in read_records([path])] == [body]
    with pytest.raises(GateError, match="cannot be examined"):
        mask_file(path)
