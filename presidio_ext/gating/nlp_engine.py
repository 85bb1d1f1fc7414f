"""Runs a Presidio NLP engine's pipeline for one language in parts: its NER, or its tagger."""

from collections.abc import Callable, Collection, Mapping, Sequence
from functools import partial
from typing import Any
from uuid import uuid4

from presidio_analyzer.nlp_engine import NlpArtifacts, NlpEngine, SpacyNlpEngine
from spacy.pipeline import DependencyParser, EntityRuler, SentenceRecognizer, SpanRuler
from spacy.tokens import Doc

from spacy_piigate import GateError
from spacy_piigate.gate.entities import NON_IDENTIFYING_LABELS
from spacy_piigate.gate.type_resolver import Label, TypeResolver
from spacy_piigate.ner.caller import RunOptions
from spacy_piigate.ner.doc_state import GatedText, set_state
from spacy_piigate.ner.embedder import vectorize_tok2vec
from spacy_piigate.ner.hugging_face_calls import call_with_answers
from spacy_piigate.ner.labels import LabelFilter
from spacy_piigate.ner.pipeline_info import Component, PipelineInfo, get_signature, iter_token_tests
from spacy_piigate.ner.runner import insert_runners
from spacy_piigate.pipeline.component import PiiGate
from spacy_piigate.pipeline.language import with_components

from .. import _compat
from ..fast_paths.lemmas import SparseTagger
from ..proxies import copy_with

_GRAMMAR_FACTORIES = """tok2vec transformer curated_transformer tagger morphologizer parser senter
    attribute_ruler lemmatizer trainable_lemmatizer""".split()
_GRAMMAR_ATTRS = {"TAG", "POS", "MORPH", "LEMMA", "DEP", "SENT_START", "IS_SENT_START"}

BatchOptions = dict[str, int] | None
"""A batch's `batch_size` and `n_process`, or None for a single call."""


