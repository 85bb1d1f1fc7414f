"""An `AnalyzerEngine` that runs costly NER only where the gate says so."""

import logging
import re
from collections.abc import Iterable, Sequence
from typing import Any

from presidio_analyzer import AnalyzerEngine, EntityRecognizer, RecognizerRegistry, RecognizerResult
from presidio_analyzer.nlp_engine import NlpArtifacts, NlpEngine
from presidio_analyzer.predefined_recognizers import HuggingFaceNerRecognizer

from spacy_piigate import Gate, GateError, Stats
from spacy_piigate.errors import NerError, check_names
from spacy_piigate.gate.entities import PII
from spacy_piigate.gate.settings import LOAD_SETTINGS, Settings
from spacy_piigate.gate.type_resolver import TypeResolver, describe_unguarded_ner

from .gating.artifacts import LazyArtifacts, with_lazy_batches
from .gating.cache import ResultCache
from .gating.gate_entities import GATE_TYPES, GateRecognizer, get_gate_recognizer
from .gating.nlp_engine import NlpEngineAdapter
from .gating.plan import Plan, RequestKind
from .gating.request import run_call
from .gating.slow import SlowRecognizers
from .gating.snapshot import Snapshot
from .gating.wrappers import Call
from .proxies import copy_with, inherits_method, insert_base

logger = logging.getLogger("spacy_piigate")

_SETTINGS = ("gate", *(name for name in Settings.model_fields if name not in LOAD_SETTINGS))
_MAX_PLANS = 64


