"""`piigate calibrate`."""

from argparse import Namespace

from ..options import (
    CONFIG,
    GATE_OUTPUT,
    GUARANTEE,
    INPUT,
    LABELS,
    ONE_GATE,
    REVIEW,
    Options,
    Report,
    get_set_options,
)

SUMMARY = "set thresholds with a guaranteed miss rate"
OPTIONS: Options = INPUT | GATE_OUTPUT | CONFIG | ONE_GATE | LABELS | GUARANTEE | REVIEW


def run(options: Namespace) -> Report:
    from spacy_piigate.gate.storage import check_gate_target
    from spacy_piigate.tasks.calibrate import calibrate
    from spacy_piigate.tasks.provenance import build_provenance

    from ..inputs import iter_labelled_rows, open_sources, resolve_teacher, save_gate
    from ..target import load_target

    check_gate_target(options.output)
    sources = open_sources(options)
    rows, target = iter_labelled_rows(options, sources), load_target(options)
    arguments = get_set_options(options, "miss_rate", "confidence", "review", "review_size")
    gate = target.gate
    if options.reviewer:
        arguments["reviewer"] = resolve_teacher(options.reviewer, gate.language).iter_findings
    calibrated = calibrate(gate, rows, **target.guard_settings, **arguments)
    changed = [
        {"type": name, "present": gate.thresholds.get(name), "new": threshold}
        for name, threshold in calibrated.thresholds.items()
        if threshold != gate.thresholds.get(name)
    ]
    provenance = build_provenance(target.models, sources)
    return save_gate(calibrated, options) | {
        "changed_thresholds": changed,
        "provenance": provenance,
    }
