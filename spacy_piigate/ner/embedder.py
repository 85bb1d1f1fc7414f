"""spaCy's stock convolutional embedder on plain arrays: the same vectors, in less time."""

import re
from collections.abc import Callable, Sequence
from itertools import repeat
from typing import Any

import numpy as np
from spacy.attrs import IDS
from spacy.pipeline import Tok2Vec
from spacy.tokens import Doc
from spacy.vocab import Vocab
from thinc.api import NumpyOps

from .graph import CompiledLayers, Graph

# A model's name spells out its layers. This is MultiHashEmbed under MaxoutWindowEncoder.
_STOCK_LAYERS = re.compile(
    r"extract_features>>list2ragged>>with_array\((ints-getitem>>hashembed\|?)+\)(\|static_vectors)?"
    r">>with_array\(maxout>>layernorm>>dropout\)>>ragged2list"
    r">>with_array\((residual\(expand_window>>maxout>>layernorm>>dropout\)(>>)?)+\)"
    r"(>>list2array>>linear)?"
)
# The first layer depends on the word alone, so it runs once for each distinct word in a block.
_WORD_BLOCK_TOKENS = 8192
# The values of this many tokens fit a CPU's caches.
_CONVOLUTION_BLOCK_TOKENS = 256
# `HashEmbed` sums this many rows for each word.
_HASH_COUNT = 4
_OPS = NumpyOps()


