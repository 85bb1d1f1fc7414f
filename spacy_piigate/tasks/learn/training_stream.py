"""Turns the user's corpus into an infinite stream of augmented, labelled tokens."""

import random
from bisect import bisect_left, bisect_right
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Iterator, Sequence
from itertools import accumulate, groupby, pairwise
from sys import intern

import numpy as np
from numpy.typing import NDArray

from ...data.labelled import Labelled
from ...ranges import Range
from ...scorers.lite.words import compile_multiscript_token, normalize_word
from .forms import Form, strip_accents, transform_text
from .loop import IGNORED, NEGATIVE, POSITIVE, TrainingExample

TokenSpan = tuple[int, int, int]
"""The start token, end token and output index of a finding."""

_CHUNK_TOKEN_RANGE = (48, 144)
# A word gets its own embedding only if it occurs in this many records.
_MIN_COMMON_RECORDS = 5
_FOREIGN_RATIO = 0.08
# Chunks with a rare type are oversampled, up to this ratio of all chunks.
_MIN_TYPE_RATIO = 0.2
_NAME_SWAP_RATE = 0.3
# Rare words are swapped at random, regardless of label, so that none is a certain negative.
_RARE_COUNT, _RARE_SWAP_RATE = 10, 0.4
_WORD_DROPOUT, _ENTITY_WORD_DROPOUT = 0.05, 0.2
# Teachers confuse types, so a finding of one type is rarely a negative for the others.
_CROSS_TYPE_NEGATIVE_RATE = 0.1
# The probability of each transformation, all of which occur in real text.
_LOWERCASE_RATE, _UPPERCASE_RATE, _STRIP_ACCENTS_RATE = 0.35, 0.12, 0.3
# A NER finds many additional entities in uppercase text, so few such chunks supply negatives.
_UPPERCASE_NEGATIVE_RATE = 0.2


class TrainingStream:
    """`outputs` lists P(PII), then the types, then the output for foreign text."""

    def __init__(self, rows: Iterable[Labelled], outputs: Sequence[str]) -> None:
        """Index `rows`, in which the rows of one record must be adjacent."""
        self._outputs = outputs
        self._texts: list[tuple[list[str], list[TokenSpan]]] = []
        self._names: list[list[list[str]]] = [[] for _ in outputs]
        self.word_counts: Counter[str] = Counter()
        record_counts: Counter[str] = Counter()
        for _, record in groupby(rows, lambda row: row.group):
            keys = [normalize_word(token.strip()) for row in record for token in self._add_row(row)]
            self.word_counts.update(keys)
            record_counts.update(set(keys))
        self.common_words = {
            key for key, count in record_counts.items() if count >= _MIN_COMMON_RECORDS
        }
        by_shape = defaultdict(list)
        for token in dict.fromkeys(token for tokens, _ in self._texts for token in tokens):
            word = token.strip()
            if word.isalpha() and self.word_counts[normalize_word(word)] < _RARE_COUNT:
                by_shape[token == word, word.islower(), word.isupper()].append(token)
        self._substitutes = {token: group for group in by_shape.values() for token in group}

    def _add_row(self, row: Labelled) -> list[str]:
        labelled = [span for span in row.spans or () if span.entity in self._outputs]
        tokens, token_ranges = _tokenize(
            row.record.text, [(span.start, span.end) for span in labelled]
        )
        spans = []
        for span, (start, end) in zip(labelled, token_ranges, strict=True):
            spans.append((start, end, output := self._outputs.index(span.entity)))
            self._names[output].append(tokens[start:end])
        self._texts.append((tokens, sorted(spans)))
        return tokens

    def iter_examples(self, generate_foreign_text: Callable[[], str]) -> Iterator[TrainingExample]:
        corpus_tokens = foreign_tokens = 0
        while True:
            chunks = [chunk for text in self._texts for chunk in _split_into_chunks(*text)]
            for output in range(1, len(self._outputs) - 1):
                positives = [chunk for chunk in chunks if any(s[2] == output for s in chunk[1])]
                deficit = int(_MIN_TYPE_RATIO * len(chunks)) - len(positives)
                chunks += random.choices(positives, k=deficit) if positives and deficit > 0 else []
            random.shuffle(chunks)
            for tokens, spans in chunks:
                tokens, spans = self._swap_names(tokens, spans)
                tokens = self._swap_rare_words(tokens)
                for form in (forms := list(_sample_forms())):
                    tokens, spans = _transform_chunk(tokens, spans, form)
                is_uncertain = str.upper in forms and random.random() > _UPPERCASE_NEGATIVE_RATE
                yield self._build_example(tokens, spans, IGNORED if is_uncertain else NEGATIVE)
                corpus_tokens += len(tokens)
                while foreign_tokens < _FOREIGN_RATIO * corpus_tokens:
                    yield (example := self._build_foreign_example(generate_foreign_text()))
                    foreign_tokens += len(example.tokens)

    def _swap_names(
        self, tokens: list[str], spans: list[TokenSpan]
    ) -> tuple[list[str], list[TokenSpan]]:
        """Swap findings for others of their type, so that context and name each suffice."""
        if any(left[1] > right[0] for left, right in pairwise(spans)):
            return tokens, spans
        new_tokens: list[str] = []
        new_spans, cursor = [], 0
        for start, end, output in spans:
            name = tokens[start:end]
            if random.random() < _NAME_SWAP_RATE:
                head, *rest = random.choice(self._names[output])
                name = [" " * (name[0][0] == " ") + head.lstrip(" "), *rest]
            new_tokens += tokens[cursor:start]
            new_spans.append((len(new_tokens), len(new_tokens) + len(name), output))
            new_tokens += name
            cursor = end
        return new_tokens + tokens[cursor:], new_spans

    def _build_example(
        self, tokens: list[str], spans: list[TokenSpan], default_target: int
    ) -> TrainingExample:
        """Build the targets. Tokens outside `spans` get `default_target`."""
        targets: NDArray[np.int8] = np.full((len(tokens), len(self._outputs)), NEGATIVE, np.int8)
        targets[:, :-1] = default_target
        word_dropout = np.full(len(tokens), _WORD_DROPOUT)
        for start, end, _ in spans:
            targets[start:end, 1:-1] = (
                NEGATIVE if random.random() < _CROSS_TYPE_NEGATIVE_RATE else IGNORED
            )
            word_dropout[start:end] = _ENTITY_WORD_DROPOUT
        for start, end, output in spans:
            targets[start:end, (0, output)] = POSITIVE
        return TrainingExample(tokens, targets, word_dropout)

    def _swap_rare_words(self, tokens: list[str]) -> list[str]:
        tokens = tokens.copy()
        for index in np.flatnonzero(np.random.random(len(tokens)) < _RARE_SWAP_RATE).tolist():
            if substitutes := self._substitutes.get(tokens[index]):
                tokens[index] = random.choice(substitutes)
        return tokens

    def _build_foreign_example(self, text: str) -> TrainingExample:
        for form in _sample_forms():
            text = form(text)
        tokens = compile_multiscript_token().findall(text)
        targets = np.full((len(tokens), len(self._outputs)), IGNORED, np.int8)
        targets[:, -1] = POSITIVE
        return TrainingExample(tokens, targets, np.full(len(tokens), _WORD_DROPOUT))


