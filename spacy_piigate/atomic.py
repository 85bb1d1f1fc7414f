"""Atomic output: a file or directory appears complete, or not at all."""

import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory

from .errors import GateError


def check_new_directory(target: Path) -> None:
    if target.exists() and (not target.is_dir() or any(target.iterdir())):
        raise GateError(f"{target} is not an empty directory. Name a new one.")


def check_writable(target: Path) -> None:
    """Raise OSError if `target` cannot be written, ahead of long work. Create its parent."""
    target.resolve().parent.mkdir(parents=True, exist_ok=True)
    TemporaryDirectory(dir=target.resolve().parent).cleanup()


@contextmanager
def write_atomically(target: Path) -> Iterator[Path]:
    """Yield a temporary path for a file or directory, which replaces `target` on success."""
    if target.exists() and not (target.is_file() or target.is_dir()):
        # A device or a pipe must be written to, not replaced.
        yield target
        return
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    with TemporaryDirectory(prefix=f".{target.name}.", dir=target.parent) as temporary_directory:
        temporary_path = Path(temporary_directory, target.name)
        yield temporary_path
        if target.exists():
            shutil.copymode(target, temporary_path)
        if target.is_dir() and temporary_path.is_dir():
            target.rename(f"{temporary_path}.old")
        temporary_path.replace(target)