class GatedAnalyzerEngine(AnalyzerEngine):
    """Takes all of `AnalyzerEngine`'s arguments, and these:

    gate: a `Gate`, a name or path for `Gate.load`, or a mapping from languages to those.
    entities: what a request is for if it names no entities.
    may_miss: entity types or labels that unexamined text may lose.
    types: the gate's type for each label that it does not know.
    unit: "span", "passage" or "document": what the NER reads of a text that needs it.
    accept_threshold: above this the gate reports a name in place of a transformer.
    add_gate_entities: report the gate's confident entities beside the recognizers' findings.
    skip: names or class names of further recognizers to gate.
    audit_rate: the ratio of texts that get their full NER too, to measure the miss rate.
    ner_dtype: "bfloat16" or "float16" runs a copy of each Hugging Face NER in that precision.
    cache_size: for how many texts the NER's findings are kept, in case they are repeated.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        _refuse_load_settings(kwargs)
        self._load_gates({name: kwargs.pop(name) for name in _SETTINGS if name in kwargs})
        super().__init__(*args, **kwargs)
        self._check_setup()

    @classmethod
    def wrap(cls, existing: AnalyzerEngine, **settings: Any) -> GatedAnalyzerEngine:
        """Gate an analyzer, which is left as it was. The two share their models and registry.

        A subclass keeps its methods, and is gated where it calls `super().analyze`.
        """
        _refuse_load_settings(settings)
        check_names(settings, _SETTINGS, "setting")
        stock = existing.ungated() if isinstance(existing, GatedAnalyzerEngine) else existing
        if "analyze" in vars(stock):
            logger.warning("This analyzer's own `analyze` runs ungated. Replace it after `wrap`.")
        gated = _create_uninitialized(type(stock), cls)
        gated.__dict__ = {**vars(stock), "_classes": (type(stock), cls)}
        gated.nlp_engine = vars(gated).pop("nlp_engine")
        gated._load_gates(settings)
        gated._check_setup()
        return gated

    def _load_gates(self, settings: dict[str, Any]) -> None:
        self._settings = Settings.from_mapping({"model": settings.pop("gate", None), **settings})
        self._resolvers = self._settings.load_resolvers()
        self.stats = Stats(self._settings.audit_rate)
        self._adapters: dict[str, NlpEngineAdapter] = {}
        self._plans: dict[Any, tuple[Plan, Any, Snapshot]] = {}
        size = self._settings.cache_size
        self.cache = ResultCache(size) if size else None
        self.slow_recognizers = SlowRecognizers()

    @property
    def gates(self) -> dict[str, Gate]:
        return {language: resolver.gate for language, resolver in self._resolvers.items()}

    @property
    def gate(self) -> Gate:
        """The first gate, if there are several."""
        return next(iter(self._resolvers.values())).gate

    @property
    def entities(self) -> list[str]:
        return self._settings.entities

    @property
    def may_miss(self) -> list[str]:
        return self._settings.may_miss

    @property
    def skip(self) -> list[str]:
        return self._settings.skip

    @property
    def ner_dtype(self) -> str | None:
        return self._settings.ner_dtype

    @property
    def add_gate_entities(self) -> bool | None:
        return self._settings.add_gate_entities

    def get_resolver(self, language: str) -> TypeResolver:
        resolvers = self._resolvers.values()
        return next(
            (g for g in resolvers if g.gate.supports_language(language)), next(iter(resolvers))
        )

    def get_recognizers(self, language: str | None = None) -> list[EntityRecognizer]:
        languages = [language] if language else self.supported_languages
        added = (r for name in languages for r in self._get_gate_recognizers(name, ()))
        return [*super().get_recognizers(language), *added]

    def _get_gate_recognizers(
        self, language: str, entities: tuple[str, ...]
    ) -> list[GateRecognizer]:
        if not self.add_gate_entities:
            return []
        return [get_gate_recognizer(self.get_resolver(language).gate, language, entities)]

    @property
    def nlp_engine(self) -> NlpEngine:
        return with_lazy_batches(self._engine, self._get_adapter)

    @nlp_engine.setter
    def nlp_engine(self, engine: NlpEngine) -> None:
        self._engine: NlpEngine = getattr(engine, "ungated_engine", engine)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        classes = vars(self).get("_classes", (AnalyzerEngine, type(self)))
        return _create_uninitialized, classes, {**self.__dict__, "_adapters": {}, "_plans": {}}

    def ungated(self) -> AnalyzerEngine:
        """Return a stock analyzer on the same models and registry."""
        stock: AnalyzerEngine = object.__new__(vars(self).get("_classes", [AnalyzerEngine])[0])
        stock.__dict__ = {**self.__dict__, "nlp_engine": self._engine}
        vars(stock).pop("analyze", None)
        return stock

    def copy_with_settings(self, **changes: Any) -> GatedAnalyzerEngine:
        """Return a copy that shares the models, gates and counters, and has no cache."""
        settings = self._settings.model_copy(update=changes)
        copied: GatedAnalyzerEngine = copy_with(self, _settings=settings, _plans={}, cache=None)
        return copied

    def guarded_types(
        self, language: str = "en", entities: Sequence[str] | None = None
    ) -> frozenset[str]:
        """Return the types that the gate must rule out before it skips a text of such a request."""
        return self.plan(language, entities).guarded_types

    def analyze(
        self,
        text: str,
        language: str,
        entities: list[str] | None = None,
        correlation_id: str | None = None,
        score_threshold: float | None = None,
        return_decision_process: bool | None = False,
        ad_hoc_recognizers: Sequence[EntityRecognizer] | None = None,
        context: list[str] | None = None,
        allow_list: list[str] | None = None,
        allow_list_match: str | None = "exact",
        regex_flags: int | None = re.DOTALL | re.MULTILINE | re.IGNORECASE,
        nlp_artifacts: NlpArtifacts | None = None,
    ) -> list[RecognizerResult]:
        """Analyze as `AnalyzerEngine` does, but raise `TimeoutError` if a pattern times out."""
        request: dict[str, Any] = {
            "text": text,
            "language": language,
            "correlation_id": correlation_id,
            "score_threshold": score_threshold,
            "return_decision_process": return_decision_process,
            "context": context,
            "allow_list": allow_list,
            "allow_list_match": allow_list_match,
            "regex_flags": regex_flags,
            "nlp_artifacts": nlp_artifacts,
        }
        if not isinstance(text, str) or language not in self.supported_languages:
            return super().analyze(
                entities=entities, ad_hoc_recognizers=ad_hoc_recognizers, **request
            )
        normalized = self.text_normalizer.normalize(text, language)
        if lazy := self._get_own_artifacts(nlp_artifacts, normalized.text, language):
            request["nlp_artifacts"] = None
        named, ad_hoc = tuple(entities or self.entities), tuple(ad_hoc_recognizers or ())
        kind = RequestKind(language, named, ad_hoc, needs_artifacts=not request["nlp_artifacts"])
        explains = bool(return_decision_process or self.log_decision_process)
        # The cache holds no explanations.
        lazy = self._decide(normalized.text, kind, lazy, context, may_cache=not explains)
        call = Call(lazy.batch, lazy.state, text, explains, self.slow_recognizers)
        try:
            return run_call(self, call, request, normalized)
        except NerError:
            # A lone surrogate is the caller's fault, and raises UnicodeEncodeError as in spaCy.
            text.encode()
            self.stats.record_ner_error()
            raise

    def _get_own_artifacts(self, artifacts: Any, text: str, language: str) -> LazyArtifacts | None:
        """Return `artifacts` if this analyzer's `process_batch` yielded them for `text`."""
        if not isinstance(artifacts, LazyArtifacts) or artifacts.text != text:
            return None
        return artifacts if artifacts.batch.adapter is self._adapters.get(language) else None

    def _decide(
        self,
        text: str,
        kind: RequestKind,
        lazy: LazyArtifacts | None,
        context: list[str] | None,
        may_cache: bool,
    ) -> LazyArtifacts:
        """Return artifacts for `text` whose batch has been decided for this request."""
        if lazy and lazy.batch.is_decided and lazy.batch.plan.kind == kind:
            plan = lazy.batch.plan
        else:
            plan = self._get_plan(
                kind, lazy.batch.adapter if lazy else self._get_adapter(kind.language)
            )
        cache = self.cache if may_cache and plan.is_cacheable else None
        if lazy and lazy.batch.is_valid_for(lazy.state, plan, context, cache):
            return lazy
        if not lazy or lazy.batch.is_decided:
            # A single call is a batch of one. So is a text whose batch served another request.
            lazy = LazyArtifacts.from_text(plan.adapter, text)
        lazy.set_context(context)
        lazy.batch.decide(plan, context, self.stats, cache)
        return lazy

    def plan(self, language: str, entities: Sequence[str] | None = None) -> Plan:
        """Return the plan for a request that has `entities` and no ad hoc recognizers."""
        kind = RequestKind(language, tuple(entities or self.entities), (), needs_artifacts=True)
        return self._get_plan(kind, self._get_adapter(language))

    def _get_plan(self, kind: RequestKind, adapter: NlpEngineAdapter) -> Plan:
        language, named, ad_hoc, _ = kind
        plan, registry, snapshot = self._plans.get(kind, (None, None, None))
        if not (
            plan
            and snapshot
            and plan.adapter is adapter
            and registry is self.registry
            and snapshot.is_current()
        ):
            plan = None
        # A subclass of the registry may choose its recognizers by anything, so it is asked again.
        if plan and inherits_method(registry, "get_recognizers", RecognizerRegistry):
            return plan
        # Taken first, so that a concurrent change invalidates the plan.
        snapshot, entities = Snapshot(self.registry), [name for name in named if name != PII]
        added = [*ad_hoc, *self._get_gate_recognizers(language, named)]
        recognizers = self.registry.get_recognizers(language, entities, not entities, added)
        if plan and plan.recognizers == recognizers:
            return plan
        entities = entities or self.get_supported_entities(language)
        plan = Plan(
            kind, adapter, self.get_resolver(language), recognizers, entities, self._settings
        )
        if len(self._plans) >= _MAX_PLANS:
            self._plans.clear()
        # An ad hoc recognizer may hold a user's text, which must not be kept.
        if all(isinstance(recognizer, GateRecognizer) for recognizer in ad_hoc):
            self._plans[kind] = plan, self.registry, snapshot
        return plan

    def _get_adapter(self, language: str) -> NlpEngineAdapter:
        adapter = self._adapters.get(language)
        if adapter is None or not adapter.is_current(self._engine):
            adapter = self._adapters[language] = NlpEngineAdapter(self._engine, language)
        return adapter

    def _check_setup(self) -> None:
        recognizers: Any = self.registry.recognizers
        labels = {entity for recognizer in recognizers for entity in recognizer.supported_entities}
        gate_types = GATE_TYPES if self.add_gate_entities else ()
        check_names(self.entities, sorted({PII, *labels, *gate_types}), "entity type")
        languages = {recognizer.supported_language for recognizer in recognizers}
        has_hugging_face = False
        for language in filter(languages.__contains__, self.supported_languages):
            plan = self.plan(language)
            labels |= plan.labels
            if not plan.adapter.targets:
                logger.warning(
                    "The %s for %r is ungated: it has no NER to skip, so it runs on every text.",
                    type(self._engine).__name__,
                    language,
                )
            has_hugging_face |= any(target.pipeline_attribute for target in plan.adapter.targets)
            has_hugging_face |= any(
                isinstance(r, HuggingFaceNerRecognizer) for r in plan.model_recognizers
            )
            if plan.override == "unknown_type" or (plan.labels and not plan.guarded_types):
                logger.warning(describe_unguarded_ner(skips_everything=not plan.override))
            if plan.override != "other_language":
                plan.resolver.gate.check_ready(plan.guarded_types)
        if self._settings.ner_dtype and not has_hugging_face:
            logger.warning("ner_dtype is for Hugging Face NER, and this analyzer has none yet.")
        if missing := set(self.skip) - {n for r in recognizers for n in (r.name, type(r).__name__)}:
            logger.warning("skip names %s, which is not in the registry yet.", sorted(missing))
        else:
            next(iter(self._resolvers.values())).check_waivers(labels)


def _refuse_load_settings(settings: Iterable[str]) -> None:
    for name in settings:
        if name in LOAD_SETTINGS:
            raise GateError(f"{name} says how to load the gate. Pass gate=Gate.load({name}=...).")


def _create_uninitialized(stock_class: type, gated_class: type) -> GatedAnalyzerEngine:
    analyzer: GatedAnalyzerEngine = object.__new__(insert_base(stock_class, gated_class))
    return analyzer
