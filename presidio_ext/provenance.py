"""Names the models of an analyzer, for reports and for resuming a run."""

from typing import Any

from spacy_piigate.tasks.provenance import describe_gate

from .engine import GatedAnalyzerEngine
from .gating.recognizers import has_model


def describe_models(analyzer: GatedAnalyzerEngine) -> dict[str, Any]:
    engine: Any = analyzer.nlp_engine
    metas = {
        code: getattr(nlp, "meta", {}) for code, nlp in (getattr(engine, "nlp", None) or {}).items()
    }
    recognizers: list[Any] = [
        r for r in analyzer.registry.recognizers if has_model(r, analyzer.skip)
    ]
    return {
        "gates": {language: describe_gate(gate) for language, gate in analyzer.gates.items()},
        "nlp_engine": [
            {**model, "version": metas.get(model["lang_code"], {}).get("version")}
            for model in getattr(engine, "models", None) or ()
        ],
        "recognizers": [
            {"name": r.name, "model_name": getattr(r, "model_name", None)} for r in recognizers
        ],
    }
