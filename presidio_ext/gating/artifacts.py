"""NLP artifacts that are computed only when they are read, and the NLP engine that yields them."""

import copy
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from typing import Any, cast

from presidio_analyzer.nlp_engine import NlpArtifacts, NlpEngine
from spacy.tokens import Doc

from spacy_piigate.batching import iter_batches

from ..fast_paths.lemmas import SparseTagger
from .batch import Batch
from .nlp_engine import NlpEngineAdapter
from .state import Context, TextState

_BATCH_TEXTS, _BATCH_CHARS = 1024, 500_000
# Worker processes start anew for each batch, so theirs are larger.
_WORKER_BATCH_FACTOR = 20
_NER_BATCH_SIZE = 256


class LazyArtifacts(NlpArtifacts):
    """`entities`, `scores` and `tokens` are stock's, as an unknown `reader` may need any label.

    Lemmas are computed without the NER. This implements the fast paths' `LemmaSource`.
    """

    def __init__(self, batch: Batch, state: TextState, reader: Any = None) -> None:
        self.batch, self.state, self.text = batch, state, state.text
        self.nlp_engine, self._reader = batch.adapter.engine, reader

    @classmethod
    def from_text(cls, adapter: NlpEngineAdapter, text: str) -> LazyArtifacts:
        batch = Batch(adapter, [text])
        return cls(batch, batch.states[0])

    def with_reader(self, recognizer: Any) -> LazyArtifacts:
        return LazyArtifacts(self.batch, self.state, recognizer)

    def __getattr__(self, name: str) -> Any:
        if name == "tokens" and getattr(self._reader, "reads_only_words", False):
            return self.get_words()
        if name in ("entities", "scores", "tokens"):
            if self._reader:
                self.state.blocker = self.state.blocker or self._reader.name
            return getattr(self.batch.get_stock_artifacts(self.state), name)
        if name == "tokens_indices" and self.batch.adapter.is_separable:
            return [token.idx for token in self.get_words()]
        if name in ("lemmas", "keywords", "tokens_indices"):
            return getattr(self.get_tagged_artifacts(), name)
        raise AttributeError(name)

    def set_context(self, context: Context) -> None:
        """Give the context that `analyze` will get, so that the batch is decided with it."""
        self.state.context, self.state.has_context = context, True

    def get_gated_artifacts(self) -> NlpArtifacts:
        """Return stock's artifacts instead if they have been computed already."""
        return self.state.stock_artifacts or self.batch.get_gated_artifacts(self.state)

    def get_tagged_artifacts(self) -> NlpArtifacts:
        return self.batch.get_tagged_artifacts(self.state)

    def get_words(self) -> Doc:
        return self.batch.get_words(self.state)

    def get_sparse_tagger(self) -> SparseTagger | None:
        is_cheaper = self.batch.gates_nlp_engine and not self.state.stock_artifacts
        return self.batch.adapter.sparse_tagger if is_cheaper else None

    def to_json(self) -> str:
        return self.get_tagged_artifacts().to_json()


def with_lazy_batches(
    engine: NlpEngine, get_adapter: Callable[[str], NlpEngineAdapter]
) -> NlpEngine:
    """Return a view of `engine` whose `process_batch` yields `LazyArtifacts`."""
    engine_class: type = type(engine)
    view: Any = object.__new__(_create_lazy_class(engine_class))
    view.__dict__ = engine.__dict__
    view.ungated_engine, view.get_adapter = engine, get_adapter
    return cast(NlpEngine, view)


@cache
def _create_lazy_class(base: type) -> type:
    """Return a subclass, as Presidio checks the class of an engine."""
    members = {
        "__slots__": ("ungated_engine", "get_adapter"),
        "__reduce_ex__": lambda view, protocol: (copy.copy, (view.ungated_engine,)),
        "process_batch": _process_batch,
    }
    return type(base.__name__, (base,), members)


def _process_batch(
    view: Any,
    texts: Iterable[Any],
    language: str,
    batch_size: int = 1,
    n_process: int = 1,
    as_tuples: bool = False,
) -> Iterator[tuple[Any, ...]]:
    adapter = view.get_adapter(language)
    items = ((str(item[0]), item[1:]) if as_tuples else (str(item), ()) for item in texts)
    options = {"batch_size": max(batch_size, _NER_BATCH_SIZE), "n_process": n_process}
    factor = 1 if n_process == 1 else _WORKER_BATCH_FACTOR
    max_texts = max(_BATCH_TEXTS * factor, batch_size)
    for group in iter_batches(items, max_texts, lambda item: len(item[0]), _BATCH_CHARS * factor):
        batch = Batch(adapter, [text for text, _ in group], options)
        for state, (text, extras) in zip(batch.states, group, strict=True):
            yield text, LazyArtifacts(batch, state), *extras
