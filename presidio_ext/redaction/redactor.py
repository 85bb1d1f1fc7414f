"""Redacts the parts of files. Workers scan each distinct cell of a batch once."""

import os
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator
from typing import Any, NamedTuple

from spacy_piigate import Stats
from spacy_piigate.batching import iter_batches
from spacy_piigate.data.cells import Cell, Part
from spacy_piigate.data.spool import PartSpool

from ..engine import GatedAnalyzerEngine
from .analysis import BATCH_CHARS, BATCH_TEXTS
from .audit_log import AuditLog
from .masker import Masker, RecordMasker, Scan
from .workers import Map

_MAX_PENDING_PARTS, _MAX_PENDING_CHARS = 10_000, 1_000_000


class TaskResult(NamedTuple):
    scans: list[Scan]
    counters: dict[str, Any] | None


class Redactor:
    def __init__(self, analyzer: GatedAnalyzerEngine, masker: Masker, log: AuditLog) -> None:
        self._analyzer, self._masker, self._log = analyzer, masker, log
        self._process_id, self.stats = os.getpid(), analyzer.stats

    def run_task(self, cells: list[Cell]) -> TaskResult:
        """In a worker, this also returns the analyzer's counters for the task."""
        if is_worker := os.getpid() != self._process_id:
            self._analyzer.stats = Stats(self.stats.audit_rate)
        scans = self._masker.scan(cells)
        return TaskResult(scans, self._analyzer.stats.as_dict() if is_worker else None)

    def transform(
        self, run: Map, parts: Iterable[Part], on_scanned: Callable[[Part], object] = bool
    ) -> Iterator[tuple[Part, list[str]]]:
        """Yield each part with its new texts, when its record ends. `run` maps `run_task`."""
        records: dict[int | None, RecordMasker] = defaultdict(lambda: RecordMasker(self._masker))
        with PartSpool[list[Scan]]() as spool:
            for part, scans in self._iter_scanned(run, parts):
                for row, scan in zip(part.iter_records(), scans, strict=False):
                    if scan.replacements or scan.blobs:
                        records[row].add(scan)
                on_scanned(part)
                spool.append(part, scans)
                if not part.continues_record:
                    yield from ((done, self._mask(done, s, records)) for done, s in spool.drain())
                    records.clear()

    def _mask(
        self, part: Part, scans: list[Scan], records: dict[int | None, RecordMasker]
    ) -> list[str]:
        texts = [cell.text for cell in part.cells]
        for index, row in (
            zip(range(len(texts)), part.iter_records(), strict=False) if records else ()
        ):
            if row in records:
                masked = records[row].mask(part.cells[index], scans[index])
                texts[index] = masked.text
                self._log.add(part, index, masked)
        return texts

    def _iter_scanned(self, run: Map, parts: Iterable[Part]) -> Iterator[tuple[Part, list[Scan]]]:
        submitted: deque[tuple[list[Cell], deque[Part]]] = deque()

        def iter_tasks() -> Iterator[list[Cell]]:
            for batch in iter_batches(
                parts, _MAX_PENDING_PARTS, lambda p: p.size, _MAX_PENDING_CHARS
            ):
                pending = deque(batch)
                unique = dict.fromkeys(cell for part in pending for cell in part.cells)
                tasks = list(iter_batches(unique, BATCH_TEXTS, lambda c: len(c.text), BATCH_CHARS))
                for cells in tasks or [[]]:
                    submitted.append((cells, pending))
                    yield cells

        scans: dict[Cell, Scan] = {}
        for result in run(iter_tasks()):
            cells, pending = submitted.popleft()
            scans.update(zip(cells, result.scans, strict=True))
            if result.counters:
                self.stats.add(result.counters)
            while pending and all(map(scans.__contains__, pending[0].cells)):
                yield pending[0], [scans[cell] for cell in pending.popleft().cells]
            if not pending:
                scans.clear()
