"""Model labels: `en_core_web_lg` labels all text, and `en_core_web_trf` the ambiguous words."""

import re
from collections import Counter
from collections.abc import Iterator
from functools import cache
from pathlib import Path

import spacy
import transformers
from thinc.api import NumpyOps, set_current_ops

from spacy_piigate.gate.entities import get_entity_type
from spacy_piigate.ranges import Range
from spacy_piigate.tasks.learn.loop import select_autocast

from . import gazetteer
from .corpus import Row, load_or_compute, load_rows, sample_corpus
from .vectors import load_word_vectors

NAME_LABELS = {"PERSON", "GPE", "LOC", "FAC"}
_BERT_TYPES = ("PERSON", "LOCATION", "ORGANIZATION")
WORD = re.compile(r"[^\W\d_]{2,}")
# The strong teacher is 25 times slower, so it gets only this many occurrences of each ambiguous
# word per corpus.
_MAX_OCCURRENCES = 2
_CONTEXT_CHARS = 36
# These corpora already have name annotations.
ANNOTATED_CORPORA = (
    "btc",
    "wnut17",
    "wikigold",
    "litbank",
    "restaurant8k",
    "nlupp",
    "snips",
    "slurp_hwu",
)
# Thousands of cited authors, generated patients and remote places add little for their cost.
_EXCLUDED_CORPORA = ("factbook", "fhir_synthea", "gretel_pii_en")


@cache
def _load_teacher(name: str) -> spacy.Language:
    # NumPy's matrix products are faster than spaCy's bundled BLIS.
    set_current_ops(NumpyOps(use_blis=False))
    return spacy.load(name, enable=["transformer", "ner"] if name.endswith("trf") else ["ner"])


def run_fast_teacher(path: Path, work_directory: Path) -> list[Row]:
    """Return the passages of `path`, each with the fast teacher's entities under `fast`."""

    def label_rows() -> Iterator[Row]:
        rows = sample_corpus(path)
        docs = _load_teacher("en_core_web_lg").pipe((row["text"] for row in rows), batch_size=64)
        for row, doc in zip(rows, docs, strict=True):
            yield {**row, "fast": [[e.start_char, e.end_char, e.label_] for e in doc.ents]}

    return load_or_compute(work_directory / "fast" / path.parent.name / path.name, label_rows)


def run_baselines(path: Path, work_directory: Path) -> list[Row]:
    """Return the rows of `path`, with the entities of the baseline models `lg` and `bert`.

    `bert` is slow, so it runs only on rows with a labelled person, location or organization.
    """

    def label_rows() -> list[Row]:
        rows = load_rows(path)
        docs = _load_teacher("en_core_web_lg").pipe(row["text"] for row in rows)
        for row, doc in zip(rows, docs, strict=True):
            row.update(lg=[[e.start_char, e.end_char, e.label_] for e in doc.ents], bert=[])
        named_rows = [
            row
            for row in sorted(rows, key=lambda row: len(row["text"]))
            if any(get_entity_type(span["label"]) in _BERT_TYPES for span in row["spans"] or ())
        ]
        bert = transformers.pipeline(
            "token-classification", "dslim/bert-base-NER", aggregation_strategy="max"
        )
        predictions = bert([row["text"] for row in named_rows], batch_size=32) if named_rows else []
        for row, entities in zip(named_rows, predictions, strict=True):
            row["bert"] = [[int(e["start"]), int(e["end"]), e["entity_group"]] for e in entities]
        return rows

    return load_or_compute(work_directory / "baselines" / path.name, label_rows)


def is_confirmed(word: str, label: str | None) -> bool:
    """Return whether the gazetteer confirms `label`, so that the strong teacher is not needed."""
    if not word.istitle() or len(word) < 4 or not load_word_vectors().is_proper(word):
        return False
    if label == "PERSON":
        return word in gazetteer.load_english_first_names()
    return label in NAME_LABELS and gazetteer.is_region(word)


def iter_labelled_words(row: Row) -> Iterator[tuple[re.Match[str], str | None]]:
    """Yield each word of `row` with the fast teacher's label."""
    labels = {offset: label for start, end, label in row["fast"] for offset in range(start, end)}
    return ((match, labels.get(match.start())) for match in WORD.finditer(row["text"]))


def run_teachers(path: Path, work_directory: Path) -> list[Row]:
    """Return fast-labelled rows with the strong teacher's input (`read`) and output (`strong`)."""

    def label_rows() -> list[Row]:
        rows = [{**row, "read": [], "strong": []} for row in run_fast_teacher(path, work_directory)]
        if path.name.startswith(ANNOTATED_CORPORA + _EXCLUDED_CORPORA):
            return rows
        jobs = sorted(_iter_ambiguous_ranges(rows), key=lambda job: job[1][1] - job[1][0])
        texts = (row["text"][start:end] for row, (start, end) in jobs)
        with select_autocast():
            docs = _load_teacher("en_core_web_trf").pipe(texts, batch_size=48)
            for (row, (start, end)), doc in zip(jobs, docs, strict=True):
                row["read"].append([start, end])
                row["strong"] += [
                    [start + e.start_char, start + e.end_char, e.label_] for e in doc.ents
                ]
        return rows

    return load_or_compute(work_directory / "strong" / path.name, label_rows)


def _iter_ambiguous_ranges(rows: list[Row]) -> Iterator[tuple[Row, Range]]:
    """Yield ranges around words that are labelled as a name or place, or are listed as one."""
    occurrences: Counter[str] = Counter()
    lowercase_counts = Counter(w for row in rows for w in WORD.findall(row["text"]) if w.islower())
    for row in rows:
        ambiguous = [
            match
            for match, label in iter_labelled_words(row)
            if occurrences[word := match[0]] < _MAX_OCCURRENCES
            and (
                label in NAME_LABELS
                or (word in gazetteer.load_known_names() and lowercase_counts[word.lower()] < 3)
            )
            and not is_confirmed(word, label)
            and not any(start <= match.start() < end for start, end, *_ in row["spans"])
        ]
        occurrences.update({match[0] for match in ambiguous})
        text, ranges = row["text"], list[Range]()
        for match in ambiguous:
            start = text.rfind(" ", 0, max(match.start() - _CONTEXT_CHARS, 0)) + 1
            end = f"{text} ".find(" ", min(match.end() + _CONTEXT_CHARS, len(text)))
            start = max(start, match.start() - 2 * _CONTEXT_CHARS)
            if ranges and start <= ranges[-1][1]:
                start = ranges.pop()[0]
            ranges.append((start, min(end, match.end() + 2 * _CONTEXT_CHARS)))
        yield from ((row, span) for span in ranges)
