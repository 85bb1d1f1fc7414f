"""Builds corpus files from public repositories at pinned commits. It needs git and a network."""

import gzip
import json
import random
import subprocess
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any, NamedTuple

Row = dict[str, Any]
Reader = Callable[[Path], Iterator[Row]]


class Source(NamedTuple):
    repository: str
    commit: str
    files: list[str]
    # Also fetched, for the reader to open directly.
    other_files: tuple[str, ...] = ()


def _check_out(source: Source, directory: Path) -> None:
    patterns = [f"/{pattern}" for pattern in (*source.files, *source.other_files)]
    for arguments in (
        ["init", "-q"],
        ["remote", "add", "origin", f"https://github.com/{source.repository}"],
        ["sparse-checkout", "set", "--no-cone", *patterns],
        ["fetch", "-q", "--depth=1", "--filter=blob:none", "origin", source.commit],
        ["checkout", "-q", source.commit],
    ):
        subprocess.run(["git", "-C", directory, *arguments], check=True)


def build_corpora(sources: Mapping[Reader, Source], output_directory: Path) -> None:
    """Write a file for each source. The reader `read_NAME` gives `NAME.jsonl.gz`."""
    output_directory.mkdir(parents=True, exist_ok=True)
    for read, source in sources.items():
        with TemporaryDirectory() as directory:
            _check_out(source, Path(directory))
            paths = sorted(
                path for pattern in source.files for path in Path(directory).glob(pattern)
            )
            rows = [row for path in paths for row in read(path) if row["text"].strip()]
        write_corpus(rows, output_directory, read.__name__.removeprefix("read_"))


def write_corpus(rows: list[Row], output_directory: Path, name: str) -> None:
    # Shuffle, so that any prefix of the rows is a random sample.
    random.Random(0).shuffle(rows)
    with gzip.open(output_directory / f"{name}.jsonl.gz", "wt") as file:
        file.writelines(json.dumps({"pii": None, **row}) + "\n" for row in rows)
    print(f"{name}: {len(rows)} texts, {sum(len(row['text']) for row in rows)} characters")
