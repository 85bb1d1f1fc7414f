"""The infinite stream of training examples: augmented corpus text, and generated text."""

import random
from collections import Counter, defaultdict
from collections.abc import Callable, Iterator
from functools import partial

from . import values
from .augmentation import apply_random_style, augment_piece, format_as_sentence
from .corpus import Row
from .foreign import generate_foreign_text
from .grammar import expand
from .kinds import Example, join_text
from .labels import Labeller
from .records import generate_hl7_segment, generate_log_lines, generate_record
from .vectors import load_word_vectors

# A corpus's sampling weight is its size to the power 0.4, times this factor.
_WEIGHT_FACTORS = {
    **dict.fromkeys(["btc", "wnut17", "mts_dialog", "nemotron_documents", "ubuntu_chat"], 2.2),
    "forum_comments": 3,
    **dict.fromkeys(["oasst_answers", "restaurant8k", "wikigold", "wikinews", "sec_filings"], 1.6),
    **dict.fromkeys(["factbook", "fhir_synthea", "aws_examples", "meeting_minutes"], 0.5),
}
_CORPUS_WEIGHT = 72
# Conversational corpora, which fill the chat, transcript and e-mail templates.
_DIALOGUE_CORPORA = """ubuntu_chat banking77 clinc150 restaurant8k taskmaster wnut17
company_handbook oasst_answers litbank forum_comments meeting_speech""".split()


def _generate_sentence(rule: str) -> Example:
    return apply_random_style(format_as_sentence(expand(rule)))


_GENERATORS: list[tuple[float, Callable[[], Example]]] = [
    (11, partial(_generate_sentence, "{personal}")),
    (10, partial(_generate_sentence, "{everyday}")),
    (3, partial(_generate_sentence, "{disguised}")),
    (2.5, partial(_generate_sentence, "{clinical}")),
    (2.5, partial(_generate_sentence, "{business}")),
    (5, lambda: apply_random_style(generate_record(with_pii=random.random() < 0.5))),
    (0.3, lambda: generate_hl7_segment(with_pii=random.random() < 0.6)),
    (2.5, generate_log_lines),
    (3, lambda: apply_random_style(generate_foreign_text())),
]
_TEMPLATES = [(2.5, "{chat}"), (1.5, "{transcript}"), (3, "{mail}")]


class ExampleStream:
    def __init__(self, rows: list[Row]) -> None:
        labeller = Labeller(rows)
        self._passages: dict[str, list[list[Example]]] = defaultdict(list)
        for row in rows:
            self._passages[row["corpus"]].append(labeller.label_sentences(row))
        self._dialogue_corpora = [
            corpus for corpus in _DIALOGUE_CORPORA if corpus in self._passages
        ]
        self._collect_corpus_words()

    def _collect_corpus_words(self) -> None:
        """Add the corpora's names, group words and handles to the lists in `values`."""
        vectors = load_word_vectors()
        word_counts = Counter(
            (word, kind)
            for passages in self._passages.values()
            for sentences in passages
            for sentence in sentences
            for text, kind in sentence
            if kind in ("PERSON", "NRP", "handle")
            for word in text.split()
        )
        for (word, kind), count in word_counts.items():
            if kind == "handle":
                values.corpus_handles.append(word.lstrip("@"))
            elif not (word.isalpha() and word.istitle() and len(word) > 2):
                continue
            elif kind == "NRP":
                values.corpus_groups += [word] * (count > 1 and vectors.is_proper(word))
            elif vectors.is_proper(word):
                values.corpus_names += [word] * min(count, 4)
            elif count >= 3 and vectors.get_rank(word) > 2500:
                values.corpus_wordlike_names += [word] * min(count, 30)

    def __iter__(self) -> Iterator[Example]:
        sizes = {
            corpus: sum(map(len, passages)) ** 0.4 * _WEIGHT_FACTORS.get(corpus, 1)
            for corpus, passages in self._passages.items()
        }
        weights, sources = zip(
            *_GENERATORS,
            *((weight, partial(self._fill_template, rule)) for weight, rule in _TEMPLATES),
            *(
                (_CORPUS_WEIGHT * size / sum(sizes.values()), partial(self._sample_excerpt, corpus))
                for corpus, size in sizes.items()
            ),
            strict=True,
        )
        while True:
            for generate in random.choices(sources, weights, k=1000):
                example = generate()
                if random.random() < 0.08:
                    parts = [example, self._sample_excerpt(random.choice(list(sizes)))]
                    random.shuffle(parts)
                    separator = (random.choice([" ", " ", "\n", "\n\n"]), "clean")
                    example = [*parts[0], separator, *parts[1]]
                if join_text(example).strip():
                    yield example

    def _sample_excerpt(self, corpus: str, max_sentences: int = 100) -> Example:
        sentences = random.choice(self._passages[corpus])
        count = min(random.choice([1, 1, 1, 2, 3, len(sentences)]), max_sentences)
        start = random.randint(0, max(len(sentences) - count, 0))
        pieces = [
            new_piece
            for sentence in sentences[start : start + count]
            for piece in sentence
            for new_piece in augment_piece(piece)
        ]
        return apply_random_style([*pieces[:-1], (pieces[-1][0].rstrip(), pieces[-1][1])])

    def _fill_template(self, rule: str) -> Example:
        """Expand `rule`, and fill its excerpt slots with corpus sentences."""
        return [
            piece
            for text, kind in expand(rule)
            for piece in (
                self._sample_excerpt(random.choice(self._dialogue_corpora), 1)
                if kind == "excerpt"
                else [(text, kind)]
            )
        ]


def iter_generated_examples() -> Iterator[Example]:
    while True:
        yield random.choice(_GENERATORS)[1]()
