"""Calls a target as spaCy would, after the components that it needs, on excerpts or whole docs."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from typing import Any

from spacy.pipeline import Tok2Vec
from spacy.tokens import Doc

from ..batching import estimate_piece_count, iter_batches, iter_transformer_batches
from . import curated
from .doc_state import add_notes, get_notes
from .labels import LabelFilter
from .pipeline_info import Component, Target
from .tokens import DocExcerpt, TokenRuns, TokenSpan

# A batch of this many tokens fits a CPU's caches.
_BATCH_TOKENS = 2048
# The curated transformer splits this many into its own batches.
_CURATED_BATCH_TOKENS = 8192


class ExcerptDroppedError(Exception):
    """An error handler dropped an excerpt. The docs are then processed whole, as in stock."""


@dataclass(frozen=True)
class RunOptions:
    unit: str
    label_filter: LabelFilter
    ner_dtype: str | None = None
    # The components that find sentence starts, if they were removed from the pipeline.
    segmenters: Sequence[Component] = ()
    on_error: Callable[[], None] | None = None


@dataclass
class ComponentCaller:
    """`deferred` names the embedders that have not run yet. `settings` are the target's own."""

    target: Target
    deferred: Collection[str]
    options: RunOptions
    settings: dict[str, Any]

    def predict(self, jobs: Sequence[TokenRuns]) -> list[list[TokenSpan]]:
        """Return the entities in each job's runs. spaCy does what `VectorizedNer` cannot."""
        vectorized = None if self.settings else self.target.vectorized
        spans: dict[int, list[TokenSpan]] = {}
        plain = {
            i: job for i, job in enumerate(jobs) if vectorized and not job[0].has_preset(job[1])
        }
        if vectorized and plain:
            spans.update(zip(plain, vectorized.predict([*plain.values()]), strict=True))
        if rest := {
            index: DocExcerpt(*job) for index, job in enumerate(jobs) if index not in spans
        }:
            for index, result in zip(rest, self.run_on_excerpts([*rest.values()]), strict=True):
                spans[index] = rest[index].get_entities(result)
        return [spans[index] for index in range(len(jobs))]

    def run_on_excerpts(self, excerpts: list[DocExcerpt]) -> list[Doc]:
        docs = [excerpt.doc for excerpt in excerpts]
        # A shared tok2vec has run already, and the excerpts carry its rows.
        for component in self._get_dependencies(include_transformers=True).values():
            apply_component(component, docs, {})
        results = apply_component(self.target.component, docs, self.settings)
        if any(result is None for result in results):
            raise ExcerptDroppedError
        return results

    def run_on_docs(self, docs: list[Doc]) -> list[Doc | None]:
        for name, component in self._get_dependencies(include_transformers=False).items():
            # Another target may have needed it first.
            pending = [doc for doc in docs if name not in get_notes(doc, "has_run")]
            apply_component(component, pending, {})
            for doc in pending:
                add_notes(doc, "has_run", name)
        return apply_component(self.target.component, docs, self.settings)

    def _get_dependencies(self, include_transformers: bool) -> dict[str, Any]:
        embedders = {
            name: embedder
            for name, embedder in self.target.embedders
            if name in self.deferred or (include_transformers and not isinstance(embedder, Tok2Vec))
        }
        # Segmenters cost little beside a large model, so they run on all that it reads.
        return embedders | ({} if self.target.receptive_field else dict(self.options.segmenters))


def apply_component(component: Any, docs: list[Doc], settings: dict[str, Any]) -> list[Any]:
    """Run `component` in batches of similar length. A doc that an error handler drops is None."""
    if not hasattr(component, "pipe"):
        return [component(doc, **settings) for doc in docs]
    if is_curated := curated.is_curated(component):
        batches = iter_batches(docs, _CURATED_BATCH_TOKENS, len, _CURATED_BATCH_TOKENS)
    elif "Transformer" in type(component).__name__:
        on_gpu = component.model.ops.device_type == "gpu"
        batches = iter_transformer_batches(docs, lambda doc: estimate_piece_count(doc.text), on_gpu)
    else:
        batches = iter_batches(sorted(docs, key=len), _BATCH_TOKENS, len, _BATCH_TOKENS)
    results: dict[int, Doc] = {}
    for batch in batches:
        batch_component = curated.copy_for_docs(component, batch) if is_curated else component
        # spaCy's NER splits each batch in four.
        outputs = list(batch_component.pipe(batch, batch_size=4 * len(batch), **settings))
        inputs = batch if len(outputs) == len(batch) else outputs
        results.update(zip(map(id, inputs), outputs, strict=True))
    return [results.get(id(doc)) for doc in docs]
