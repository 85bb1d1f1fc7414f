"""Buffers the parts of one record until it ends, in bounded memory."""

import pickle
from collections.abc import Iterator
from tempfile import TemporaryFile
from typing import IO, Any, Self

from .cells import Part, SharedKeys

MAX_MEMORY_CHARS = 8_000_000


class PartSpool[Value]:
    """A queue of parts, each with a value. It overflows to an anonymous temporary file."""

    def __init__(self) -> None:
        self._items: list[tuple[Part, Value]] = []
        self._char_count = self._batch_count = 0
        self._file: IO[bytes] | None = None
        # Parts in several batches refer to these, so they are not copied.
        self._shared: dict[int, SharedKeys] = {}

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self._file:
            self._file.close()

    def append(self, part: Part, value: Value) -> None:
        self._items.append((part, value))
        self._char_count += part.size
        if self._char_count > MAX_MEMORY_CHARS and part.continues_record:
            self._file = self._file or TemporaryFile()  # noqa: SIM115
            pickler = pickle.Pickler(self._file)
            pickler.persistent_id = self._get_shared_id  # type: ignore[method-assign]
            pickler.dump(self._items)
            self._items, self._char_count, self._batch_count = [], 0, self._batch_count + 1

    def drain(self) -> Iterator[tuple[Part, Value]]:
        if self._file:
            with self._file as file:
                file.seek(0)
                for _ in range(self._batch_count):
                    unpickler = pickle.Unpickler(file)
                    unpickler.persistent_load = self._shared.__getitem__  # type: ignore[method-assign]
                    yield from unpickler.load()
            self._file, self._batch_count, self._shared = None, 0, {}
        items, self._items, self._char_count = self._items, [], 0
        yield from items

    def _get_shared_id(self, value: Any) -> int | None:
        return id(self._shared.setdefault(id(value), value)) if type(value) is SharedKeys else None
