"""The window planner for transformers, whose output depends on all the text that they read.

The gate's accepted entities need no window. The other flags get one pass, and whatever that leaves
unresolved gets one retry with more context.
"""

import re
from collections.abc import Callable, Iterable, Sequence
from typing import NamedTuple

import regex

from ..batching import iter_batches
from ..gate.decision import EntitySpan
from ..ranges import (
    Range,
    build_coverage_mask,
    expand_ranges,
    extend_to_words,
    get_length,
    merge_ranges,
    subtract_ranges,
    sum_lengths,
)
from .doc_state import GatedText, get_gated_text
from .labels import LabelFilter
from .tokens import Tokens

# In characters. docs/benchmarks.md names the text on which these were chosen.
_MARGIN, _NAME_MARGIN, _RETRY_MARGIN, _PACK_SIZE = 16, 32, 64, 300
# If windows would cover more of a text than this, all of it is one window. Such texts hold most of
# the names whose label depends on distant context, and their windows save the least time.
_MAX_WINDOW_RATIO = 0.4
# A capitalized word or a particle beside an accepted name may be part of it, so the NER reads it.
_NAME_PART = r"\b(?:\p{Lu}\w*|[ae]l|bint?|ibn|d[aeiou]s?|de[lnr]|l[ae]|te[nr]|v[ao]n)\b"
_NEXT_PART, _PREVIOUS_PART = regex.compile(f" {_NAME_PART}"), regex.compile(f"(?r){_NAME_PART} ")
UNCERTAIN = ""
"""The label of a range that a NER did not report, but gave some probability of being a name."""

Pack = tuple[int, Sequence[Range]]
"""A text's index, and windows of it that are read as one sequence. Texts never share a pack."""


class Transformer(NamedTuple):
    labels: Sequence[str]
    predict: Callable[[Sequence[Pack]], list[list[EntitySpan]]]
    # Without UNCERTAIN ranges, every likely name that is not reported gets the retry.
    reports_uncertainty: bool = False
    # Returns the ungated entities at some ranges of a text, for less than reading all of it.
    predict_in_context: Callable[[int, list[Range]], list[EntitySpan]] | None = None


class NerResult(NamedTuple):
    entities: list[EntitySpan]
    examined: list[Range]


def run_on_windows(
    texts: Sequence[GatedText], label_filter: LabelFilter, ner: Transformer
) -> list[NerResult | None]:
    """Return a result for each text, or None if it needs the ungated NER."""
    labels = label_filter.group_by_type(ner.labels)
    # A NER with no label for identifiers masks many of them as dates, but only in full context.
    supports_identifiers = "ID" in labels or ner.predict_in_context
    windows = {
        index: _plan_windows(text, [e for e in text.entities if len(labels.get(e.label, ())) == 1])
        for index, text in enumerate(texts)
        if text.flags and (supports_identifiers or not text.identifiers)
    }
    entities, retries = _predict(windows, ner), {}
    for index, predicted in entities.items():
        predicted += _label_accepted(texts[index], predicted, labels)
        if windows[index] != [(0, len(texts[index].text))]:
            retries[index], in_context = _plan_retry(
                texts[index], predicted, windows[index], label_filter, ner
            )
            if retries[index] and (length := len(texts[index].text)) <= _PACK_SIZE:
                retries[index] = [(0, length)]
            if ner.predict_in_context and in_context:
                predicted += _select_at(in_context, ner.predict_in_context(index, in_context))
    wider = {
        i: expand_ranges(texts[i].text, ranges, _RETRY_MARGIN) for i, ranges in retries.items()
    }
    for index, predicted in _predict(wider, ner).items():
        entities[index] += _select_at(retries[index], predicted)
        windows[index] = merge_ranges([*windows[index], *wider[index]], len(texts[index].text))
    return [
        NerResult(_combine(text, entities[i], label_filter), windows[i]) if i in windows else None
        for i, text in enumerate(texts)
    ]


def _plan_windows(gated: GatedText, accepted: list[EntitySpan]) -> list[Range]:
    text = gated.text
    parts = [_NEXT_PART.match(text, entity.end) for entity in accepted]
    parts += (_PREVIOUS_PART.match(text, 0, entity.start) for entity in accepted)
    flags = [*(gated.flags or ()), *(part.span() for part in parts if part)]
    flags, names = (
        subtract_ranges(text, ranges, (entity[:2] for entity in accepted))
        for ranges in (flags, gated.names)
    )
    windows = expand_ranges(text, flags, _MARGIN) + expand_ranges(text, names, _NAME_MARGIN)
    windows = merge_ranges(windows, len(text))
    return [(0, len(text))] if sum_lengths(windows) > _MAX_WINDOW_RATIO * len(text) else windows


