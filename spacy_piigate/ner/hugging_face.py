"""The backend for a Hugging Face token-classification pipeline, on windows and in batches.

Its results are replayed to the spaCy component or Presidio recognizer that holds the pipeline,
which converts them as it always does.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
from spacy.tokens import Doc

from ..gate.decision import EntitySpan
from ..ranges import Excerpt, Range, build_coverage_mask
from . import windows
from .caller import ComponentCaller
from .doc_state import GatedText, add_notes, get_gated_text, get_notes
from .hugging_face_calls import (
    call_with_answers,
    convert_dtype,
    get_class_labels,
    get_labels,
    run_in_batches,
)
from .labels import LabelFilter
from .tokens import Tokens

# At a flagged word, this probability of a name calls for the retry, and that for a finding.
_UNCERTAIN_PROBABILITY, _NAME_PROBABILITY = 0.02, 0.3


def annotate(docs: list[Doc], caller: ComponentCaller) -> list[list[Range] | None]:
    component, attribute = caller.target.component, caller.target.pipeline_attribute or ""
    label_filter, texts = caller.options.label_filter, list(map(get_gated_text, docs))
    pipeline = convert_dtype(getattr(component, attribute), caller.options.ner_dtype)
    # The audit compares with stock, so its docs get the model in its own precision.
    is_audited = [bool(get_notes(doc, "audit")) for doc in docs]
    results = WindowedPipeline(pipeline, label_filter).predict(texts)
    rows = zip(texts, results, is_audited, strict=True)
    answers = run_in_batches(pipeline, pipeline, (t.text for t, r, a in rows if not r and not a))
    for doc, (text, *_), result, audit in zip(docs, texts, results, is_audited, strict=True):
        doc_answers = {} if audit else answers
        if result:
            entities = windows.align_entities(tokens := Tokens(doc), result.entities, label_filter)
            doc_answers = {text: format_answer(text, entities)}
            add_notes(doc, "accepted", *windows.get_accepted(entities))
        call_with_answers(
            type(component).__call__, component, attribute, doc_answers, doc, **caller.settings
        )
        if result and getattr(component, "annotate", None) == "ents":
            tokens.clear_outside([*result.examined, *(entity[:2] for entity in entities)])
    pairs = zip(texts, results, strict=True)
    return [result.examined if result else [(0, len(text.text))] for text, result in pairs]


def format_answer(text: str, entities: Iterable[EntitySpan]) -> list[dict[str, Any]]:
    return [
        {"entity_group": label, "score": score, "word": text[start:end], "start": start, "end": end}
        for start, end, label, score, _ in entities
    ]


@dataclass
class WindowedPipeline:
    pipeline: Any
    label_filter: LabelFilter
    # Splits a text that is too long for the model.
    split: Callable[[str], Iterable[Range]] = lambda text: [(0, len(text))]
    min_score: float = 0.0

    def predict(self, texts: Sequence[GatedText]) -> list[windows.NerResult | None]:
        labels = get_labels(self.pipeline)
        ner = windows.Transformer(labels, partial(self._predict_packs, texts), True)
        return windows.run_on_windows(texts, self.label_filter, ner)

    def _predict_packs(
        self, texts: Sequence[GatedText], packs: Sequence[windows.Pack]
    ) -> list[list[EntitySpan]]:
        excerpts = [Excerpt(texts[index].text, ranges) for index, ranges in packs]
        chunks = [
            [(start, e.text[start:end]) for start, end in self.split(e.text)] for e in excerpts
        ]
        # This copy also returns the model's outputs, which the pipeline would discard.
        pipeline, postprocess = copy.copy(self.pipeline), self.pipeline.postprocess
        pipeline.postprocess = lambda outputs, **options: (postprocess(outputs, **options), outputs)
        answers = run_in_batches(pipeline, pipeline, (text for row in chunks for _, text in row))
        get_mask = cache(lambda i: build_coverage_mask(texts[i].flags or (), len(texts[i].text)))
        results: list[list[EntitySpan]] = [[] for _ in packs]
        for (index, _), excerpt, row, entities in zip(
            packs, excerpts, chunks, results, strict=True
        ):
            for offset, chunk in row:
                for entity, needs_flag in self._iter_entities(*answers[chunk]):
                    for start, end in excerpt.locate(entity.start + offset, entity.end + offset):
                        is_allowed = not needs_flag or any(get_mask(index)[start:end])
                        if is_allowed and texts[index].text[start:end].strip():
                            entities.append(entity.with_range(start, end))
        return results

    def _iter_entities(self, answer: Any, outputs: Any) -> Iterator[tuple[EntitySpan, bool]]:
        """Yield the pipeline's entities and, marked True, the other pieces that may be names."""
        for item in answer:
            if (score := float(item["score"])) >= self.min_score:
                label = item.get("entity_group") or item["entity"]
                yield EntitySpan(item["start"], item["end"], label, score), False
        labels = get_class_labels(self.pipeline)
        is_name = np.array([self.label_filter.is_name(label) for label in labels])
        for output in outputs:
            by_class = output["logits"][0].float().softmax(-1).numpy()
            scores, classes = by_class @ is_name, (by_class * is_name).argmax(axis=1)
            is_outvoted = ~is_name[by_class.argmax(axis=1)]
            for piece in np.flatnonzero(is_outvoted & (scores >= _UNCERTAIN_PROBABILITY)):
                is_finding = scores[piece] >= max(_NAME_PROBABILITY, self.min_score)
                label = labels[classes[piece]] if is_finding else windows.UNCERTAIN
                start, end = output["offset_mapping"][0][piece].tolist()
                yield EntitySpan(start, end, label, float(scores[piece])), True
