"""Mail, as one message or an mbox. Rewriting preserves the MIME structure."""

import base64
import copy
import mimetypes
import quopri
import re
from collections.abc import Callable, Iterator
from email import message_from_bytes, policy
from email.errors import InvalidBase64LengthDefect
from email.header import Header
from email.message import Message
from email.utils import collapse_rfc2231_value, formataddr, getaddresses
from functools import partial
from itertools import chain
from typing import IO, Any, NamedTuple

from ...errors import GateError
from ..cells import Cell, CellKind, Column, Columns, Part, to_valid_unicode
from ..source import Source
from . import FileChunks, Row

MAX_MESSAGE_BYTES = 200_000_000

_POLICY = policy.default.clone(refold_source="none")
_HEADER_LINE = re.compile(rb"From |[!-9;-~]+:")
_LINE_ENDING = re.compile(rb"\r\n|\r|\n")
# RFC 2045 lets a transport add spaces after the "=". `quopri` would not join such lines.
_SOFT_LINE_BREAK = re.compile(rb"=[ \t]*(?:\r\n|\r|\n)")
_ADDRESS_HEADER = re.compile(r"(resent-)?(from|to|cc|bcc|sender|reply-to)", re.IGNORECASE)
# Of these headers, only the parameter that holds a file's name is text.
_FILE_NAME_PARAMETERS = {"content-type": "name", "content-disposition": "filename"}
_STRUCTURAL_HEADERS = {"mime-version", "content-transfer-encoding", *_FILE_NAME_PARAMETERS}
_TEXT_TYPE = re.compile(r"text/(?!rtf).*|multipart/.*|message/.*|.*[/+](json|xml)|.*/pgp-signature")


class _Field(NamedTuple):
    """Cells of a message, and the function that replaces their texts."""

    cells: list[Cell]
    write: Callable[..., None]


def iter_rows(source: Source) -> Iterator[tuple[int, Row]]:
    """Yield each message's headers, and its text parts as `text`."""
    for number, raw in enumerate(_iter_messages(source), 1):
        message = message_from_bytes(raw, policy=_POLICY)
        headers: dict[str, list[str]] = {}
        for name, value in message.raw_items():
            if name.lower() not in _STRUCTURAL_HEADERS:
                headers.setdefault(name.lower(), []).append(_decode_header(value))
        bodies = (_read_row_text(part) for part in message.walk() if not part.is_multipart())
        fields = {name: "\n".join(values) for name, values in headers.items()}
        yield number, fields | {"text": "\n".join(filter(None, bodies))}


def iter_parts(source: Source, columns: Columns) -> Iterator[Part]:
    for number, raw in enumerate(_iter_messages(source), 1):
        message = message_from_bytes(raw, policy=_POLICY)
        fields = [field for part in message.walk() for field in _iter_fields(part)]
        attachments = [p for p in message.walk() if not p.is_multipart() and _read_body(p) is None]
        if attachments and not source.attachments:
            raise GateError(
                f"{source.path}, message {number} has an attachment that cannot be examined. Give "
                "--attachments drop to empty it, or --attachments keep to copy it unexamined."
            )
        source.attachment_count += len(attachments)
        dropped = attachments if source.attachments == "drop" else []
        fields = [f for f in fields if all(columns.build_cell(c.text, c.column) for c in f.cells)]
        cells = [cell for field in fields for cell in field.cells]
        build = partial(_build_message, raw, message, fields, dropped, source.format.name == "mbox")
        yield Part(cells, build, len(raw), number)


def write_chunks(files: FileChunks, stream: IO[bytes]) -> None:
    for _, messages in files:
        stream.writelines(messages)


def _iter_messages(source: Source) -> Iterator[bytes]:
    """Split an mbox as `mailbox` does, which cannot read a pipe or a compressed file."""
    with source.open() as file:
        blocks = iter(partial(file.readline, MAX_MESSAGE_BYTES + 1), b"")
        # `readline` does not split a file whose line ending is CR.
        lines = chain.from_iterable([b] if b[-1:] == b"\n" else b.splitlines(True) for b in blocks)
        first_line = next(filter(bytes.strip, lines), b"").removeprefix(b"\xef\xbb\xbf")
        if first_line and not _HEADER_LINE.match(first_line):
            raise GateError(f"{source.path} does not start with a mail header. Give --format text.")
        message = bytearray()
        for line in chain([first_line], lines):
            if message and source.format.name == "mbox" and line.startswith(b"From "):
                yield bytes(message)
                message.clear()
            message += line
            if len(message) > MAX_MESSAGE_BYTES:
                raise GateError(
                    f"{source.path} has a message of over {MAX_MESSAGE_BYTES:,} bytes. Remove it."
                )
        yield from [bytes(message)] if message else ()


def _build_message(
    raw: bytes,
    message: Message,
    fields: list[_Field],
    dropped: list[Any],
    is_mbox: bool,
    texts: list[str],
) -> bytes:
    remaining, is_changed = iter(texts), bool(dropped)
    for cells, write in fields:
        new_texts = [next(remaining) for _ in cells]
        if new_texts != [cell.text for cell in cells]:
            write(*new_texts)
            is_changed = True
    for attachment in dropped:
        attachment.set_payload("")
    if not is_changed:
        return raw
    linesep = match[0].decode() if (match := _LINE_ENDING.search(raw)) else "\n"
    output_policy = _POLICY.clone(linesep=linesep, mangle_from_=is_mbox)
    content = message.as_bytes(bool(message.get_unixfrom()), output_policy)
    # A blank line ends each message of an mbox.
    return content.rstrip(b"\r\n") + raw[len(raw.rstrip(b"\r\n")) :] if is_mbox else content


