"""The backend for spaCy's convolutional NER, which sees only its receptive field on each side.

A window is a run of flagged tokens with that field as its margin. Tokens in a margin lack their
context, so they get no annotation, and a window that has an entity there grows.
"""

from bisect import bisect_left
from collections.abc import Iterator, Sequence

from spacy.tokens import Doc

from ..batching import iter_batches
from ..ranges import Range, get_length, sum_lengths
from .caller import ComponentCaller, apply_component
from .doc_state import GatedText, get_gated_text
from .labels import LabelFilter
from .tokens import DocExcerpt, Tokens, TokenSpan

_BATCH_TOKENS, _BATCH_RUN_ONS = 4096, 64
# Omitting less of a doc costs more than it saves.
_WHOLE_DOC_RATIO = 0.9
# In speech or in capitals, only its length may show that an entity has crossed a sentence start.
_MAX_USUAL_ENTITY_TOKENS = 7
# The parser's context on each side of such an entity.
_PARSER_MARGIN_TOKENS = 16


def annotate(docs: list[Doc], caller: ComponentCaller) -> list[list[Range] | None]:
    options, margin = caller.options, caller.target.receptive_field or 0
    planned = [
        Windows(Tokens(doc), text, margin)
        if (text := get_gated_text(doc)).flags or options.segmenters or caller.target.vectorized
        else None
        for doc in docs
    ]
    pending = [windows for windows in planned if windows]
    while pending := [windows for windows in pending if windows.get_unread()]:
        jobs = (
            (windows, runs)
            for windows in pending
            for runs in iter_batches(windows.get_unread(), _BATCH_TOKENS, get_length, _BATCH_TOKENS)
        )
        for batch in iter_batches(jobs, _BATCH_TOKENS, lambda j: sum_lengths(j[1]), _BATCH_TOKENS):
            predicted = caller.predict([(windows.tokens, runs) for windows, runs in batch])
            for (windows, runs), spans in zip(batch, predicted, strict=True):
                windows.add_results(runs, spans, options.label_filter)
        if options.segmenters:
            _check_sentence_starts(pending, caller)
    return [windows.annotate() if windows else None for windows in planned]


def _check_sentence_starts(pending: Sequence[Windows], caller: ComponentCaller) -> None:
    """Run the parser around entities that may cross a sentence start, and reset their windows."""
    jobs, excerpts = [], []
    for windows in pending:
        run_ons = windows.iter_run_ons(caller.options.label_filter)
        for runs in iter_batches(run_ons, _BATCH_RUN_ONS, get_length, _BATCH_TOKENS):
            margins = ((a - _PARSER_MARGIN_TOKENS, b + _PARSER_MARGIN_TOKENS) for a, b in runs)
            jobs.append((windows, runs))
            excerpts.append(DocExcerpt(windows.tokens, windows.tokens.merge_runs(margins)))
    for _, component in caller.options.segmenters if jobs else ():
        apply_component(component, [excerpt.doc for excerpt in excerpts], {})
    for (windows, runs), excerpt in zip(jobs, excerpts, strict=True):
        starts = set(excerpt.token_indices[excerpt.doc.to_array("SENT_START") == 1].tolist())
        for index in (i for first, last in runs for i in range(first + 1, last) if i in starts):
            windows.start_sentence(index)