class Embedder:
    def __init__(self, model: Any, vocab: Vocab) -> None:
        self._vocab: Any = vocab
        layers: dict[str, list[Any]] = {}
        for node in model.walk(order="dfs_pre"):
            layers.setdefault(node.name, []).append(node)
        self._tables, self._static = layers["hashembed"], layers.get("static_vectors")
        self._mix, *self._convolutions = zip(layers["maxout"], layers["layernorm"], strict=True)
        self._window = layers["expand_window"][0].attrs["window_size"]
        self._receptive_field = self._window * len(self._convolutions)
        self._projections = layers.get("linear", [])
        vector_key = getattr(vocab.vectors, "attr", "ORTH")
        columns = [*layers["extract_features"][0].attrs["columns"], vector_key]
        self.columns: Any = [IDS.get(str(column).upper(), column) for column in columns]
        self._word_hash = np.random.default_rng(0).integers(2**62, size=len(self.columns)) * 2 + 1
        self._seeds = [(table.attrs["column"], table.attrs["seed"]) for table in self._tables]
        self._compiled = CompiledLayers(model.walk(), self._compile)

    @classmethod
    def from_model(cls, model: Any, vocab: Vocab) -> Embedder | None:
        """None for any other architecture, a model on a GPU, or vectors that are not a table."""
        if type(model.ops) is not NumpyOps or not _STOCK_LAYERS.fullmatch(model.name):
            return None
        is_table = getattr(vocab.vectors, "mode", None) == "default" and vocab.vectors.size
        return cls(model, vocab) if is_table or "static_vectors" not in model.name else None

    def __call__(self, doc: Doc) -> Doc:
        """As a `tok2vec` component, for the listeners after it."""
        return self.pipe([doc])[0]

    def pipe(self, docs: list[Doc], **_: Any) -> list[Doc]:
        if filled := [doc for doc in docs if len(doc)]:
            vectors = self.embed([doc.to_array(self.columns) for doc in filled])
            for doc in filled:
                doc.tensor, vectors = vectors[: len(doc)], vectors[len(doc) :]
        return docs

    def embed(self, texts: Sequence[Any]) -> Any:
        """Return a row for each token. Each text is an array of its tokens' `columns`."""
        embed_words, convolve = self._compiled.get_current()
        table, margin = np.concatenate(texts), self._receptive_field
        # As in spaCy, rows of zeros stand before and after each text.
        gaps = np.arange(len(texts)).repeat([len(text) for text in texts]) * margin
        positions = np.arange(len(table)) + gaps
        hashes, blocks = table.view(np.int64) @ self._word_hash, []
        for start in range(0, len(table), _WORD_BLOCK_TOKENS):
            first = max(start - margin, 0)
            part = slice(first, start + _WORD_BLOCK_TOKENS + margin)
            _, distinct, words = np.unique(hashes[part], return_index=True, return_inverse=True)
            embedded = embed_words(**self._look_up_words(table[part][distinct]))
            rows = positions[part] - positions[first]
            padded = np.zeros((rows[-1] + 1 + 2 * margin, embedded.shape[1]), np.float32)
            padded[rows + margin] = embedded[words]
            convolved = [
                convolve(rows=padded[offset : offset + _CONVOLUTION_BLOCK_TOKENS + 2 * margin])
                for offset in range(0, rows[-1] + 1, _CONVOLUTION_BLOCK_TOKENS)
            ]
            blocks.append(np.concatenate(convolved)[rows[start - first :][:_WORD_BLOCK_TOKENS]])
        return np.concatenate(blocks)

    def _look_up_words(self, table: Any) -> dict[str, Any]:
        """Return the inputs of the first graph for each row of `table`."""
        ids = np.ascontiguousarray(table.T)
        hashes = [_OPS.hash(ids[column], seed) for column, seed in self._seeds]
        inputs = {"hashes": np.concatenate(hashes, axis=1, dtype=np.int64)}
        if self._static:
            vectors = self._vocab.vectors
            rows = np.fromiter(map(vectors.key2row.get, ids[-1].tolist(), repeat(-1)), np.intp)
            inputs["vectors"] = np.asarray(vectors.data[rows], np.float32)
            inputs["vectors"][rows < 0] = 0
        return inputs

    def _compile(self) -> tuple[Callable[..., Any], Callable[..., Any]]:
        return self._compile_word_layer(), self._compile_convolutions()

    def _compile_word_layer(self) -> Callable[..., Any]:
        graph, tables = Graph(), [layer.get_param("E") for layer in self._tables]
        sizes, width = np.array([len(table) for table in tables]), tables[0].shape[1]
        keys = graph.apply("Mod", graph.add_input("hashes", np.int64), sizes.repeat(_HASH_COUNT))
        keys = graph.apply("Add", keys, (sizes.cumsum() - sizes).repeat(_HASH_COUNT))
        keys = graph.apply("Reshape", keys, [-1, _HASH_COUNT])
        columns = (graph.apply("Gather", keys, index, axis=1) for index in range(_HASH_COUNT))
        table = graph.add_constant(np.concatenate(tables))
        rows = graph.apply("Sum", *(graph.apply("Gather", table, column) for column in columns))
        rows = graph.apply("Reshape", rows, [-1, len(tables) * width])
        if self._static:
            weights = self._static[0].get_param("W")
            projected = graph.apply("Gemm", graph.add_input("vectors"), weights, transB=1)
            rows = graph.apply("Concat", rows, projected, axis=1)
        return graph.compile(graph.apply_normalized_maxout(rows, *self._mix))

    def _compile_convolutions(self) -> Callable[..., Any]:
        """Compile a graph whose output lacks the receptive field at each end of its input."""
        graph, window = Graph(), self._window
        rows = graph.add_input("rows")
        for layers in self._convolutions:
            shifted = [
                graph.apply("Slice", rows, [shift], [shift - 2 * window or np.iinfo(np.int64).max])
                for shift in range(2 * window + 1)
            ]
            values = graph.apply_normalized_maxout(graph.apply("Concat", *shifted, axis=1), *layers)
            rows = graph.apply("Add", shifted[window], values)
        for layer in self._projections:
            rows = graph.apply_affine(rows, layer)
        return graph.compile(rows)


def vectorize_tok2vec(component: Any) -> Any:
    """Return an `Embedder` in place of a stock `tok2vec`, and any other component as it is."""
    is_stock = type(component) is Tok2Vec
    return (is_stock and Embedder.from_model(component.model, component.vocab)) or component
