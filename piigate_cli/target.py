"""Loads the gate for `evaluate` and `calibrate`, from the options or from an analyzer."""

from argparse import Namespace
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple

from spacy_piigate import Gate, GateError
from spacy_piigate.tasks.provenance import describe_gate

from .inputs import GUARD_SETTINGS, get_gate_settings, load_uncalibrated_gate, select_language
from .options import get_set_options

if TYPE_CHECKING:
    from presidio_ext import GatedAnalyzerEngine


class Target(NamedTuple):
    gate: Gate
    language: str
    # The arguments `entities`, `may_miss` and `types`.
    guard_settings: dict[str, Any]
    models: dict[str, Any]
    analyzer: GatedAnalyzerEngine | None = None


def load_target(options: Namespace) -> Target:
    """Load the gate. With `--config`, it guards the types that the analyzer's NER reports."""
    if not options.config:
        gate = load_uncalibrated_gate(options)
        models = {"gates": {gate.language: describe_gate(gate)}}
        return Target(gate, gate.language, get_set_options(options, *GUARD_SETTINGS), models)
    from presidio_ext.provenance import describe_models
    from presidio_ext.provider import build_analyzer
    from presidio_ext.redaction.analysis import check_language

    analyzer = build_analyzer(options.config, **get_gate_settings(options))
    language = select_language(options, analyzer.supported_languages)
    check_language(analyzer, language)
    plan = analyzer.plan(language)
    if plan.override or not plan.guarded_types:
        raise GateError(
            f"The gate guards nothing for {language!r} in {options.config} "
            f"({plan.override or 'every type is waived'}). Check its NER, model and may_miss."
        )
    resolver = plan.resolver
    settings = {
        "entities": sorted(plan.guarded_types),
        "may_miss": resolver.may_miss,
        "types": resolver.types,
    }
    gate = replace(resolver.gate, calibration=None)
    return Target(gate, language, settings, describe_models(analyzer), analyzer)
