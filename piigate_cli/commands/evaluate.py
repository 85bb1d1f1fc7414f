"""`piigate evaluate`."""

from argparse import Namespace

from spacy_piigate.errors import GateError, require_extra

from ..options import CONFIG, INPUT, LABELS, ONE_GATE, Options, Report, build_output_option

SUMMARY = "measure a gate, or with --config the whole pipeline, on a labelled file"
OPTIONS: Options = (
    INPUT
    | build_output_option("a .png, .svg or .pdf plot")
    | CONFIG
    | ONE_GATE
    | LABELS
    | {"--by": {"help": "break down by this column"}}
)
_GATE_SCOPE_NOTE = (
    "the gate alone: its miss rate is what it hides from the NER, not what stays unmasked. Give "
    "--config to count the identifiers that the whole pipeline leaves."
)
_PIPELINE_SCOPE_NOTE = (
    "identifiers_left is about the whole pipeline. All other figures are about the gate alone."
)


def run(options: Namespace) -> Report:
    from spacy_piigate.tasks.evaluate import evaluate
    from spacy_piigate.tasks.provenance import build_provenance

    from ..inputs import iter_labelled_rows, open_sources
    from ..target import load_target

    if options.output and options.output.suffix.lower() not in (".png", ".svg", ".pdf"):
        raise GateError(
            "-o names the plot: a .png, .svg or .pdf file. For the figures, use --json."
        )
    if options.output:
        require_extra("plot", "matplotlib")
    sources = open_sources(options)
    rows, target = iter_labelled_rows(options, sources), load_target(options)
    report: Report = {"covers": _GATE_SCOPE_NOTE}
    has_gate_figures = True
    if target.analyzer:
        from presidio_ext.evaluation import count_identifiers_left, format_verdict

        rows = list(rows)
        unmasked = count_identifiers_left(target.analyzer, rows, target.language, options.config)
        report = {
            "verdict": format_verdict(unmasked),
            "identifiers_left": unmasked,
            "covers": _PIPELINE_SCOPE_NOTE,
        }
        has_gate_figures = (
            {True, False} <= {row.pii for row in rows} or options.output or options.by
        )
    if has_gate_figures:
        report |= evaluate(target.gate, rows, options.by, options.output, **target.guard_settings)
    return report | {"provenance": build_provenance(target.models, sources)}
