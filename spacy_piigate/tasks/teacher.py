"""Wraps the user's NER as a teacher: a source of labels."""

from collections import defaultdict
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Protocol

import spacy
from spacy.language import Language
from spacy.pipeline import EntityRuler, SpanRuler
from spacy.tokens import Doc

from ..batching import iter_batches
from ..errors import GateError
from ..gate.entities import NON_IDENTIFYING_LABELS
from ..ner.pipeline_info import PipelineInfo
from ..pipeline.component import PiiGate
from ..pipeline.language import with_components
from ..ranges import iter_passages

LabelledRange = tuple[int, int, str]
"""A finding's start, end and label."""

# spaCy's memory grows with a batch's characters, by about 4 kB each.
BATCH_TEXTS, BATCH_CHARS = 256, 64_000
_MAX_PASSAGE_CHARS = 20_000
_ANY_LANGUAGE = "xx"


class Teacher(Protocol):
    language: str
    # The labels that it can report, and those guarded by default. Both are empty if unknown.
    labels: frozenset[str]
    guarded_labels: frozenset[str]
    nlp: Language | None

    def iter_findings(self, texts: Iterable[str]) -> Iterator[list[LabelledRange]]:
        """Yield the findings of each of `texts`, in order."""


def load_teacher(name: str | Path, language: str | None = None) -> Teacher:
    """Load a spaCy pipeline by package name or directory."""
    try:
        nlp = spacy.load(name)
    except OSError:
        raise GateError(
            f"spaCy cannot load {str(name)!r}. Name an installed pipeline, a pipeline directory "
            "or, in a command, a Presidio .yaml file. In Python, PresidioTeacher reads those."
        ) from None
    return SpacyTeacher(nlp, language)


class SpacyTeacher:
    """Reports the pipeline's entities, and the span groups of its NER."""

    def __init__(self, nlp: Language, language: str | None = None) -> None:
        if language and nlp.lang not in (language, _ANY_LANGUAGE):
            raise GateError(
                f"This pipeline is for {nlp.lang!r}, not {language!r}. Name one for {language!r}."
            )
        self.nlp: Language | None = nlp
        self.language = language or nlp.lang or _ANY_LANGUAGE
        ungated = [
            (name, component)
            for name, component in nlp.pipeline
            if not isinstance(component, PiiGate)
        ]
        self._ungated = with_components(nlp, ungated)
        info = PipelineInfo(nlp, nlp.pipeline)
        self._targets = info.targets
        rulers = [
            component
            for _, component in nlp.pipeline
            if isinstance(component, EntityRuler | SpanRuler)
        ]
        labels = {label for _, label in info.labels} or {n for r in rulers for n in r.labels}
        self.labels = frozenset(labels if info.knows_labels else ())
        self.guarded_labels = self.labels - NON_IDENTIFYING_LABELS or self.labels

    def iter_findings(self, texts: Iterable[str]) -> Iterator[list[LabelledRange]]:
        for batch in iter_batches(texts, BATCH_TEXTS, len, BATCH_CHARS):
            entities: dict[int, set[LabelledRange]] = defaultdict(set)
            passages = (
                (text_index, start, text[start:end].encode(errors="replace").decode())
                for text_index, text in enumerate(batch)
                for start, end in iter_passages(text, _MAX_PASSAGE_CHARS, _MAX_PASSAGE_CHARS)
            )
            for chunk in iter_batches(
                passages, BATCH_TEXTS, lambda passage: len(passage[2]), BATCH_CHARS
            ):
                docs = self._ungated.pipe([text for _, _, text in chunk], batch_size=len(chunk))
                for (text_index, offset, _), doc in zip(chunk, docs, strict=True):
                    entities[text_index].update(self._iter_entities(doc, offset))
            yield from (sorted(entities[text_index]) for text_index in range(len(batch)))

    def _iter_entities(self, doc: Doc, offset: int) -> Iterator[LabelledRange]:
        groups = (doc.spans.get(target.spans_key, ()) for target in self._targets)
        for group in (doc.ents, *groups):
            yield from ((s.start_char + offset, s.end_char + offset, s.label_) for s in group)
