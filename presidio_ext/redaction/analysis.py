"""Analyzes texts of any length in batches of bounded size."""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from presidio_analyzer import AnalyzerEngine, RecognizerResult
from presidio_analyzer.text_normalizers import NoOpTextNormalizer

from spacy_piigate import GateError
from spacy_piigate.batching import iter_batches
from spacy_piigate.data.cells import to_valid_unicode
from spacy_piigate.data.formats.text import OVERLAP_CHARS
from spacy_piigate.ranges import iter_passages

from ..gating.artifacts import LazyArtifacts

BATCH_SIZE = 64
# spaCy's memory grows with a batch's characters, by about 4 kB each.
BATCH_TEXTS, BATCH_CHARS = 1024, 64_000
_CHUNK_CHARS = 20_000


class _Chunk(NamedTuple):
    """`text` starts at `offset`, and has a margin around `start` to `end`."""

    text_index: int
    text: str
    offset: int
    start: int
    end: int


def check_language(analyzer: AnalyzerEngine, language: str) -> None:
    if language not in analyzer.supported_languages:
        raise GateError(
            f"The analyzer has no language {language!r}. Use one of {analyzer.supported_languages}."
        )


def analyze_texts(
    analyzer: AnalyzerEngine,
    texts: Sequence[str],
    language: str,
    contexts: Sequence[Sequence[str]] | None = None,
    **request: Any,
) -> list[list[RecognizerResult]]:
    """Return the results for each text. `request` holds further arguments of `analyze`."""
    check_language(analyzer, language)
    results: list[list[RecognizerResult]] = [[] for _ in texts]
    # Results that cross a chunk boundary, which the next chunk finds again.
    crossing: set[tuple[int, int, int, str]] = set()
    for batch in iter_batches(_iter_chunks(texts), BATCH_TEXTS, lambda c: len(c.text), BATCH_CHARS):
        inputs, normalizer = [chunk.text for chunk in batch], analyzer.text_normalizer
        if type(normalizer) is not NoOpTextNormalizer:
            inputs = [normalizer.normalize(text, language).text for text in inputs]
        processed = analyzer.nlp_engine.process_batch(inputs, language, batch_size=BATCH_SIZE)
        rows = [
            (chunk, artifacts, list(contexts[chunk.text_index]) if contexts else None)
            for chunk, (_, artifacts) in zip(batch, processed, strict=True)
        ]
        for _, artifacts, context in rows:
            if isinstance(artifacts, LazyArtifacts):
                artifacts.set_context(context)
        for (index, text, offset, start, end), artifacts, context in rows:
            for result in analyzer.analyze(
                text, language, nlp_artifacts=artifacts, context=context, **request
            ):
                result.start, result.end = result.start + offset, result.end + offset
                key = (index, result.start, result.end, result.entity_type)
                if result.end > start and result.start < end and key not in crossing:
                    results[index].append(result)
                    if result.end > end:
                        crossing.add(key)
    return results


def _iter_chunks(texts: Sequence[str]) -> Iterator[_Chunk]:
    for index, text in enumerate(texts):
        boundaries = [len(text)]
        if len(text) > _CHUNK_CHARS:
            boundaries = [
                end for _, end in iter_passages(text, _CHUNK_CHARS, heading_chars=_CHUNK_CHARS)
            ]
        for start, end in pairwise([0, *boundaries]):
            offset = max(start - OVERLAP_CHARS, 0)
            yield _Chunk(
                index, to_valid_unicode(text[offset : end + OVERLAP_CHARS]), offset, start, end
            )
