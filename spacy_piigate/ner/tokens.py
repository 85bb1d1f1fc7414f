"""Converts character ranges to runs of tokens, and runs to a separate doc and back."""

from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from spacy import attrs
from spacy.tokens import Doc, Span, SpanGroup

from ..ranges import Range, merge_ranges

_OFFSET_ATTRS: Any = [attrs.IDX, attrs.LENGTH, attrs.ENT_IOB, attrs.SENT_START]
_ENTITY_ATTRS: Any = [attrs.ENT_IOB, attrs.ENT_TYPE, attrs.ENT_KB_ID, attrs.ENT_ID]
_COPIED_ATTRS: Any = [*_ENTITY_ATTRS, "NORM", "TAG", "POS", "LEMMA", "MORPH"]
_INSIDE, _OUTSIDE, _BEGIN = 1, 2, 3


class TokenSpan(NamedTuple):
    """An entity with token offsets."""

    start: int
    end: int
    label: str


class Tokens:
    def __init__(self, doc: Doc) -> None:
        self.doc = doc
        table: Any = doc.to_array(_OFFSET_ATTRS).view(np.int64)
        self.starts, lengths, self._tags, self.sentence_starts = table.T
        self.ends = self.starts + lengths
        # Both _BEGIN and _INSIDE are odd.
        self._has_entities = bool((self._tags & 1).any())
        self._tables: dict[tuple[Any, ...], Any] = {}

    def get_attributes(self, columns: Sequence[Any]) -> Any:
        """Return a row for each token. It is cached, as a long doc is read in many parts."""
        if (key := tuple(columns)) not in self._tables:
            self._tables[key] = self.doc.to_array(list(columns))
        return self._tables[key]

    def has_preset(self, runs: Iterable[Range]) -> bool:
        """Return whether an earlier component, such as a ruler, set an entity in `runs`."""
        return self._has_entities and any((self._tags[a:b] & 1).any() for a, b in runs)

    def to_runs(self, ranges: Sequence[Range], margin: int = 0) -> list[Range]:
        """Return the tokens that overlap the character `ranges`, plus `margin` on each side."""
        runs = (self.to_tokens(start, end) for start, end in ranges)
        return self.merge_runs((first - margin, last + margin) for first, last in runs)

    def to_tokens(self, start: int, end: int) -> Range:
        return int(self.ends.searchsorted(start, "right")), int(self.starts.searchsorted(end))

    def merge_runs(self, runs: Iterable[Range]) -> list[Range]:
        """Merge `runs`, and widen them so that they split no preset entity."""
        length, widened = len(self.doc), []
        for first, last in merge_ranges(runs, length):
            while self._has_entities and 0 < first < length and self._tags[first] == _INSIDE:
                first -= 1
            while self._has_entities and last < length and self._tags[last] == _INSIDE:
                last += 1
            if first < last:
                widened.append((first, last))
        return merge_ranges(widened, length) if self._has_entities else widened

    def to_characters(self, start: int, end: int) -> Range:
        return int(self.starts[start]), int(self.ends[end - 1])

    def annotate(self, entities: Iterable[TokenSpan], examined: Iterable[Range]) -> None:
        """Tokens outside `examined` keep no entity annotation."""
        values: Any = self.doc.to_array(_ENTITY_ATTRS[:2])
        for first, last in examined:
            tags = values[first:last, 0]
            tags[tags == 0] = _OUTSIDE
        for start, end, label in entities:
            values[start:end, 1] = self.doc.vocab.strings.add(label)
            values[start:end, 0] = _INSIDE
            values[start, 0] = _BEGIN
        self.doc.from_array(_ENTITY_ATTRS[:2], values)

    def clear_outside(self, ranges: Sequence[Range]) -> None:
        """Remove the entity annotation of the tokens outside the character `ranges`."""
        values, rows = self.doc.to_array(_ENTITY_ATTRS), to_token_indices(self.to_runs(ranges))
        retained: Any = np.zeros_like(values)
        retained[rows] = values[rows]
        self.doc.from_array(_ENTITY_ATTRS, retained)


