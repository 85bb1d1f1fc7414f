"""All that is known about one text of a batch. A field is None until something needs it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from math import nan

from presidio_analyzer.nlp_engine import NlpArtifacts
from spacy.tokens import Doc

from spacy_piigate import Decision
from spacy_piigate.gate.decision import EntitySpan
from spacy_piigate.ner.doc_state import STATE_KEY, get_ranges
from spacy_piigate.ranges import Range

from .cache import CachedResult
from .model_recognizers import PreparedCall

Context = Sequence[str] | None

UNDECIDED = Decision(nan, skip=False, reason="undecided")


@dataclass(slots=True, eq=False)
class TextState:
    """`text` is normalized, as that is what the NER reads. `index` is its position in the batch."""

    text: str
    index: int
    context: Context = None
    # Whether `context` was given before the batch was decided.
    has_context: bool = False
    decision: Decision = UNDECIDED
    is_audited: bool = False
    gate_entities: Sequence[EntitySpan] | None = None
    cache_key: bytes = b""
    cached_results: Sequence[CachedResult] | None = None
    # In order of cost: bare tokens, lemmas with no entities, the gated entities, and stock's.
    words: Doc | None = None
    tagged_artifacts: NlpArtifacts | None = None
    gated_artifacts: NlpArtifacts | None = None
    stock_artifacts: NlpArtifacts | None = None
    # Stock's again, kept apart so that the gated run cannot use them.
    audit_artifacts: NlpArtifacts | None = None
    # The name of the recognizer that first needed `stock_artifacts`.
    blocker: str | None = None
    # By the id of a model recognizer.
    prepared_calls: dict[str, PreparedCall] = field(default_factory=dict)

    def get_examined_ranges(self) -> list[Range] | None:
        """Return what the NLP engine's NER read, or None if it has not run."""
        if doc := self._get_gated_doc():
            return get_ranges(doc, "examined")
        return [(0, len(self.text))] if self.gated_artifacts else None

    def get_accepted_ranges(self) -> set[Range]:
        return set(get_ranges(doc, "accepted")) if (doc := self._get_gated_doc()) else set()

    def _get_gated_doc(self) -> Doc | None:
        """Return None also if a custom engine or component made a doc of its own."""
        doc = self.gated_artifacts.tokens if self.gated_artifacts else None
        has_state = getattr(doc, "user_data", {}).get(STATE_KEY, {}).get("text") == self.text
        return doc if has_state else None
