"""A Presidio analyzer as a teacher. It reports only the findings that a gate could lose."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from spacy_piigate import Gate, GateError
from spacy_piigate.batching import iter_batches
from spacy_piigate.gate.settings import LOAD_SETTINGS
from spacy_piigate.tasks.teacher import LabelledRange

from .comparison import create_offline_baseline
from .gating.recognizers import get_reported_labels
from .provider import build_analyzer
from .redaction.analysis import BATCH_CHARS, BATCH_TEXTS, analyze_texts, check_language
from .results import get_recognizer_id


class PresidioTeacher:
    def __init__(self, config: str | Path, language: str | None = None) -> None:
        # The file may name a gate that does not exist yet. One for no language takes any label.
        placeholder = replace(Gate.load(), language="und")
        settings: dict[str, Any] = dict.fromkeys(
            [*LOAD_SETTINGS, "types", "unit", "add_gate_entities"]
        )
        settings["model"] = placeholder
        analyzer = build_analyzer(config, **settings)
        if not language and len(analyzer.supported_languages) > 1:
            raise GateError(
                f"The analyzer serves {', '.join(analyzer.supported_languages)}. A gate is for one "
                "language: name it with --language."
            )
        self.language: str = language or analyzer.supported_languages[0]
        check_language(analyzer, self.language)
        self._plan = plan = analyzer.plan(self.language)
        if not plan.gated_ids:
            raise GateError(
                f"This analyzer has no NER for {self.language!r} that a gate could skip. List its "
                "costly recognizers in the file, as in `pii_gate: {skip: [MyRecognizer]}`."
            )
        model_labels = (
            get_reported_labels(recognizer, plan.entities) for recognizer in plan.model_recognizers
        )
        self.labels = frozenset(plan.labels & set(plan.entities).union(*model_labels))
        self.guarded_labels = self.labels & plan.guarded_labels
        self.nlp = plan.adapter.nlp
        self._stock = create_offline_baseline(analyzer)

    def iter_findings(self, texts: Iterable[str]) -> Iterator[list[LabelledRange]]:
        plan = self._plan
        for batch in iter_batches(texts, BATCH_TEXTS, len, BATCH_CHARS):
            for results in analyze_texts(self._stock, batch, self.language, entities=plan.entities):
                gated = (
                    result for result in results if get_recognizer_id(result) in plan.gated_ids
                )
                yield sorted((result.start, result.end, result.entity_type) for result in gated)