def _iter_fields(part: Any) -> Iterator[_Field]:
    if envelope := part.get_unixfrom():
        cell = Cell(envelope.removeprefix("From "), ("envelope",))
        yield _Field([cell], lambda text: part.set_unixfrom(f"From {text}"))
    for index, (name, value) in enumerate(part.raw_items()):
        column, write = (name.lower(),), partial(_write_header, part, index)
        if _ADDRESS_HEADER.fullmatch(name) and (cells := _split_addresses(value, column)):
            yield _Field(cells, partial(_write_addresses, write))
        elif name.lower() not in _STRUCTURAL_HEADERS:
            yield _Field([Cell(_decode_header(value), column)], partial(_write_text_header, write))
    for header, parameter in _FILE_NAME_PARAMETERS.items():
        if file_name := part.get_param(parameter, header=header):
            cell = Cell(collapse_rfc2231_value(file_name), ("filename",))
            yield _Field([cell], partial(part.set_param, parameter, header=header, replace=True))
    for attribute in ("preamble", "epilogue"):
        if text := getattr(part, attribute):
            yield _Field([Cell(text, ("text",))], partial(setattr, part, attribute))
    if not part.is_multipart() and (body := _read_body(part)):
        subtype = part.get_content_subtype()
        kind: CellKind = (
            "html" if subtype == "html" else "xml" if subtype.endswith("xml") else "text"
        )
        yield _Field([Cell(body, ("text",), kind)], partial(_write_body, part))


def _decode_header(value: str) -> str:
    return str(_POLICY.header_fetch_parse("subject", value))


def _split_addresses(value: str, column: Column) -> list[Cell]:
    """Return a cell for each display name and address, or none if `value` is malformed."""
    pairs = getaddresses([re.sub(r"\r?\n", "", value)])
    if not all("@" in address for _, address in pairs):
        return []
    return [
        cell
        for name, address in pairs
        for cell in (
            Cell(_decode_header(name), (*column, "name")),
            Cell(_decode_header(address), column),
        )
    ]


def _write_addresses(write: Callable[[str], None], *texts: str) -> None:
    """Write pairs of name and address. A placeholder, <EMAIL_ADDRESS>, has its own brackets."""
    pairs = zip(texts[::2], texts[1::2], strict=True)
    names = ((formataddr((to_valid_unicode(name), "")).removesuffix("<>"), a) for name, a in pairs)
    write(",\n ".join(f"{name}<{address.strip('<>')}>" for name, address in names))


def _write_text_header(write: Callable[[str], None], text: str) -> None:
    write(Header(to_valid_unicode(" ".join(text.splitlines()))).encode())


def _write_header(part: Message, index: int, value: str) -> None:
    """Replace the header at `index`, since several headers may have the same name."""
    headers = list(part.raw_items())
    headers[index] = headers[index][0], value.encode().decode("ascii", "surrogateescape")
    for name in {name for name, _ in headers}:
        del part[name]
    for header in headers:
        part.set_raw(*header)


def _read_row_text(part: Any) -> str | None:
    """Return the raw payload of an undecodable text part, so that its row does not look empty."""
    body = _read_body(part)
    return part.get_payload() if body is None and part.get_content_maintype() == "text" else body


def _read_body(part: Any) -> str | None:
    """Return the text of a leaf `part`, or None if it is not text."""
    content_type = part.get_content_type()
    if content_type == "application/octet-stream":
        content_type = mimetypes.guess_type(part.get_filename(""))[0] or content_type
    if (content := _decode_payload(part)) is None:
        return None
    try:
        text: str = content.decode(_get_charset(part), "surrogateescape")
    except LookupError, UnicodeError:
        return None
    return (
        text
        if not text.strip() or (_TEXT_TYPE.fullmatch(content_type) and "\0" not in text)
        else None
    )


def _decode_payload(part: Any) -> bytes | None:
    """Undo the transfer encoding of `part`. Return None for truncated base64."""
    if _get_transfer_encoding(part) == "quoted-printable":
        undecoded = copy.copy(part)
        del undecoded["content-transfer-encoding"]
        return quopri.decodestring(_SOFT_LINE_BREAK.sub(b"=\n", undecoded.get_payload(decode=True)))
    content: bytes = part.get_payload(decode=True)
    # With this defect, `content` is still encoded, and its text would not be examined.
    return None if any(isinstance(d, InvalidBase64LengthDefect) for d in part.defects) else content


def _get_transfer_encoding(part: Any) -> str:
    return str(getattr(part["content-transfer-encoding"], "cte", ""))


def _get_charset(part: Any) -> str:
    """Return the charset of `part`. Mail that declares ASCII is often UTF-8."""
    return str(part.get_content_charset("utf-8").replace("us-ascii", "utf-8"))


def _write_body(part: Any, text: str) -> None:
    content = text.encode(_get_charset(part), "surrogateescape")
    match _get_transfer_encoding(part):
        case "base64":
            content = base64.encodebytes(content)
        case "quoted-printable":
            content = quopri.encodestring(content)
        case "x-uuencode" | "uuencode" | "uue" | "x-uue":
            part.replace_header("content-transfer-encoding", "8bit")
    part.set_payload(content)
