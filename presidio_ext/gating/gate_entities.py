"""A recognizer that reports `Decision.entities`, for the setting `add_gate_entities`."""

from collections.abc import Collection, Sequence
from functools import cache, lru_cache
from operator import add
from typing import Any

from presidio_analyzer import AnalysisExplanation, EntityRecognizer, RecognizerResult

from spacy_piigate import Gate
from spacy_piigate.gate.decision import EntitySpan
from spacy_piigate.gate.entities import DEFAULT_ACCEPT_THRESHOLD, PII
from spacy_piigate.gate.rule import scale_odds

from ..results import ACCEPTED_KEY
from .context_hints import has_context_hint

RECOGNIZER_NAME = "GateRecognizer"
GATE_TYPES = ("PERSON", "LOCATION", "ID")
# A name that is added costs less, if wrong, than one that replaces the NER's reading. The odds
# of this move with those of `accept_threshold`.
_NAME_THRESHOLD = 0.95


class GateRecognizer(EntityRecognizer):
    """Reports those of `GATE_TYPES` that are in `entities`, or all of them if it is empty."""

    def __init__(self, gate: Gate, language: str, entities: Collection[str]) -> None:
        # A head scores no single words.
        self.gate = (
            gate
            if gate.scorer.is_token_level
            else get_bundled_gate().with_accept_threshold(gate.accept_threshold)
        )
        types = [t for t in GATE_TYPES if not entities or t in entities or PII in entities]
        self.labels = {
            self.gate.resolve_type(name): name for name in types if self.gate.supports_type(name)
        }
        if not self.gate.supports_language(language):
            self.labels = {}
        accept = self.gate.accept_threshold
        # A learned gate's threshold was measured as it is.
        name_score = (
            accept
            if self.gate.scorer.is_learned
            else scale_odds(_NAME_THRESHOLD, DEFAULT_ACCEPT_THRESHOLD, accept)
        )
        self.min_scores = {label: name_score for label, name in self.labels.items() if name != "ID"}
        super().__init__([*self.labels.values()], RECOGNIZER_NAME, language)

    def load(self) -> None:
        """Do nothing, as the gate is loaded already."""

    def predict(
        self, texts: Sequence[str], contexts: Sequence[Sequence[str] | None]
    ) -> list[list[EntitySpan]]:
        """Score a bare value whose context suggests a name after that context, as in a form."""
        prefixes = [
            f"{context[-1]}: " if context and has_context_hint(text, context, self.labels) else ""
            for text, context in zip(texts, contexts, strict=True)
        ]
        decisions = self.gate.decide_types(
            list(map(add, prefixes, texts, strict=True)), self.labels, self.min_scores
        )
        return [
            [e.with_range(max(e.start - n, 0), e.end - n) for e in decision.entities if e.end > n]
            for decision, n in zip(decisions, map(len, prefixes), strict=True)
        ]

    def analyze(
        self, text: str, entities: Any = None, nlp_artifacts: Any = None
    ) -> list[RecognizerResult]:
        return self.to_results(*self.predict([text], [None]))

    def to_results(self, entities: Sequence[EntitySpan]) -> list[RecognizerResult]:
        return [
            RecognizerResult(
                self.labels[label],
                start,
                end,
                score,
                AnalysisExplanation(
                    RECOGNIZER_NAME, score, textual_explanation="Reported by pii_gate"
                ),
                {
                    RecognizerResult.RECOGNIZER_NAME_KEY: RECOGNIZER_NAME,
                    RecognizerResult.RECOGNIZER_IDENTIFIER_KEY: self.id,
                    ACCEPTED_KEY: True,
                },
            )
            for start, end, label, score, _ in entities
            if label in self.labels
        ]


@cache
def get_bundled_gate() -> Gate:
    return Gate.load()


@lru_cache(maxsize=32)
def get_gate_recognizer(
    gate: Gate, language: str, entities: tuple[str, ...] = ()
) -> GateRecognizer:
    """Return one instance for equal arguments, so that plans for it can be reused."""
    return GateRecognizer(gate, language, entities)