class NlpEngineAdapter:
    """If `is_separable`, entities are found without the tagger and parser, as nothing reads them.

    Otherwise the whole pipeline runs, and only its NER is gated. With no `targets`, nothing is.
    """

    def __init__(self, engine: NlpEngine, language: str) -> None:
        self.engine: Any = engine
        self.language, self.nlp, self.identity = language, _get_pipeline(engine, language), uuid4()
        self._signature = self._get_signature(engine)
        self._components: list[Component] = list(self.nlp.pipeline) if self.nlp else []
        if any(isinstance(component, PiiGate) for _, component in self._components):
            raise GateError(
                "This spaCy model has its own pii_gate, which would skip types that a request asks "
                "for. Use it with a stock AnalyzerEngine, or name an ungated model here."
            )
        self._info = PipelineInfo(self.nlp, self._components)
        self.targets = self._info.targets
        self._stock_components = self._list_stock_components()
        factories = {name: self.nlp.get_pipe_meta(name).factory for name, _ in self._components}
        ner = {target.name for target in self.targets} | self._info.deferred
        rulers = {n: c for n, c in self._components if isinstance(c, EntityRuler | SpanRuler)}
        grammar = {name for name in factories.keys() - ner if factories[name] in _GRAMMAR_FACTORIES}
        sentencizers = {name for name in factories if factories[name] == "sentencizer"}
        # Custom components and engines may read anything, and create or relabel entities.
        has_custom = bool(factories.keys() - ner - grammar - sentencizers - rulers.keys())
        self._is_custom = has_custom or not _compat.inherits_nlp_methods(engine)
        reads_grammar = not _GRAMMAR_ATTRS.isdisjoint(self._list_read_attrs(rulers.values()))
        is_plain = bool(ner) and not (self._is_custom or reads_grammar)
        self.is_separable = is_plain and _compat.is_verified()
        # Rulers and custom components must see every text.
        self.runs_on_skipped = bool(rulers) or not is_plain
        self.sparse_tagger: SparseTagger | None = None
        self._segmenters: list[Component] = []
        self._tagging = [pair for pair in self._components if pair[0] in grammar | sentencizers]
        if self.is_separable:
            self._remove_grammar(grammar)

    def _list_stock_components(self) -> list[Component]:
        """Return the pipeline, except that a Hugging Face NER raises its errors."""
        checked = {
            t.name: partial(
                call_with_answers, type(t.component).__call__, t.component, t.pipeline_attribute, {}
            )
            for t in self.targets
            if t.pipeline_attribute
        }
        return [(name, checked.get(name, component)) for name, component in self._components]

    def _list_read_attrs(self, rulers: Collection[Any]) -> list[str]:
        """Return the token attributes that the NER or `rulers` read."""
        attrs = [attr for ruler in rulers for _, attr, _ in iter_token_tests(ruler)]
        for target in self.targets:
            for _, component in (target.name, target.component), *target.embedders:
                nodes: Any = getattr(getattr(component, "model", None), "walk", list)()
                attrs += (column for node in nodes for column in node.attrs.get("columns", ()))
        return attrs

    def _remove_grammar(self, grammar: set[str]) -> None:
        self.sparse_tagger = SparseTagger.from_components(self.nlp, self._tagging)
        self._segmenters = _list_segmenters(self._components, grammar, self.targets[-1].name)
        removed = grammar - {name for target in self.targets for name, _ in target.embedders}
        self._components = [pair for pair in self._components if pair[0] not in removed]
        self._info = PipelineInfo(self.nlp, self._components)

    def is_current(self, engine: NlpEngine) -> bool:
        return engine is self.engine and self._get_signature(engine) == self._signature

    def _get_signature(self, engine: Any) -> Any:
        if (nlp := _get_pipeline(engine, self.language)) is None:
            return None
        settings = engine.ner_model_configuration
        labels = {**settings.model_to_presidio_entity_mapping}, [*(settings.labels_to_ignore or ())]
        return (nlp, nlp.tokenizer, nlp.max_length), get_signature(nlp.pipeline), labels

    def get_reported_labels(self, readable: Collection[str], resolver: TypeResolver) -> set[Label]:
        """Return the labels behind those of the `readable` types that this engine can emit."""
        mapping, ignored = self._signature[2]
        renamed = {
            (original, mapping.get(label, label))
            for original, label in self._info.labels
            if label not in ignored
        }
        labels: set[Label] = {p for p in renamed if p[1] in readable and p[1] not in ignored}
        if self._is_custom or not self._info.knows_labels:
            originals = {original for original, _ in self._info.labels} - NON_IDENTIFYING_LABELS
            labels.update(
                name
                for name in originals
                if resolver.gate.supports_type(resolver.resolve_type(name))
            )
            labels.update(set(readable).difference(ignored))
        return labels

    def make_doc(self, text: str) -> Doc:
        return with_components(self.nlp, ()).make_doc(text)

    def run_stock(self, texts: Sequence[str], options: BatchOptions) -> list[NlpArtifacts]:
        view = self.nlp and with_components(self.nlp, self._stock_components)
        return self._run_engine(view, texts, options)

    def run_tagger(self, text: str) -> NlpArtifacts:
        """Return artifacts with stock's lemmas, and no entities."""
        doc = with_components(self.nlp, self._tagging)(text)
        return _compat.convert_doc(self.engine, doc, self.language)

    def run_remaining_components(self, tagged: Doc) -> NlpArtifacts:
        """Return stock's artifacts for a doc from `run_tagger`."""
        count = len(self._tagging)
        if self._stock_components[:count] != self._tagging:
            return self.run_stock([tagged.text], None)[0]
        doc = with_components(self.nlp, self._stock_components[count:])(tagged)
        return _compat.convert_doc(self.engine, doc, self.language)

    def build_steps(
        self, unit: str, label_filter: LabelFilter, ner_dtype: str | None
    ) -> list[Component]:
        options = RunOptions(unit, label_filter, ner_dtype, self._segmenters)
        return insert_runners(self._components, self._info, options)

    def run_gated(
        self, texts: Mapping[str, GatedText], steps: list[Component], options: BatchOptions
    ) -> list[NlpArtifacts]:
        """If `is_separable`, the artifacts have entities and bare tokens only."""
        view: Any = with_components(self.nlp, steps)
        vars(view)["make_doc"] = partial(_make_gated_doc, copy_with(view).make_doc, texts)
        if not self.is_separable:
            return self._run_engine(view, list(texts), options)
        docs = view.pipe(texts, **options) if options else map(view, texts)
        return [_compat.convert_entities(self.engine, doc, self.language) for doc in docs]

    def _run_engine(
        self, nlp: Any, texts: Sequence[str], options: BatchOptions
    ) -> list[NlpArtifacts]:
        engine = (
            copy_with(self.engine, nlp={**self.engine.nlp, self.language: nlp})
            if nlp
            else self.engine
        )
        if options is None:
            return [engine.process_text(text, self.language) for text in texts]
        return [artifacts for _, artifacts in engine.process_batch(texts, self.language, **options)]


def _list_segmenters(
    components: Sequence[Component], grammar: Collection[str], ner_name: str
) -> list[Component]:
    """Return the parser or senter, if stock runs one before the NER, and its embedder."""
    earlier = [p for p in components[: list(dict(components)).index(ner_name)] if p[0] in grammar]
    names = {name for name, c in earlier if isinstance(c, DependencyParser | SentenceRecognizer)}
    names |= {name for name, c in earlier if not names.isdisjoint(getattr(c, "listener_map", ()))}
    return [(name, vectorize_tok2vec(component)) for name, component in earlier if name in names]


def _make_gated_doc(
    make_doc: Callable[[str], Doc], texts: Mapping[str, GatedText], text: str
) -> Doc:
    # A custom engine may have changed the text, and then the NER reads all of it.
    return set_state(make_doc(text), texts.get(text) or GatedText(text))


def _get_pipeline(engine: NlpEngine, language: str) -> Any:
    pipelines: Any = engine.nlp if isinstance(engine, SpacyNlpEngine) else None
    return (pipelines or {}).get(language)
