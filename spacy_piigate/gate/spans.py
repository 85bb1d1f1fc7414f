"""Converts a scorer's flagged tokens to the character ranges that need NER."""

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import compress
from math import inf
from typing import Any, NamedTuple

import numpy as np

from ..ranges import Range, build_coverage_mask, extend_to_words
from ..scorers import FOREIGN
from ..scorers.base import FlaggedTokens, FloatArray, Scorer, sigmoid, to_logit
from .decision import EntitySpan
from .entities import NAME_TYPES, get_entity_type
from .unsupported_text import UNSUPPORTED_MARGIN_CHARS

# A token beside a likely name has a lower threshold: surnames often score below first names.
_LIKELY_LOGIT, _ADJACENT_LOGIT = to_logit(0.5), to_logit(0.1)
# The NER reads text that may be in another language, but only above this is acceptance disabled.
_CONFIDENT_FOREIGN_LOGIT = to_logit(0.95)
# From the first letter or digit to the last.
_WORDS = re.compile(r"[^\W_](?:.*[^\W_])?", re.DOTALL)


@dataclass(slots=True)
class Flags:
    """The ranges of one text that need NER, and the subsets that `Decision` lists."""

    ranges: list[Range] = field(default_factory=list)
    names: list[Range] = field(default_factory=list)
    identifiers: list[Range] = field(default_factory=list)
    possible_persons: list[Range] = field(default_factory=list)
    # Runs of tokens that may be of one type, each with its highest score.
    candidates: list[EntitySpan] = field(default_factory=list)
    unsupported: list[Range] = field(default_factory=list)
    # The part of `unsupported` in which no candidate is accepted.
    excluded: list[Range] = field(default_factory=list)


class _Token(NamedTuple):
    token_index: int
    text_index: int
    start: int
    end: int


def add_flags(
    texts: Sequence[str], outputs: tuple[str, ...], flags: list[Flags], block: FlaggedTokens
) -> None:
    """Add the tokens of `block` to the `flags` of their texts."""
    # Few tokens are flagged, so on a short text lists are faster than further array operations.
    name_columns, person_columns, id_columns, foreign_column = _get_columns(outputs)
    logits = np.where(block.is_above, block.logits, -inf)
    name_logits = logits[:, name_columns].max(axis=1, initial=-inf)
    is_identifier = (logits[:, id_columns] > _LIKELY_LOGIT).any(axis=1)
    is_entity, is_foreign = block.is_above @ ~foreign_column, block.is_above @ foreign_column
    tokens = list(map(_Token, *(column.tolist() for column in block[:4]), strict=True))
    for text_index, start, end in _join_tokens(compress(tokens, is_entity), texts):
        flags[text_index].ranges.append((start, end))
    margin = UNSUPPORTED_MARGIN_CHARS
    for text_index, start, end in _join_tokens(compress(tokens, is_foreign), texts):
        flags[text_index].unsupported.append((start - margin, end + margin))
    is_excluded = (logits > _CONFIDENT_FOREIGN_LOGIT) @ foreign_column
    for text_index, start, end in _join_tokens(compress(tokens, is_excluded), texts):
        flags[text_index].excluded.append((start - margin, end + margin))
    for text_index, start, end in _join_tokens(_select_names(tokens, name_logits.tolist()), texts):
        flags[text_index].names.append((start, end))
    for text_index, start, end in _join_tokens(compress(tokens, is_identifier), texts):
        flags[text_index].identifiers.append((start, end))
    for text_index, start, end in _join_tokens(
        compress(tokens, block.is_above @ person_columns), texts
    ):
        flags[text_index].possible_persons.append((start, end))
    candidate_logits = np.where(name_columns | id_columns, block.logits, -inf)
    rows = np.flatnonzero((top_logits := candidate_logits.max(axis=1)) > _ADJACENT_LOGIT)
    columns = rows, candidate_logits[rows].argmax(axis=1), sigmoid(top_logits[rows].astype(float))
    previous_key = None
    for row, column, score in zip(*(values.tolist() for values in columns), strict=True):
        token_index, text_index, start, end = tokens[row]
        candidates = flags[text_index].candidates
        if previous_key == (token_index - 1, text_index, column):
            previous = candidates.pop()
            start, score = previous.start, max(previous.score, score)
        candidates.append(EntitySpan(start, end, outputs[column], score, True))
        previous_key = token_index, text_index, column


def select_entities(text: str, flags: Flags, min_scores: Mapping[str, float]) -> list[EntitySpan]:
    """Return the candidates above the score for their type, as whole words that do not overlap."""
    entities: list[EntitySpan] = []
    is_excluded = flags.excluded and build_coverage_mask(flags.excluded, len(text))
    for start, end, label, score, _ in flags.candidates:
        is_confident = score > min_scores.get(label, inf)
        if is_confident and (words := _WORDS.search(text, start, end)):
            previous_end = entities[-1].end if entities else 0
            if words.end() > previous_end and not (is_excluded and is_excluded[start]):
                start, end = extend_to_words(text, *words.span())
                entities.append(EntitySpan(max(start, previous_end), end, label, score, True))
    return entities


@lru_cache(maxsize=64)
def _get_columns(outputs: tuple[str, ...]) -> tuple[Any, ...]:
    """Return masks of the name, PERSON, ID and FOREIGN columns."""
    types = np.array([get_entity_type(output) for output in outputs])
    return np.isin(types, [*NAME_TYPES]), types == "PERSON", types == "ID", types == FOREIGN


def _select_names(tokens: list[_Token], logits: list[float]) -> Iterator[_Token]:
    likely = {t[:2] for t, logit in zip(tokens, logits, strict=True) if logit > _LIKELY_LOGIT}
    for token, logit in zip(tokens, logits, strict=True):
        index, text_index = token[:2]
        is_adjacent = (index - 1, text_index) in likely or (index + 1, text_index) in likely
        if logit > (_ADJACENT_LOGIT if is_adjacent else _LIKELY_LOGIT):
            yield token


def _join_tokens(tokens: Iterable[_Token], texts: Sequence[str]) -> list[list[int]]:
    """Return the text index, start and end of each run of adjacent tokens, less a leading space."""
    runs: list[list[int]] = []
    previous_index = -2
    for token_index, text_index, start, end in tokens:
        if token_index == previous_index + 1 and text_index == runs[-1][0]:
            runs[-1][2] = end
        else:
            runs.append([text_index, start + texts[text_index].startswith(" ", start), end])
        previous_index = token_index
    return runs


def score_spans(
    scorer: Scorer, texts: Sequence[str], spans: Sequence[tuple[int, int, int]]
) -> FloatArray:
    """Return the maximum scores over the tokens of each (text index, start, end) in `spans`."""
    maxima = np.full((len(spans), len(scorer.outputs)), -inf)
    spans_by_text = defaultdict(list)
    for row, (text_index, start, end) in enumerate(spans):
        spans_by_text[text_index].append((row, start, end))

    def update_maxima(block: FlaggedTokens) -> None:
        for text_index in spans_by_text.keys() & block.text_indices.tolist():
            mask = block.text_indices == text_index
            starts, ends, logits = block.starts[mask], block.ends[mask], block.logits[mask]
            for row, start, end in spans_by_text[text_index]:
                inside = logits[ends.searchsorted(start, "right") : starts.searchsorted(end)]
                maxima[row] = np.maximum(maxima[row], inside.max(axis=0, initial=-inf))

    scorer.score(texts, np.zeros(len(scorer.outputs)), update_maxima)
    return sigmoid(maxima)