class Windows:
    """The windows of one doc, as runs of tokens, and the entities in those that have been read."""

    def __init__(self, tokens: Tokens, text: GatedText, margin: int) -> None:
        self.tokens, self._text, self._margin, self._length = tokens, text, margin, len(tokens.doc)
        self.runs = tokens.to_runs(text.flags, margin) if text.flags else []
        if not 0 < sum_lengths(self.runs) < _WHOLE_DOC_RATIO * self._length:
            self.runs = tokens.merge_runs([(0, self._length)])
        self._entities: dict[Range, list[TokenSpan]] = {}
        self._checked: set[TokenSpan | None] = set()

    def get_unread(self) -> list[Range]:
        return [run for run in self.runs if run not in self._entities]

    def add_results(
        self, runs: Sequence[Range], spans: Sequence[TokenSpan], label_filter: LabelFilter
    ) -> None:
        """Keep the entities of each run, or widen the run if one of them is near a cut."""
        stack, widened = list(reversed(spans)), []
        for first, last in runs:
            inside = []
            while stack and stack[-1].start < last:
                inside.append(stack.pop())
            start, end = self._strip_margins(first, last)
            left = any(
                e.start < start and (e.end > start or e.label in label_filter) for e in inside
            )
            left = left or self._has_missed_name(inside, first, start)
            right = any(e.end > end and (e.start < end or e.label in label_filter) for e in inside)
            if left or right:
                # Growing in proportion to the run keeps the reruns of an endless entity linear.
                growth = max(2 * self._margin, (last - first) // 2)
                widened.append((first - growth * left, last + growth * right))
            else:
                self._entities[first, last] = [
                    e for e in inside if start <= e.start and e.end <= end
                ]
        if widened:
            self.runs = self.tokens.merge_runs([*self.runs, *widened])

    def _has_missed_name(self, spans: Sequence[TokenSpan], first: int, start: int) -> bool:
        """Return whether an unreported name after the cut may belong to an entity before it."""
        names = self._text.names
        nearby = range(start, min(start + self._margin, self._length) if first and names else 0)
        outside = (i for i in nearby if not any(e.start <= i < e.end for e in spans))
        return any(self._overlaps(names, index, index + 1) for index in outside)

    def iter_run_ons(self, label_filter: LabelFilter) -> Iterator[Range]:
        """Yield, once each, the entities that may cross a sentence start, or the whole doc.

        That is all that the parser changes for the NER: it forbids such an entity. Without it,
        "Acme Corp. Hazel Thompson" can be one company. A doc that needs the ungated NER is parsed
        whole if any entity has several tokens, which gives exactly stock's entities.
        """
        is_exact = self._text.flags is None
        for span in (span for run in self.runs for span in self._entities.get(run, ())):
            (start, end, label), key = span, None if is_exact else span
            if end - start == 1 or key in self._checked:
                continue
            self._checked.add(key)
            inner_tokens = self.tokens.doc[start : end - 1]
            has_stop = any(token.text[-1] in ".!?" or "\n" in token.text for token in inner_tokens)
            is_relevant = label in label_filter or self._overlaps(self._text.flags, start, end)
            may_run_on = is_relevant and (has_stop or end - start > _MAX_USUAL_ENTITY_TOKENS)
            has_name = self._overlaps(self._text.names, start + 1, end)
            is_unsupported = self._overlaps(self._text.unsupported, start, end)
            if (
                is_exact
                or is_unsupported
                or may_run_on
                or (has_name and not label_filter.is_name(label))
            ):
                yield (0, self._length) if is_exact else (start, end)

    def _overlaps(self, ranges: Sequence[Range] | None, start: int, end: int) -> bool:
        """Return whether these tokens overlap the sorted character `ranges`. None is all text."""
        if ranges is None:
            return True
        first, last = self.tokens.to_characters(start, end)
        index = bisect_left(ranges, last, key=lambda span: span[0])
        return index > 0 and ranges[index - 1][1] > first

    def start_sentence(self, token_index: int) -> None:
        self.tokens.sentence_starts[token_index] = 1
        self._entities.pop(next(run for run in self.runs if token_index < run[1]), None)

    def annotate(self) -> list[Range]:
        """Set the entities of the doc, and return the character ranges that were read."""
        spans = (span for run in self.runs for span in self._entities[run])
        self.tokens.annotate(spans, (self._strip_margins(*run) for run in self.runs))
        if sum_lengths(self.runs) == self._length:
            return [(0, len(self._text.text))]
        return [self.tokens.to_characters(*run) for run in self.runs]

    def _strip_margins(self, first: int, last: int) -> Range:
        start = first if first == 0 else min(first + self._margin, last)
        end = last if last == self._length else max(last - self._margin, start)
        return start, end
