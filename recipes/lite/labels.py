"""Combines a corpus's spans, the teachers' entities and patterns into examples.

Text with inconclusive evidence gets a `maybe_` kind, which training ignores.
"""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator
from itertools import groupby, pairwise

from spacy_piigate.gate.entities import get_entity_type
from spacy_piigate.scorers.lite.words import normalize_word

from . import gazetteer
from .corpus import Row
from .foreign import detect_foreign_kind
from .kinds import KIND_ROWS, Example
from .patterns import KindSpan, is_date_like, iter_strong_spans, iter_weak_spans
from .teachers import ANNOTATED_CORPORA, NAME_LABELS, WORD, is_confirmed, iter_labelled_words
from .vectors import load_word_vectors

_SOURCE_KINDS = {
    **dict.fromkeys(["PROP_PER", "artist", "artist_name", "audiobook_author"], "PERSON"),
    **dict.fromkeys(["address", "street_address", "postcode", "coordinate"], "street"),
    **dict.fromkeys(["PROP_FAC", "PROP_LOC", "geographic_poi"], "place"),
    **dict.fromkeys(["state", "country"], "LOCATION"),
    **dict.fromkeys(
        """object_name playlist movie_name entity_name restaurant_name track album poi song_name
        location_name business_name audiobook_name radio_name podcast_name creative-work group
        email_address PROP_VEH PROP_ORG""".split(),
        "maybe_name",
    ),
    "user_name": "handle",
}
_TOWN_LABELS = {"GPE", "PROP_GPE", "city", "place_name"}
_NAME_KINDS = ("PERSON", "town", "place", "LOCATION")
_NON_NAME_KINDS = ("ORGANIZATION", "named_body", "MISC")
_INSTITUTION = re.compile(r"(?i)hospital|clinic|center|centre|universit|college|school|county|city")

_SENTENCE_END = re.compile(r"(?<=[a-z)]{2}[.?!] )(?=[A-Z*#-])|(?<=\n)(?=.)|(?<= )(?=- \*\*|##)")
_CHAT_WORD = re.compile(r"[\w\[\]|^`-]*\w[\w\]|^`]*")
_ADDRESSEE = re.compile(r"\S+(?= ?[:,>])")
_TWEET_HANDLE = re.compile(r"@ \w+")
_BARE_HANDLE_CORPORA = ("meeting_minutes", "company_handbook", "carpentries_blog", "btc", "wnut17")
# In these corpora, a rare capitalised word may be a name even if no teacher labels it.
_NAME_DENSE_CORPORA = (
    *_BARE_HANDLE_CORPORA,
    *"wikinews craft factbook fhir_synthea gretel_pii_en nemotron_documents gsm8k".split(),
    *"forum_comments python_proposals".split(),
)
# The fast teacher labels any number in these corpora as a date.
_MACHINE_TEXT_CORPORA = ("machine_text", "aws_examples", "fhir_synthea", "rust_book")


def _label_to_kind(label: str, entity_text: str) -> str:
    if label in _SOURCE_KINDS:
        return _SOURCE_KINDS[label]
    entity = get_entity_type(label)
    if entity == "LOCATION" or label in _TOWN_LABELS:
        if gazetteer.is_region(entity_text):
            return "LOCATION"
        return "town" if label in _TOWN_LABELS or gazetteer.is_large_town(entity_text) else "place"
    if entity == "ORGANIZATION" and _INSTITUTION.search(entity_text):
        return "named_body"
    return entity if entity in KIND_ROWS else "clean"