def _plan_retry(
    gated: GatedText,
    entities: list[EntitySpan],
    windows: list[Range],
    label_filter: LabelFilter,
    ner: Transformer,
) -> tuple[list[Range], list[Range]]:
    """Return the unresolved ranges that get a wider window, and those that get stock's context."""
    text, reported = gated.text, [e for e in entities if e.label and e.label in label_filter]
    uncertain = [entity[:2] for entity in entities if entity.label == UNCERTAIN]
    names = (entity[:2] for entity in reported if label_filter.is_name(entity.label))
    wider = subtract_ranges(text, uncertain if ner.reports_uncertainty else gated.names, names)
    cuts = {edge for window in windows for edge in window} - {0, len(text)}
    wider += (e[:2] for e in reported if not e.is_accepted and not cuts.isdisjoint(e[:2]))
    if not ner.predict_in_context:
        return wider + subtract_ranges(text, gated.identifiers, (e[:2] for e in reported)), []
    persons = ((a, b) for a, b in gated.possible_persons if text[a:b] != text[a:b].lower())
    in_context = subtract_ranges(text, [*gated.identifiers, *persons], (e[:2] for e in reported))
    return subtract_ranges(text, wider, in_context), in_context


def _predict(windows: dict[int, list[Range]], ner: Transformer) -> dict[int, list[EntitySpan]]:
    packs = [
        (index, pack)
        for index, ranges in windows.items()
        for pack in iter_batches(ranges, _PACK_SIZE, get_length, _PACK_SIZE)
    ]
    entities: dict[int, list[EntitySpan]] = {index: [] for index in windows}
    for (index, _), predicted in zip(packs, ner.predict(packs), strict=True):
        entities[index] += predicted
    return entities


def _label_accepted(
    gated: GatedText, predicted: list[EntitySpan], labels: dict[str, list[str]]
) -> list[EntitySpan]:
    """Give each accepted entity the first label of its type, unless the NER chose another."""
    accepted = []
    for entity_type, (label, *others) in labels.items():
        mask = build_coverage_mask((e[:2] for e in predicted if e.label in others), len(gated.text))
        of_type = (entity for entity in gated.entities if entity.label == entity_type)
        accepted += [e._replace(label=label) for e in of_type if not all(mask[e.start : e.end])]
    return accepted


def _select_at(ranges: list[Range], entities: list[EntitySpan]) -> list[EntitySpan]:
    mask = build_coverage_mask(ranges, max((end for _, end in ranges), default=0))
    return [entity for entity in entities if any(mask[entity.start : entity.end])]


def _combine(
    gated: GatedText, entities: list[EntitySpan], label_filter: LabelFilter
) -> list[EntitySpan]:
    """Extend each name over the rest of its word and of its likely name, and resolve overlaps."""
    text, names, others = gated.text, [], []
    for entity in (entity for entity in entities if entity.label != UNCERTAIN):
        if label_filter.is_name(entity.label):
            names.append(entity.with_range(*extend_to_words(text, *entity[:2])))
        else:
            others.append(entity)
    ends = dict(subtract_ranges(text, gated.names, (name[:2] for name in names)))
    starts = {end: start for start, end in ends.items()}
    names = [e.with_range(starts.get(e.start, e.start), ends.get(e.end, e.end)) for e in names]
    return resolve_overlaps(text, [*names, *others], label_filter)


def resolve_overlaps(
    text: str, entities: Iterable[EntitySpan], label_filter: LabelFilter
) -> list[EntitySpan]:
    """Return sorted entities that do not overlap, and cover the same letters as `entities`.

    Those with one label are merged. Otherwise the NER's names take precedence, then accepted
    persons, then the longest of the other selected labels.
    """
    merged: list[EntitySpan] = []
    for entity in sorted(
        entities, key=lambda e: (e.label, e.start, -e.end, e.is_accepted, -e.score)
    ):
        if not merged or merged[-1].label != entity.label or merged[-1].end < entity.start:
            merged.append(entity)
        elif entity.end > (last := merged[-1]).end:
            score = max(last.score, entity.score)
            is_accepted = last.is_accepted or entity.is_accepted
            merged[-1] = last._replace(end=entity.end, score=score, is_accepted=is_accepted)

    def get_rank(entity: EntitySpan) -> tuple[int, ...]:
        is_person = entity.is_accepted and label_filter.resolve_type(entity.label) == "PERSON"
        is_ner_name = label_filter.is_name(entity.label) and not entity.is_accepted
        return (
            is_ner_name,
            is_person,
            entity.label in label_filter,
            entity.end - entity.start,
            entity.is_accepted,
        )

    is_taken, disjoint = bytearray(len(text)), []
    for entity in sorted(merged, key=get_rank, reverse=True):
        for free in re.finditer(b"\0+", is_taken[entity.start : entity.end]):
            start, end = entity.start + free.start(), entity.start + free.end()
            part = text[start:end]
            if part.strip() and ((start, end) == entity[:2] or any(map(str.isalnum, part))):
                start, end = end - len(part.lstrip()), start + len(part.rstrip())
                disjoint.append(entity.with_range(start, end))
        is_taken[entity.start : entity.end] = b"\1" * (entity.end - entity.start)
    return sorted(disjoint)


def align_entities(
    tokens: Tokens, entities: list[EntitySpan], label_filter: LabelFilter
) -> list[EntitySpan]:
    """Extend `entities` to whole tokens, and omit accepted ones that a ruler has labelled."""
    aligned = []
    for entity in entities:
        run = tokens.to_tokens(entity.start, entity.end)
        if not (entity.is_accepted and tokens.has_preset([run])):
            aligned.append(entity.with_range(*tokens.to_characters(*run)))
    return resolve_overlaps(get_gated_text(tokens.doc).text, aligned, label_filter)


def get_accepted(entities: Iterable[EntitySpan]) -> list[Range]:
    return [entity[:2] for entity in entities if entity.is_accepted]
