"""All that is the same for every request of one kind: its recognizers' roles and its guard."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any, NamedTuple

from presidio_analyzer import RecognizerResult
from presidio_analyzer.predefined_recognizers import SpacyRecognizer

from spacy_piigate.gate.audit import AuditFinding
from spacy_piigate.gate.entities import PII
from spacy_piigate.gate.settings import Settings
from spacy_piigate.gate.type_resolver import Label, TypeResolver, get_label_names
from spacy_piigate.ner.labels import LabelFilter
from spacy_piigate.ner.pipeline_info import Component

from ..fast_paths import phones
from ..fast_paths.patterns import PatternScreen
from ..proxies import create_view, inherits_method
from ..results import get_recognizer_id
from ..services import make_safe
from .gate_entities import GateRecognizer
from .nlp_engine import NlpEngineAdapter
from .recognizers import GatedEntityReader, get_reported_labels, has_model, is_plain_pattern


class RequestKind(NamedTuple):
    language: str
    named_entities: tuple[str, ...]
    ad_hoc_recognizers: tuple[Any, ...]
    # False if the caller passed artifacts of their own.
    needs_artifacts: bool


class Plan:
    """`entities` are those that the request is for.

    `override` is set if no text of such a request may be skipped, and is the reason.
    """

    def __init__(
        self,
        kind: RequestKind,
        adapter: NlpEngineAdapter,
        resolver: TypeResolver,
        recognizers: Sequence[Any],
        entities: list[str],
        settings: Settings,
    ) -> None:
        self.kind, self.adapter, self.resolver, self.entities = kind, adapter, resolver, entities
        self.recognizers, self.ner_dtype = list(recognizers), settings.ner_dtype
        self.gates_nlp_engine = kind.needs_artifacts and bool(adapter.targets)
        self.spacy_recognizers: list[Any] = []
        self.model_recognizers: list[Any] = []
        self.pattern_recognizers: list[Any] = []
        self.phone_recognizers: list[Any] = []
        self.custom_recognizers: list[Any] = []
        self.gate_recognizer: GateRecognizer | None = None
        labels = {label for r in recognizers for label in self._assign_role(r, settings.skip)}
        # Whether no recognizer can add a result where the others find none.
        self.adds_no_results = all(
            inherits_method(r, "enhance_using_context", SpacyRecognizer) for r in recognizers
        ) and all(inherits_method(r, "analyze", GatedEntityReader) for r in self.spacy_recognizers)
        self.gated_ids = {r.id for r in (*self.spacy_recognizers, *self.model_recognizers)}
        # What the gated recognizers can report, the types behind that, and the labels not waived.
        self.labels, requested = get_label_names(labels), kind.named_entities
        self.guarded_types = resolver.get_guarded_types(
            requested if PII in requested else labels, requested
        )
        self.guarded_labels = get_label_names(
            label for label in labels if not resolver.is_waived(label, requested)
        )
        self._label_filter = LabelFilter(resolver, self.guarded_labels.__contains__)
        self.override = self._get_override()

    def _assign_role(self, recognizer: Any, skip: Sequence[str]) -> set[Any]:
        """Add `recognizer` to its list, and return the labels that gating could lose of it."""
        can_gate = recognizer not in self.kind.ad_hoc_recognizers
        if isinstance(recognizer, GateRecognizer):
            self.gate_recognizer = recognizer if recognizer.labels else None
        elif can_gate and self.gates_nlp_engine and isinstance(recognizer, SpacyRecognizer):
            self.spacy_recognizers.append(create_view(recognizer, GatedEntityReader))
            readable = set(recognizer.supported_entities)
            # A subclass may ask its base class for more than it was asked for itself.
            if inherits_method(recognizer, "analyze", SpacyRecognizer):
                readable &= set(self.entities)
            return self.adapter.get_reported_labels(readable, self.resolver)
        elif can_gate and has_model(recognizer, skip):
            self.model_recognizers.append(make_safe(recognizer))
            return get_reported_labels(recognizer, self.entities)
        elif is_plain_pattern(recognizer):
            self.pattern_recognizers.append(make_safe(recognizer))
        elif phones.is_supported(recognizer):
            self.phone_recognizers.append(recognizer)
        else:
            self.custom_recognizers.append(make_safe(recognizer))
        return set[Label]()

    def _get_override(self) -> str | None:
        if not self.gates_nlp_engine and not self.model_recognizers:
            return "nothing_to_skip"
        if not self.resolver.gate.supports_language(self.adapter.language):
            return "other_language"
        # A NER that seems to report nothing more likely has labels that are misread.
        is_misread = self.gated_ids and not self.labels and set(self.kind.named_entities) <= {PII}
        return "unknown_type" if is_misread else None

    @cached_property
    def screen(self) -> PatternScreen:
        return PatternScreen(self.pattern_recognizers)

    @cached_property
    def shares_gate(self) -> bool:
        """Whether the decisions hold the entities of `gate_recognizer`, which saves a pass."""
        added = self.gate_recognizer
        return bool(
            added
            and added.gate is self.resolver.gate
            and self.guarded_types.issuperset(added.labels)
        )

    @cached_property
    def steps(self) -> list[Component]:
        """The NLP engine's pipeline, with runners in place of its NER."""
        return self.adapter.build_steps(self.resolver.gate.unit, self._label_filter, self.ner_dtype)

    @cached_property
    def is_cacheable(self) -> bool:
        """Rulers and custom code must always run, and here they would run with the NER."""
        has_other_work = self.gates_nlp_engine and self.adapter.runs_on_skipped
        return self.adds_no_results and not has_other_work and bool(self.gated_ids)

    @cached_property
    def request_identity(self) -> str:
        """All in the request that the NER's results depend on. Patterns are no part of it."""
        ids = {recognizer.id for recognizer in self.custom_recognizers} | self.gated_ids
        entities = self.entities if self.model_recognizers else self.labels & set(self.entities)
        parts = self.guarded_types, self.guarded_labels, ids, entities
        return repr([self.gates_nlp_engine, *map(sorted, parts)])

    def to_finding(self, result: RecognizerResult) -> AuditFinding:
        label = result.entity_type
        is_guarded = label in self.guarded_labels and get_recognizer_id(result) in self.gated_ids
        return AuditFinding(
            result.start, result.end, self._label_filter.resolve_type(label), is_guarded
        )