class Labeller:
    """Propagates the strong teacher's label of a word to occurrences that it did not process."""

    def __init__(self, rows: list[Row]) -> None:
        self._votes: dict[tuple[str, str], Counter[str]] = defaultdict(Counter)
        self._counts: Counter[tuple[str, str]] = Counter()
        self._speakers: dict[str, set[str]] = defaultdict(set)
        for row in rows:
            text, corpus = row["text"], row["corpus"]
            self._counts.update((corpus, word) for word in WORD.findall(text))
            if corpus == "ubuntu_chat":
                self._speakers[row["record"]].update(text[a:b].lower() for a, b, *_ in row["spans"])
            kinds = _assign_character_kinds(text, _iter_entity_spans(row, "strong"))
            for start, end in row["read"]:
                for word in WORD.finditer(text, start, end):
                    kind = kinds[word.start()] if kinds[word.start()] in _NAME_KINDS else "clean"
                    self._votes[corpus, word[0]][kind] += 1
                    self._votes["", word[0].lower()][kind] += 1

    def label_sentences(self, row: Row) -> list[Example]:
        """Return the labelled sentences and lines of `row`."""
        text = row["text"]
        kinds = _assign_character_kinds(text, self._iter_spans(row))
        boundaries = [0, *(match.start() for match in _SENTENCE_END.finditer(text)), len(text)]
        return [
            [(text[a:b], kind)]
            if (kind := detect_foreign_kind(text[a:b]))
            else _group_by_kind(text[a:b], kinds[a:b])
            for a, b in pairwise(boundaries)
            if a < b
        ]

    def _iter_spans(self, row: Row) -> Iterator[KindSpan]:
        """Yield the labelled spans of `row`. Later spans override earlier ones."""
        text, corpus = row["text"], row["corpus"]
        fast_spans = list(_iter_entity_spans(row, "fast"))
        yield from (
            span for span in _iter_entity_spans(row, "strong") if span[2] in _NON_NAME_KINDS
        )
        yield from (span for span in fast_spans if span[2] not in _NAME_KINDS)
        for match, label in iter_labelled_words(row):
            is_negation = text.startswith(("'t", "\u2019t"), match.end())
            if not is_negation and (kind := self._classify_word(corpus, match[0], label)):
                yield *match.span(), kind
        yield from (span for span in _iter_entity_spans(row, "strong") if span[2] in _NAME_KINDS)
        for start, end, kind in fast_spans:
            if kind == "LOCATION" and gazetteer.is_country_initials(text[start:end]):
                yield start, end, kind
            if (
                kind == "DATE_TIME"
                and corpus in _MACHINE_TEXT_CORPORA
                and not is_date_like(text[start:end])
            ):
                yield start, end, "generated"
        yield from iter_weak_spans(text, is_pii_dense=corpus == "nemotron_documents")
        yield from self._iter_handle_spans(row)
        for start, end, label, counts in row["spans"]:
            kind = _label_to_kind(label, text[start:end])
            # Some sources mark "the Borrower" and "mom" as persons.
            if kind == "PERSON" and not counts and label not in _SOURCE_KINDS:
                kind = "clean" if counts is False else "maybe_name"
            if kind not in ("clean", "DATE_TIME") and (
                kind != "MISC" or (start, end, "NRP") not in fast_spans
            ):
                yield start, end, kind
        yield from iter_strong_spans(text)

    def _iter_handle_spans(self, row: Row) -> Iterator[KindSpan]:
        """Yield handle spans. The chat corpus labels only some of those that start a message."""
        text = row["text"]
        if row["corpus"] in ("btc", "wnut17"):
            yield from ((*match.span(), "handle") for match in _TWEET_HANDLE.finditer(text))
        if row["corpus"] != "ubuntu_chat":
            return
        if (opening := _ADDRESSEE.match(text)) and load_word_vectors().get_rank(opening[0]) > 8000:
            yield *opening.span(), "maybe_name"
        for word in _CHAT_WORD.finditer(text):
            if word[0].lower() in self._speakers[row["record"]]:
                rank = load_word_vectors().get_rank(word[0])
                if rank > 30000 or load_word_vectors().is_proper(word[0]):
                    yield *word.span(), "handle" if rank > 30000 else "maybe_name"

    def _classify_word(self, corpus: str, word: str, label: str | None) -> str | None:
        """Return the kind of `word`, or None to keep the fast teacher's label unless a name."""
        vectors, is_flagged = load_word_vectors(), label in NAME_LABELS
        is_proper, is_unknown = vectors.is_proper(word), normalize_word(word) not in vectors.lexicon
        if label in ("DATE", "TIME", "NORP"):
            return None
        if word.islower() and not (
            is_flagged or is_proper or (is_unknown and corpus in _BARE_HANDLE_CORPORA)
        ):
            return None
        if is_confirmed(word, label):
            return "PERSON" if label == "PERSON" else "LOCATION"
        if is_proper and len(word) > 3 and gazetteer.is_region(word):
            return "LOCATION" if is_flagged or label is None else "maybe_name"
        is_listed = word.title() in gazetteer.load_known_names()
        corpus_votes = self._votes.get((corpus, word))
        votes = corpus_votes or self._votes.get(("", word.lower()))
        if not votes:
            is_rare = (
                corpus in _NAME_DENSE_CORPORA
                and corpus not in ANNOTATED_CORPORA
                and self._counts[corpus, word] < 4
            )
            is_ambiguous = (
                is_flagged or (is_proper and is_listed) or ((is_proper or is_unknown) and is_rare)
            )
            return "maybe_name" if is_ambiguous else None
        kind, vote_count = votes.most_common(1)[0]
        vote_ratio = vote_count / votes.total()
        if kind == "clean":
            # One vote cannot rule out an unknown word, and a few cannot rule out a listed name.
            is_uncertain = (is_proper and is_listed and vote_count < 10) or (
                is_flagged and is_unknown and vote_count < 2
            )
            return (
                "maybe_name"
                if is_uncertain or (vote_ratio < 0.9 and (is_flagged or is_proper))
                else None
            )
        if not (is_flagged or is_proper or is_unknown):
            return "maybe_name" if corpus_votes and not word.islower() else None
        return (
            kind
            if corpus_votes and vote_ratio > 0.9 and (is_proper or is_unknown)
            else "maybe_name"
        )


def _iter_entity_spans(row: Row, teacher: str) -> Iterator[KindSpan]:
    for start, end, label in row[teacher]:
        entity_text = row["text"][start:end]
        kind = _label_to_kind(label, entity_text)
        if kind == "PERSON":
            end = start + len(re.sub(r"['\u2019]s?$", "", entity_text))
        yield start, end, kind


def _assign_character_kinds(text: str, spans: Iterator[KindSpan]) -> list[str]:
    kinds = ["clean"] * len(text)
    for start, end, kind in spans:
        kinds[start:end] = [kind] * len(kinds[start:end])
    return kinds


def _group_by_kind(text: str, kinds: list[str]) -> Example:
    pieces, start = [], 0
    for kind, run in groupby(kinds):
        end = start + len(list(run))
        pieces.append((text[start:end], kind))
        start = end
    return pieces
