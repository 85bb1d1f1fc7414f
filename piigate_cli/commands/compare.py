"""`piigate compare`."""

from argparse import Namespace
from pathlib import Path

from ..options import INPUT, LANGUAGE, PRESIDIO, Options, Report, build_output_option

SUMMARY = "run your analyzer gated and ungated: does the gate pay?"
_REVIEW: Options = {
    "--review": {"type": Path, "metavar": "FILE", "help": "write the lost findings, in context"}
}
OPTIONS: Options = (
    INPUT
    | build_output_option("save the ungated findings as a labelled file")
    | _REVIEW
    | PRESIDIO
    | LANGUAGE
)


def run(options: Namespace) -> Report:
    from presidio_ext.comparison import compare
    from presidio_ext.provenance import describe_models
    from presidio_ext.provider import build_analyzer
    from spacy_piigate.tasks.provenance import build_provenance

    from ..inputs import get_gate_settings, iter_records, open_sources, select_language

    sources = open_sources(options)
    analyzer = build_analyzer(options.config, **get_gate_settings(options))
    rows = iter_records(options, sources)
    language = select_language(options, analyzer.supported_languages)
    report = compare(analyzer, rows, language, options.output, sources, options.review)
    return report | {"provenance": build_provenance(describe_models(analyzer), sources)}
