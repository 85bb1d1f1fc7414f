"""Caches the teacher's predictions, so that it runs once per text."""

import json
from collections.abc import Sequence
from contextlib import nullcontext
from hashlib import blake2b
from pathlib import Path

from pydantic import BaseModel, ValidationError
from tqdm import tqdm

from ...batching import iter_batches
from ...errors import GateError
from ..teacher import BATCH_CHARS, BATCH_TEXTS, LabelledRange, Teacher


class _Batch(BaseModel):
    """One line of the cache file. It stores each text's hash, and never the text."""

    teacher: str
    findings: dict[str, list[LabelledRange]]


class PredictionCache:
    def __init__(self, teacher: Teacher, path: Path | None = None) -> None:
        self._teacher, self._path = teacher, path
        meta = teacher.nlp.meta if teacher.nlp else {}
        model = [teacher.language, meta.get("name"), meta.get("version")]
        self._identity = _hash_text(json.dumps([*model, sorted(teacher.labels)]))
        self._batches: list[_Batch] = []
        if path and path.exists():
            self._load(path)

    def _load(self, path: Path) -> None:
        *lines, partial_line = path.read_bytes().split(b"\n")
        try:
            self._batches = [_Batch.model_validate_json(line) for line in lines]
            is_valid = bool(lines) or b'{"teacher":'.startswith(partial_line[:11])
        except ValidationError:
            is_valid = False
        if not is_valid or any(batch.teacher != self._identity for batch in self._batches):
            raise GateError(
                f"{path} holds something other than this teacher's answers. Name a new file."
            )
        if partial_line:
            with path.open("r+b") as file:
                file.truncate(sum(len(line) + 1 for line in lines))

    def predict(self, texts: Sequence[str]) -> list[list[LabelledRange]]:
        """Return the findings of `texts`. Each batch is flushed, so an interrupt loses only one."""
        cached = {key: spans for batch in self._batches for key, spans in batch.findings.items()}
        uncached = [text for text in texts if _hash_text(text) not in cached]
        with (
            self._path.open("a", encoding="utf-8") if self._path else nullcontext() as file,
            tqdm(
                None, "teacher", sum(map(len, uncached)), unit=" chars", unit_scale=True
            ) as progress,
        ):
            for chunk in iter_batches(uncached, BATCH_TEXTS, len, BATCH_CHARS):
                findings = dict(
                    zip(map(_hash_text, chunk), self._teacher.iter_findings(chunk), strict=True)
                )
                self._batches.append(batch := _Batch(teacher=self._identity, findings=findings))
                cached |= batch.findings
                if file:
                    print(batch.model_dump_json(), file=file, flush=True)
                progress.update(sum(map(len, chunk)))
        return [cached[_hash_text(text)] for text in texts]


def _hash_text(text: str) -> str:
    return blake2b(text.encode(errors="surrogatepass"), digest_size=12).hexdigest()