TokenRuns = tuple[Tokens, Sequence[Range]]


def to_token_indices(runs: Sequence[Range]) -> Any:
    parts = [np.arange(*run) for run in runs or [(0, 0)]]
    return parts[0] if len(parts) == 1 else np.concatenate(parts)


class DocExcerpt:
    """Runs of tokens as one doc, since each doc costs a model padding and each call much more."""

    def __init__(self, tokens: Tokens, runs: Sequence[Range]) -> None:
        self._tokens, self.token_indices = tokens, to_token_indices(runs)
        source = tokens.doc
        values = tokens.get_attributes(["ORTH", "SPACY", *_COPIED_ATTRS])[self.token_indices]
        spaces, starts = values[:, 1] > 0, tokens.sentence_starts[self.token_indices]
        seams = np.flatnonzero(np.diff(self.token_indices) > 1) + 1
        # No entity crosses the start of a sentence.
        starts[seams] = spaces[seams - 1] = True
        self.doc = Doc(source.vocab, values[:, 0].tolist(), spaces.tolist())
        columns = [*_COPIED_ATTRS, "SENT_START"]
        table: Any = np.column_stack([values[:, 2:], starts.view(np.uint64)])
        used = table.any(axis=0).nonzero()[0]
        self.doc.from_array([columns[index] for index in used], table[:, used])
        if source.tensor.size:
            self.doc.tensor = source.tensor[self.token_indices]
        for key, group in source.spans.items():
            self.doc.spans[key] = [part for span in group for part in self._iter_inside(span)]
        self._input_groups = dict(self.doc.spans)

    def get_entities(self, result: Doc) -> list[TokenSpan]:
        """Return the entities that a component added, with the source's token offsets."""
        parts = (
            (*run, span.label_) for span in result.ents for run in self._iter_source_runs(span)
        )
        return [TokenSpan(*part) for part in parts if not self._tokens.has_preset([part[:2]])]

    def copy_back(self, result: Doc) -> None:
        """Give the source the excerpt's entities and its new span groups."""
        source = self._tokens.doc
        values: Any = source.to_array(_ENTITY_ATTRS)
        values[self.token_indices] = result.to_array(_ENTITY_ATTRS)
        firsts = self.token_indices[np.diff(self.token_indices, prepend=-2) > 1]
        values[firsts[values[firsts, 0] == _INSIDE], 0] = _BEGIN
        source.from_array(_ENTITY_ATTRS, values)
        for key, group in result.spans.items():
            if group is not self._input_groups.get(key):
                source.spans[key] = self._to_source_group(key, group)

    def _to_source_group(self, key: str, group: SpanGroup) -> SpanGroup:
        source, spans, indices = self._tokens.doc, [], []
        for index, span in enumerate(group):
            for first, last in self._iter_source_runs(span):
                spans.append(Span(source, first, last, span.label_, kb_id=span.kb_id_))
                indices.append(index)
        metadata = dict(group.attrs)
        if "scores" in metadata:
            metadata["scores"] = [float(metadata["scores"][index]) for index in indices]
        return SpanGroup(source, name=key, attrs=metadata, spans=spans)

    def _iter_source_runs(self, span: Span) -> Iterator[Range]:
        """Yield the source runs of `span`: several if it crosses a seam between windows."""
        token_indices = self.token_indices[span.start : span.end]
        for run in np.split(token_indices, np.flatnonzero(np.diff(token_indices) > 1) + 1):
            yield int(run[0]), int(run[-1]) + 1

    def _iter_inside(self, span: Span) -> Iterator[Span]:
        first, last = self.token_indices.searchsorted([span.start, span.end]).tolist()
        if last - first == len(span):
            yield Span(self.doc, first, last, span.label_)
