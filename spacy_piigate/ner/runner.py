"""Replaces each NER of a pipeline with its backend. spaCy and Presidio both go through this."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from math import nan
from typing import Any

from spacy.tokens import Doc
from spacy.util import minibatch

from ..errors import NerError
from ..ranges import sum_lengths
from .base import select_backend
from .caller import ComponentCaller, ExcerptDroppedError, RunOptions
from .doc_state import STATE_KEY, GatedText, add_notes, set_state
from .pipeline_info import Component, PipelineInfo, Target


def insert_runners(
    running: Sequence[Component], info: PipelineInfo, options: RunOptions
) -> list[Component]:
    """Return `running` with a runner for each target, and without their deferred embedders."""
    targets, steps = {target.name: target for target in info.targets}, list[Component]()
    may_be_changed = False
    for index, (name, component) in enumerate(running):
        if name in targets:
            steps.append((name, Runner(targets[name], info.deferred, options, may_be_changed)))
        elif name not in info.deferred:
            steps.append((name, component))
        may_be_changed |= index >= info.first_index and name not in info.deferred
    return steps


class Step:
    """Replaces a component during one call of a pipeline."""

    def run(self, docs: list[Doc], settings: dict[str, Any]) -> list[Doc]:
        raise NotImplementedError

    def __call__(self, doc: Doc, **settings: Any) -> Doc:
        return self.run([doc], settings)[0]

    def pipe(self, docs: Iterable[Doc], *, batch_size: int, **settings: Any) -> Iterator[Doc]:
        # Skipped docs count towards a batch, so an endless stream of them does not block.
        for batch in minibatch(docs, batch_size):
            yield from self.run(batch, settings)


@dataclass
class Runner(Step):
    target: Target
    deferred: set[str]
    options: RunOptions
    # Whether a component between the gate and the target may have changed a doc's text.
    may_be_changed: bool

    def run(self, docs: list[Doc], settings: dict[str, Any]) -> list[Doc]:
        if not (flagged := [doc for doc in docs if self._prepare(doc)]):
            return docs
        caller = ComponentCaller(self.target, self.deferred, self.options, settings)
        try:
            examined = select_backend(self.target).annotate(flagged, caller)
        except ExcerptDroppedError:
            examined = [None] * len(flagged)
        except NerError:
            if self.options.on_error:
                self.options.on_error()
            raise
        whole_docs = [doc for doc, ranges in zip(flagged, examined, strict=True) if ranges is None]
        for doc, ranges in zip(flagged, examined, strict=True):
            ranges = [(0, len(doc.user_data[STATE_KEY]["text"]))] if ranges is None else ranges
            add_notes(doc, "examined", *ranges)
            if self.target.is_remote:
                add_notes(doc, "sent", sum_lengths(ranges))
        results = dict(zip(map(id, whole_docs), caller.run_on_docs(whole_docs), strict=True))
        return [result for doc in docs if (result := results.get(id(doc), doc)) is not None]

    def _prepare(self, doc: Doc) -> bool:
        """Return whether `doc` needs the target."""
        if STATE_KEY not in doc.user_data:
            set_state(doc, GatedText(doc.text))
        elif self.may_be_changed and doc.text != doc.user_data[STATE_KEY]["text"]:
            set_state(doc, GatedText(doc.text), verdict=(nan, "text_changed"))
        flags = doc.user_data[STATE_KEY]["flags"]
        if is_skipped := flags is not None and not flags:
            self.target.add_empty_span_group(doc)
        return not is_skipped
