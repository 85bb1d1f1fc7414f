"""Rewrites a directory file by file, with a manifest from which a stopped run can resume."""

import hashlib
import json
import logging
import shutil
from collections import deque
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from ..atomic import check_new_directory
from ..errors import GateError
from .cells import Columns, FileEnd, Part
from .rewrite import MaskedParts, Transform, iter_file_chunks, iter_source_parts, write_files
from .source import Source
from .writer import open_output

logger = logging.getLogger("spacy_piigate")

STATE_DIRECTORY = ".piigate"
MANIFEST_FORMAT = 1


class Mirror:
    """Rewrites `paths`, which lie in `input_directory`, to the same names in `output_directory`.

    The manifest has a line with a hash of each setting, and one for each finished input.
    """

    def __init__(
        self, input_directory: Path, paths: list[Path], output_directory: Path, resume: bool
    ) -> None:
        self._input, self._output = input_directory, output_directory
        self._manifest = output_directory / STATE_DIRECTORY / "manifest.jsonl"
        self._staging = self._manifest.with_name("staging")
        if output_directory.resolve().is_relative_to(input_directory.resolve()):
            resolved_output = output_directory.resolve()
            paths = [path for path in paths if not path.resolve().is_relative_to(resolved_output)]
            if resolved_output == input_directory.resolve():
                raise GateError(f"{output_directory} is the input. Name a new directory.")
        self._header, self._stamps = self._read_manifest()
        if self._stamps and not resume:
            raise GateError(
                f"{output_directory} holds an earlier run. Give --resume, or name a new directory."
            )
        if not self._stamps and not (resume and self._header):
            self._header = None
            if [*output_directory.glob("*")] != [self._manifest.parent]:
                check_new_directory(output_directory)
        self.finished = {path for path in paths if self._is_finished(path)}
        self.pending = [path for path in paths if path not in self.finished]
        self.errors: list[str] = []

    def _read_manifest(self) -> tuple[dict[str, Any] | None, dict[str, str]]:
        if not self._manifest.exists():
            return None, {}
        try:
            # A last line with no newline was truncated when the process was killed.
            header, *entries = map(json.loads, self._manifest.read_text().split("\n")[:-1])
            if header["format"] == MANIFEST_FORMAT:
                return header, {entry["file"]: entry["stamp"] for entry in entries}
        except ValueError, LookupError, TypeError:
            pass
        raise GateError(
            f"{self._manifest} is damaged, or from a newer version. Name a new directory."
        )

    def _is_finished(self, path: Path) -> bool:
        name = self._get_name(path)
        return (
            name in self._stamps
            and (self._output / name).is_file()
            and self._stamps[name] == _get_stamp(path)
        )

    def _get_name(self, path: Path) -> str:
        return path.relative_to(self._input).as_posix()

    def start(self, settings: dict[str, Any]) -> None:
        """Check `settings` against the earlier run, and delete what it left unfinished."""
        hashes = {
            name: hashlib.sha256(repr(value).encode()).hexdigest()
            for name, value in settings.items()
        }
        previous_hashes = self._header["settings"] if self._header else hashes
        if changed := sorted(
            name
            for name in hashes | previous_hashes
            if hashes.get(name) != previous_hashes.get(name)
        ):
            raise GateError(
                f"Cannot resume, as the earlier run differed in: {', '.join(changed)}. Give the "
                "same settings, or name a new directory."
            )
        shutil.rmtree(self._staging, ignore_errors=True)
        self._staging.mkdir(parents=True)
        names = sorted(map(self._get_name, self.finished))
        entries = [{"file": name, "stamp": self._stamps[name]} for name in names]
        lines = map(json.dumps, [{"format": MANIFEST_FORMAT, "settings": hashes}, *entries])
        for name in self._stamps.keys() & map(self._get_name, self.pending):
            (self._output / name).unlink(missing_ok=True)
        (self._staging / "manifest").write_text("".join(f"{line}\n" for line in lines))
        (self._staging / "manifest").replace(self._manifest)

    @property
    def is_resumed(self) -> bool:
        return self._header is not None

    def run(
        self,
        open_source: Callable[[Path], Source],
        columns: Columns,
        transform: Transform,
        on_file_end: Callable[[bool], object],
    ) -> None:
        """Rewrite the pending files. A file that cannot be read or written is added to `errors`."""
        opened: deque[tuple[Source | None, str]] = deque()
        masked = transform(self._iter_parts(open_source, columns, opened))
        staged: list[tuple[Path, str, str]] = []
        try:
            for index, path in enumerate(self.pending):
                first, staging_path = next(masked), self._staging / f"{index}{path.suffix}"
                source, stamp = opened.popleft()
                is_written = self._write(source, _iter_file_parts(first, masked), staging_path)
                on_file_end(is_written)
                staged += [(staging_path, self._get_name(path), stamp)] * is_written
                # A misspelt column would be left unexamined, so publish only after all are found.
                while staged and (self.finished or not columns.missing):
                    self._publish_file(*staged.pop(0))
            if staged:
                columns.check_missing()
            for entry in staged:
                self._publish_file(*entry)
        finally:
            shutil.rmtree(self._staging, ignore_errors=True)

    def _iter_parts(
        self,
        open_source: Callable[[Path], Source],
        columns: Columns,
        opened: deque[tuple[Source | None, str]],
    ) -> Iterator[Part]:
        for path in self.pending:
            source = None
            try:
                # Read the stamp first, so that a change during the run is detected.
                stamp, source = _get_stamp(path), open_source(path)
                opened.append((source, stamp))
                yield from iter_source_parts(source, columns)
            except GateError as error:
                opened.extend([] if source else [(None, "")])
                yield FileEnd(str(path), error)

    def _write(self, source: Source | None, parts: MaskedParts, path: Path) -> bool:
        """Return whether the file was written. An error of the analyzer stops the whole run."""
        failure: BaseException | None = None

        def iter_parts() -> MaskedParts:
            nonlocal failure
            try:
                yield from parts
            except GateError as error:
                failure = error
                raise

        try:
            chunks = iter_file_chunks(file_parts := iter_parts())
            with open_output(path) as stream:
                write_files([(source, chunks)], stream) if source else next(chunks)
        except GateError as error:
            if failure:
                raise
            self.errors.append(str(error))
            logger.error("%s", error)
            deque(file_parts, maxlen=0)
            return False
        return True

    def _publish_file(self, staging_path: Path, name: str, stamp: str) -> None:
        (self._output / name).parent.mkdir(parents=True, exist_ok=True)
        staging_path.replace(self._output / name)
        with self._manifest.open("a") as manifest:
            manifest.write(json.dumps({"file": name, "stamp": stamp}) + "\n")


def _iter_file_parts(item: tuple[Part, list[str]], masked: MaskedParts) -> MaskedParts:
    """Yield `item`, and the rest of its file."""
    yield item
    while not isinstance(item[0], FileEnd):
        yield (item := next(masked))


def _get_stamp(path: Path) -> str:
    """Return the size and times of `path`.

    A content hash would let a reader confirm a guessed name.
    """
    try:
        stat_result = path.stat()
    except OSError:
        return ""
    return f"{stat_result.st_size} {stat_result.st_mtime_ns} {stat_result.st_ctime_ns}"
