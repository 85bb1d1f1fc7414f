"""Masks cells in two steps: `Masker.scan` reads each alone, and `RecordMasker` a whole record."""

import re
from collections.abc import Iterable, Iterator, Sequence
from typing import NamedTuple

from spacy_piigate.data.cells import Cell, Edit, splice
from spacy_piigate.ranges import build_coverage_mask

from .alignment import AlignedText
from .blobs import Blob, iter_blobs
from .finder import Finder, Finding
from .operators import Operators
from .persons import Persons, Pseudonyms
from .replacements import Replacement, iter_key_suffixes, plan_replacements
from .view import View


class Scan(NamedTuple):
    """What was found in a cell. `blobs` pairs each with the scan of its content."""

    replacements: Sequence[Replacement] = ()
    blobs: Sequence[tuple[Blob, Scan]] = ()
    # The decoded text of its view, if that is not the cell's text.
    decoded_text: str | None = None

    def iter_replacements(self) -> Iterator[Replacement]:
        yield from self.replacements
        for _, scan in self.blobs:
            yield from scan.iter_replacements()


class MaskedText(NamedTuple):
    """`findings` have offsets in the original text. One within a blob has the blob's."""

    text: str
    findings: Sequence[Finding] = ()
    binary_blob_count: int = 0


class Masker:
    """A finding within an occurrence of an `allowed` text is not masked."""

    def __init__(self, finder: Finder, operators: Operators, allowed: Iterable[str] = ()) -> None:
        self._finder, self.operators = finder, operators
        terms = {View(AlignedText.identity(term)).decoded.text for term in allowed if term}
        alternatives = "|".join(map(re.escape, sorted(terms, key=len, reverse=True)))
        self._allowed = re.compile(rf"(?<!\w)(?:{alternatives})(?!\w)") if terms else None

    def scan(self, cells: Sequence[Cell]) -> list[Scan]:
        """Run the analyzer on `cells`. The result for a cell is the same in any record."""
        nonblank = [cell for cell in dict.fromkeys(cells) if cell.text.strip()]
        if not nonblank:
            return [Scan()] * len(cells)
        blobs = [[] if cell.kind == "number" else list(iter_blobs(cell.text)) for cell in nonblank]
        views = list(map(_build_view, nonblank, blobs, strict=True))
        blob_scans = iter(self.scan([Cell(blob.text or "") for row in blobs for blob in row]))
        scans = {
            cell: Scan(
                self.plan(view, findings) if findings else (),
                [(blob, next(blob_scans)) for blob in cell_blobs],
                None if view.decoded.text == cell.text else view.decoded.text,
            )
            for cell, view, cell_blobs, findings in zip(
                nonblank, views, blobs, self._finder.find(nonblank, views), strict=True
            )
        }
        return [scans.get(cell) or Scan() for cell in cells]

    def mask_records(self, cells: Sequence[Cell]) -> Iterator[MaskedText]:
        """Mask each of `cells` as a record of its own."""
        for cell, scan in zip(cells, self.scan(cells), strict=True):
            if scan.replacements or scan.blobs:
                (record := RecordMasker(self)).add(scan)
                yield record.mask(cell, scan)
            else:
                yield MaskedText(cell.text)

    def plan(self, view: View, findings: Iterable[Finding]) -> list[Replacement]:
        if self._allowed:
            text = view.decoded.text
            mask = build_coverage_mask(map(re.Match.span, self._allowed.finditer(text)), len(text))
            findings = (f for f in findings if not all(mask[f.start : f.end]))
        return plan_replacements(view, findings, self.operators)


class RecordMasker:
    """Call `add` with each scan of one record, and then `mask` with each of its cells in order."""

    def __init__(self, masker: Masker) -> None:
        self._masker, self._persons = masker, Persons()
        self._pseudonyms = Pseudonyms(self._persons)

    def add(self, scan: Scan) -> None:
        for replacement in scan.iter_replacements():
            if replacement.finding.entity_type == "PERSON":
                self._persons.add(replacement.entity_text)

    def mask(self, cell: Cell, scan: Scan) -> MaskedText:
        replacements, blobs = scan.replacements, [blob for blob, _ in scan.blobs]
        known = [replacement.finding for replacement in replacements]
        if recurring := self._persons.find_recurring(scan.decoded_text or cell.text, known):
            replacements = self._masker.plan(_build_view(cell, blobs), known + recurring)
        if not replacements and not blobs:
            return MaskedText(cell.text)
        offset, edits, findings, binary_count = len(cell.before), list[Edit](), [], 0
        pending = [(r.start - offset, r.end - offset, r) for r in replacements]
        item: Replacement | tuple[Blob, Scan]
        for start, end, item in sorted([*pending, *((*pair[0][:2], pair) for pair in scan.blobs)]):  # type: ignore[assignment]
            # The margins belong to other cells.
            if (start := max(start, 0)) >= (end := min(end, len(cell.text))):
                continue
            if isinstance(item, Replacement):
                edits.append((start, end, item.format(self._replace(item))))
                findings.append(item.finding.with_range(start, end))
                continue
            blob, blob_scan = item
            masked = self.mask(Cell(blob.text or ""), blob_scan)
            binary_count += masked.binary_blob_count + (blob.text is None)
            findings += (finding.with_range(start, end) for finding in masked.findings)
            edits += [(start, end, blob.encode(masked.text))] if masked.findings else ()
        if any(replacement.is_in_key for replacement in replacements):
            shifted = [(start + offset, end + offset, new) for start, end, new in edits]
            suffixes = iter_key_suffixes(_build_view(cell, blobs), shifted)
            edits = sorted([*edits, *((a - offset, b - offset, new) for a, b, new in suffixes)])
        return MaskedText(splice(cell.text, edits), findings, binary_count)

    def _replace(self, replacement: Replacement) -> str:
        entity_type, operators = replacement.finding.entity_type, self._masker.operators
        if operators.get_name(entity_type) == "pseudonym":
            return self._pseudonyms.assign(entity_type, replacement.entity_text)
        return operators.replace(replacement.text, entity_type)


def _build_view(cell: Cell, blobs: Sequence[Blob]) -> View:
    """Tabs take the place of `blobs`, as no replacement covers one."""
    text = (
        splice(cell.text, ((start, end, "\t" * (end - start)) for start, end, *_ in blobs))
        if blobs
        else cell.text
    )
    return View(AlignedText.identity(cell.before + text + cell.after), cell.kind)
