"""Adapts each interface, gated or not, to a function from texts to findings."""

import http.client
import json
import re
import threading
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from difflib import SequenceMatcher
from typing import Any

import spacy
import waitress
from presidio_analyzer import AnalyzerEngine, BatchAnalyzerEngine, RecognizerResult
from presidio_analyzer.nlp_engine import SlimSpacyNlpEngine

from presidio_ext import GatedAnalyzerEngine, redact
from presidio_ext.server import create_app_for
from spacy_piigate import Decision, Gate
from spacy_piigate.gate.entities import DEFAULT_ENTITIES, get_entity_type

from .workloads import AnalyzerResults, build_stock_analyzer

Run = Callable[[list[str]], list[AnalyzerResults]]

_CANDIDATE = re.compile(r"[\d@]|(?<=[^.!?\s])\s+[A-Z][a-z]")


def load_ner_pipeline(ner: str) -> spacy.Language:
    """Load only the NER, which is the fastest ungated spaCy configuration."""
    if ner == "lg":
        return spacy.load("en_core_web_lg", enable=["ner"])
    if ner == "trf":
        return spacy.load("en_core_web_trf", enable=["transformer", "ner"])
    nlp = spacy.blank("en")
    nlp.add_pipe("presidio_hf_token_pipe", config={"model": "dslim/bert-base-NER"})
    return nlp


def _doc_to_results(doc: Any) -> AnalyzerResults:
    spans = [*doc.ents, *(span for group in doc.spans.values() for span in group)]
    results = (
        RecognizerResult(get_entity_type(s.label_), s.start_char, s.end_char, 1) for s in spans
    )
    return [r for r in results if r.entity_type in (*DEFAULT_ENTITIES, "ORGANIZATION")]


def _make_batch_adapter(batch_size: int) -> Callable[[AnalyzerEngine], Run]:
    return lambda analyzer: (
        lambda texts: BatchAnalyzerEngine(analyzer).analyze_iterator(
            texts, "en", batch_size=batch_size
        )
    )


def _make_redact_runner(analyzer: AnalyzerEngine) -> Run:
    """Return a runner that masks with asterisks, so that the output shows the covered ranges."""

    def run(texts: list[str]) -> list[AnalyzerResults]:
        masked = redact(texts, analyzer=analyzer, operators="mask")
        return list(map(_find_masked_ranges, texts, masked, strict=True))

    return run


def _find_masked_ranges(text: str, masked: str) -> AnalyzerResults:
    if len(masked) != len(text):
        # An escape was decoded, or a number became a string.
        changes = SequenceMatcher(None, text, masked).get_opcodes()
        ranges = [(start, end) for kind, start, end, _, _ in changes if kind != "equal"]
    else:
        ranges = [match.span() for match in re.finditer(r"\*+", masked)]
    return [RecognizerResult("MASKED", start, end, 1) for start, end in ranges]


def _make_http_runner(analyzer: AnalyzerEngine, batch_size: int = 1) -> Run:
    server: Any = waitress.create_server(create_app_for(analyzer), host="127.0.0.1", port=0)
    threading.Thread(target=server.run, daemon=True).start()

    def run(texts: list[str]) -> list[AnalyzerResults]:
        connection, results = http.client.HTTPConnection("127.0.0.1", server.effective_port), []
        for start in range(0, len(texts), batch_size):
            body = {"text": texts[start : start + batch_size], "language": "en"}
            connection.request("POST", "/analyze", json.dumps(body).encode())
            replies = json.load(connection.getresponse())
            results += [list(map(RecognizerResult.from_json, reply)) for reply in replies]
        connection.close()
        return results

    return run


SPACY: dict[str, Callable[[Any], Run]] = {
    "nlp()": lambda nlp: lambda texts: [_doc_to_results(nlp(text)) for text in texts],
    "nlp.pipe": lambda nlp: lambda texts: list(map(_doc_to_results, nlp.pipe(texts))),
}
PRESIDIO: dict[str, Callable[[Any], Run]] = {
    "analyze": lambda analyzer: lambda texts: [analyzer.analyze(text, "en") for text in texts],
    "batch1": _make_batch_adapter(1),
    "batch64": _make_batch_adapter(64),
    "redact": _make_redact_runner,
    "HTTP1": _make_http_runner,
    "HTTP64": lambda analyzer: _make_http_runner(analyzer, 64),
}


@dataclass(frozen=True, eq=False)
class _BaselineGate(Gate):
    """A gate that decides by `predicate`, with the same code for skipping the NER."""

    predicate: Any = None

    def decide_types(
        self, texts: Sequence[str], types: Collection[str], min_scores: Any = None
    ) -> list[Decision]:
        skip = Decision(0.0, True, "rival")
        return [
            skip.force_full_ner(t, "rival") if hit else skip
            for t, hit in zip(texts, self.predicate(texts), strict=True)
        ]


def build_baselines(stock: AnalyzerEngine) -> dict[str, AnalyzerEngine]:
    """Return simpler alternatives to the gate, by name."""
    lite, small = Gate.load(), spacy.load("en_core_web_sm", enable=["ner"])

    def detect_with_small_model(texts: list[str]) -> list[bool]:
        return [
            any(r.entity_type in ("PERSON", "LOCATION") for r in _doc_to_results(doc))
            for doc in small.pipe(texts)
        ]

    rules = {
        "regex": lambda texts: map(_CANDIDATE.search, texts),
        "sm-gate": detect_with_small_model,
    }
    gates = {
        name: _BaselineGate(lite.scorer, lite.thresholds, predicate=rule)
        for name, rule in rules.items()
    }
    slim = SlimSpacyNlpEngine([{"lang_code": "en", "model_name": "en_core_web_sm"}])
    engines: dict[str, AnalyzerEngine] = {
        name: GatedAnalyzerEngine.wrap(stock, gate=gate) for name, gate in gates.items()
    }
    ner_only = build_stock_analyzer("lg")
    ner_only.nlp_engine.nlp["en"].select_pipes(enable=["ner"])
    no_ner = AnalyzerEngine(registry=stock.registry, nlp_engine=slim)
    return engines | {"slim": no_ner, "ner-only": ner_only}
