"""Resolves input names to files, and classifies suffixes that have no format module."""

from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ..errors import GateError
from ..scorers import hub

STDIN = Path("-")
DEFAULT_TEXT_COLUMNS: Sequence[str] = ("text",)
MARKUP_BY_SUFFIX = {".html": "html", ".htm": "html", ".xhtml": "xml", ".xml": "xml", ".svg": "xml"}
_UNSUPPORTED_GROUPS = {
    ".emlx .msg .pst .ost": "mail in a program's own format. Export it as .eml or .mbox",
    ".xlsx .xlsm .xlsb .xls .ods .numbers": "a workbook. Save each sheet as CSV UTF-8",
    ".docx .docm .doc .odt .rtf .pages .pptx .ppt .odp": "an office document. Save it as text",
    ".pdf": "a PDF. Extract its text, as pdftotext does",
    ".zip .tar .tgz .bz2 .xz .zst .7z .rar .lz4": "an archive. Unpack it",
    ".feather .arrow .avro .orc .db .sqlite .pkl": "a binary table. Export it as Parquet or CSV",
    ".png .jpg .jpeg .gif .tif .tiff .heic .webp": "an image. Move it out of the input",
}
# For each suffix, the kind of file and the remedy.
UNSUPPORTED_SUFFIXES = {
    suffix: description
    for suffixes, description in _UNSUPPORTED_GROUPS.items()
    for suffix in suffixes.split()
}


class InputFile(NamedTuple):
    path: Path
    # Without `--text-column`, the text is in the first of these columns that a row has.
    default_columns: Sequence[str] = DEFAULT_TEXT_COLUMNS


class _Dataset(NamedTuple):
    repo: str
    default_split: str = ""
    default_columns: Sequence[str] = DEFAULT_TEXT_COLUMNS


_DATASETS = {
    "nemotron-pii": _Dataset("nvidia/Nemotron-PII", "train"),
    "privasis": _Dataset("beyond369/Privasis-USA-Curated-37k", "", ("text", "record")),
    "privasis-usa": _Dataset("nvidia/Privasis-USA", "corpus", ("text", "record")),
}


def get_suffix(path: Path) -> str:
    return Path(path.name.lower().removesuffix(".gz")).suffix


def list_files(directory: Path, hidden: bool = False) -> list[Path]:
    """Return the visible files in `directory` recursively or, with `hidden`, the hidden ones."""
    files = ((path, path.relative_to(directory).parts) for path in _walk(directory, ()))
    return [path for path, names in files if hidden == any(name[0] == "." for name in names)]


def _walk(directory: Path, ancestors: tuple[Path, ...]) -> Iterator[Path]:
    """Follow symbolic links, except to one of `ancestors`. A broken link counts as a file."""
    if (resolved := directory.resolve()) not in ancestors:
        for path in sorted(directory.iterdir()):
            if path.is_dir():
                yield from _walk(path, (*ancestors, resolved))
            elif path.is_file() or not path.exists():
                yield path


def resolve_inputs(names: Iterable[str | Path], split: str | None = None) -> list[InputFile]:
    """Return the files for `names`: files, directories, `-` for standard input, or Hub datasets."""
    files: list[InputFile] = []
    for name in map(str, names):
        path, default_columns = Path(name), DEFAULT_TEXT_COLUMNS
        if path.is_dir():
            paths = list_files(path)
        elif path.exists() or path == STDIN:
            paths = [path]
        else:
            dataset = _get_dataset(name)
            paths = _download_split(dataset.repo, split or dataset.default_split)
            default_columns = dataset.default_columns
        if not paths:
            raise GateError(
                f"{name} holds no files to read. Check its name, and --split for a dataset."
            )
        files += (InputFile(path, default_columns) for path in paths)
    return files


def _get_dataset(name: str) -> _Dataset:
    for alias, dataset in _DATASETS.items():
        if name.lower() in (alias, dataset.repo.lower()):
            return dataset
    if not hub.is_repo_id(name):
        raise GateError(
            f"There is no file or directory {name!r}. Check the path; a Hub dataset is owner/name."
        )
    return _Dataset(name)


def _download_split(repo: str, split: str) -> list[Path]:
    suffixes = ("parquet", "jsonl", "jsonl.gz", "csv", "tsv")
    directory = hub.download(repo, [f"*{split}*.{suffix}" for suffix in suffixes], kind="dataset")
    # A repo may have the same rows in several formats, and the cache may have other splits.
    groups = (sorted(directory.rglob(f"*.{suffix}")) for suffix in suffixes)
    matching = ([p for p in group if split in str(p.relative_to(directory))] for group in groups)
    return next(filter(None, matching), [])