def _tokenize(text: str, ranges: Iterable[Range]) -> tuple[list[str], list[Range]]:
    """Return the tokens of `text`, and the token range of each character range in `ranges`."""
    matches = list(compile_multiscript_token().finditer(text))
    tokens, ends = [intern(match[0]) for match in matches], [match.end() for match in matches]
    return tokens, [
        (bisect_right(ends, start), min(bisect_left(ends, end) + 1, len(ends)))
        for start, end in ranges
    ]


def _sample_forms() -> Iterator[Form]:
    if random.random() < _STRIP_ACCENTS_RATE:
        yield strip_accents
    if (draw := random.random()) < _LOWERCASE_RATE + _UPPERCASE_RATE:
        yield str.lower if draw < _LOWERCASE_RATE else str.upper


def _transform_chunk(
    tokens: list[str], spans: list[TokenSpan], form: Form
) -> tuple[list[str], list[TokenSpan]]:
    """Apply `form` and tokenize again, because token boundaries depend on case."""
    starts = [0, *accumulate(map(len, tokens))]
    ranges = [(starts[start], starts[end]) for start, end, _ in spans]
    new_tokens, token_ranges = _tokenize(*transform_text("".join(tokens), ranges, form))
    if not new_tokens:
        return tokens, spans
    return new_tokens, [
        (*token_range, span[2]) for token_range, span in zip(token_ranges, spans, strict=True)
    ]


def _split_into_chunks(
    tokens: list[str], spans: list[TokenSpan]
) -> Iterator[tuple[list[str], list[TokenSpan]]]:
    """Split `tokens` into chunks of random length, never inside one of `spans`."""
    chunk_spans: list[TokenSpan] = []
    start = max_end = 0
    for span in [*spans, (len(tokens), len(tokens), 0)]:
        while (boundary := max(start + random.randint(*_CHUNK_TOKEN_RANGE), max_end)) < span[0]:
            yield tokens[start:boundary], chunk_spans
            start, chunk_spans = boundary, []
        chunk_spans.append((span[0] - start, span[1] - start, span[2]))
        max_end = max(max_end, span[1])
    if start < len(tokens):
        yield tokens[start:], chunk_spans[:-1]
