"""The progress bars of the commands."""

import threading
from pathlib import Path
from typing import Any

from tqdm import tqdm

from spacy_piigate.data.cells import FileEnd, Part


class Progress(tqdm):
    """A bar that appears after a second, and is erased at the end."""

    def __init__(self, *args: Any, **options: Any) -> None:
        super().__init__(*args, delay=1, mininterval=1, leave=False, **options)


# The default lock is a named semaphore, which leaks if a signal arrives while it is created.
Progress.set_lock(threading.RLock())


class FileProgress(Progress):
    """Counts bytes of input. With standard input there is no total, and so no time remaining."""

    def __init__(self, paths: list[Path]) -> None:
        self._sizes = {str(path): path.stat().st_size if path.is_file() else 0 for path in paths}
        self._file_count = self._finished_bytes = 0
        self._file = ""
        total = sum(self._sizes.values()) or None
        super().__init__(total=total, unit="B", unit_scale=True, smoothing=0, miniters=0)

    def add_part(self, part: Part) -> None:
        if part.file != self._file:
            self._file, self._file_count = part.file, self._file_count + 1
            name = "".join(filter(str.isprintable, Path(part.file).name[-40:]))
            self.set_description(f"{self._file_count}/{len(self._sizes)} {name}", refresh=False)
        if isinstance(part, FileEnd):
            self._finished_bytes += self._sizes[part.file]
        # A reader is ahead of its parts by its buffer size, and the Parquet reader may seek
        # backwards.
        position = self._finished_bytes + part.position if self.total else self.n + part.size
        self.update(max(position - self.n, 0))
