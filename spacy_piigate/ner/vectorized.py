"""spaCy's greedy NER with the same results, but for all tokens at once and with no docs.

Its state has three features: this token, the open entity's first token, and the token before. With
no entity open the last two are padding, so one product says which tokens would open an entity.
Those advance together, and are kept from left to right where they do not overlap.
"""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
from spacy.attrs import IS_SPACE
from spacy.pipeline import EntityRecognizer

from .embedder import Embedder
from .graph import CompiledLayers, Graph
from .tokens import TokenRuns, TokenSpan, to_token_indices

# The offsets from its first token at which every open entity is tested for its end, in rounds.
_PARALLEL_OFFSETS = np.arange(1, 4), np.arange(4, 16)
# Longer entities are measured one at a time, or an endless one would take quadratic time.
_LONG_ENTITY_BLOCK = 128
# The score of a move that the model was never trained on: the last resort, as in spaCy.
_UNSEEN = -1e30


class VectorizedNer:
    def __init__(self, ner: Any, embedder: Embedder) -> None:
        self._embedder = embedder
        _, self._lower, self._upper = ner.model.layers
        names = [ner.moves.get_class_name(move) for move in range(ner.moves.n_moves)]
        self._labels = [name[2:] for name in names]
        self._unseen = sorted(ner.model.attrs["unseen_classes"])
        # "U-", with no label, is only for tokens that an earlier component blocked.
        self._begins, self._units = (
            np.array([name.startswith(kind) and len(name) > 2 for name in names])
            for kind in ("B-", "U-")
        )
        self._outside = names.index("O")
        self._is_idle_move = self._begins | self._units | (np.array(names) == "O")
        self._end_penalties = np.where(self._begins, -np.inf, 0)
        self._compiled = CompiledLayers([self._lower, self._upper], self._compile)
        # For a move that begins an entity: the moves that go on with it and that end it.
        move_indices = {name: move for move, name in enumerate(names)}
        self._inside, self._last = (
            np.array([move_indices.get(kind + label, -1) for label in self._labels])
            for kind in ("I-", "L-")
        )

    @classmethod
    def from_component(cls, ner: Any) -> VectorizedNer | None:
        """None unless it is built as in spaCy's stock models."""
        model = ner.model
        is_stock = (
            type(ner) is EntityRecognizer
            and ner.cfg["beam_width"] == 1
            and model.attrs.get("has_upper")
            and model.layers[1].get_dim("nF") == 3
            and model.layers[1].has_param("W")
        )
        embedder = Embedder.from_model(model.layers[0], ner.vocab) if is_stock else None
        return cls(ner, embedder) if embedder else None

    def predict(self, jobs: Sequence[TokenRuns]) -> list[list[TokenSpan]]:
        """Return the entities in each job's runs, which must hold no preset entity."""
        columns, rows, tables, starts = [*self._embedder.columns, IS_SPACE], [], [], []
        for tokens, runs in jobs:
            rows.append(to_token_indices(runs))
            tables.append(tokens.get_attributes(columns)[rows[-1]])
            starts.append(tokens.sentence_starts[rows[-1]])
        token_indices = np.concatenate(rows)
        job_indices = np.arange(len(jobs)).repeat(list(map(len, rows)))
        # No entity goes on past the end of a doc, a run or a sentence.
        is_end = np.ones(len(token_indices), bool)
        is_end[:-1] = job_indices[1:] != job_indices[:-1]
        is_end[:-1] |= (token_indices[1:] != token_indices[:-1] + 1) | (
            np.concatenate(starts)[1:] == 1
        )
        is_space = np.concatenate([table[:, -1] for table in tables]) > 0
        vectors = self._embedder.embed([table[:, :-1] for table in tables])
        spans: list[list[TokenSpan]] = [[] for _ in jobs]
        for start, length, move in self._decode(vectors, is_space, is_end):
            first = int(token_indices[start])
            spans[job_indices[start]].append(TokenSpan(first, first + length, self._labels[move]))
        return spans

    def _decode(self, vectors: Any, is_space: Any, is_end: Any) -> Iterator[tuple[int, int, int]]:
        """Yield each entity's first row, its length, and the move that opened it."""
        score_idle, score_open = self._compiled.get_current()
        scores = score_idle(states=vectors)
        scores[is_end] += self._end_penalties
        moves = scores.argmax(axis=1)
        moves[is_space] = self._outside
        starts = (moves != self._outside).nonzero()[0]

        def measure(firsts: Any, offsets: Any) -> Any:
            """Return the length of each entity that ends at one of `offsets`, and 0 for others."""
            rows = np.minimum(firsts[:, None] + offsets, len(vectors) - 1)
            features = np.empty((*rows.shape, 3), np.intp)
            features[..., 0], features[..., 1], features[..., 2] = rows, firsts[:, None], rows - 1
            scores = score_open(states=vectors[features].reshape(rows.size, -1))
            scores, indices = scores.reshape(*rows.shape, -1), np.arange(len(firsts))
            inside, last = self._inside[moves[firsts]], self._last[moves[firsts]]
            is_last = is_end[rows] | (scores[indices, :, inside] < scores[indices, :, last])
            return is_last.any(axis=1) * (offsets[is_last.argmax(axis=1)] + 1)

        lengths = self._units[moves[starts]].astype(np.intp)
        for offsets in _PARALLEL_OFFSETS:
            if len(still_open := (lengths == 0).nonzero()[0]):
                lengths[still_open] = measure(starts[still_open], offsets)
        covered_end = 0
        for start, length in zip(starts.tolist(), lengths.tolist(), strict=True):
            if start >= covered_end:
                offsets = _PARALLEL_OFFSETS[-1]
                while not length:
                    offsets = offsets[-1] + 1 + np.arange(_LONG_ENTITY_BLOCK)
                    length = measure(np.array([start]), offsets).item()
                covered_end = start + length
                yield start, length, moves[start]

    def _compile(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        """Return the scorers of moves with no entity open, and with one open."""
        weights, bias, padding = map(self._lower.get_param, ("W", "b", "pad"))
        idle_bias = bias + padding[0, 1] + padding[0, 2]
        return (
            self._compile_scorer(weights[0], idle_bias, np.where(self._is_idle_move, 0, -np.inf)),
            self._compile_scorer(np.concatenate(weights, axis=-1), bias, 0),
        )

    def _compile_scorer(self, weights: Any, bias: Any, penalties: Any) -> Callable[..., Any]:
        graph, output_bias = Graph(), self._upper.get_param("b").copy()
        output_bias[self._unseen] = _UNSEEN
        output_bias += penalties
        hidden = graph.apply_maxout(graph.add_input("states"), weights, bias)
        output_weights = self._upper.get_param("W")
        return graph.compile(graph.apply("Gemm", hidden, output_weights, output_bias, transB=1))
