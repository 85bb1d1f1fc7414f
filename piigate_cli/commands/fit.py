"""`piigate fit`."""

from argparse import Namespace
from pathlib import Path
from typing import Any

from spacy_piigate.errors import GateError, require_extra

from ..options import (
    GATE_OUTPUT,
    GUARANTEE,
    INPUT,
    LABELS,
    MODEL,
    RECIPE,
    REVIEW,
    Options,
    Report,
    get_set_options,
    parse_list,
)


def _parse_integers(value: str) -> list[int]:
    return list(map(int, parse_list(value)))


def _select_options(options: Options, flags: str) -> Options:
    return {flag: options[flag] for flag in flags.split()}


SUMMARY = "learn a gate from your NER, or fit a head to your labels"
_COMMON: Options = {
    **GATE_OUTPUT,
    **_select_options(MODEL, "--entities --may-miss --types --unit"),
    **_select_options(LABELS, "--group-column"),
    **GUARANTEE,
    "--miss-rate": {
        "type": float,
        "help": "the fraction of records that may lose a finding; default for a head: 0.01",
    },
    **RECIPE,
}
_LEARN: Options = {
    "--teacher": {"help": "learn from this NER: a spaCy pipeline or a Presidio YAML file"},
    "--language": {"help": "which of the teacher's languages"},
    "--loss-bound": {
        "type": float,
        "help": "the fraction of findings that a record may lose; default: 0.05 to 0.1",
    },
    "--answers": {"type": Path, "metavar": "FILE", "help": "keep and reuse the teacher's findings"},
    "--max-characters": {"type": int, "help": "the teacher's input limit; default: 10000000"},
    **REVIEW,
    "--review-size": {"type": int, "help": "default: 50"},
}
_HEAD: Options = {
    **_select_options(LABELS, "--label-column --policy"),
    "--max-examples": {"type": int, "help": "the limit on training examples; default: 14000"},
    "--model": {"help": "lite (default), qwen, or a language model's directory or Hub repo"},
    **_select_options(MODEL, "--device --dtype --revision"),
    "--question": {"help": "what the language model is asked"},
    "--layers": {"type": _parse_integers, "help": "candidate blocks: 16,20,24"},
}
OPTIONS: Options = INPUT | _COMMON | _LEARN | _HEAD
HELP_SECTIONS = {
    "reading the text": INPUT,
    "for either job": _COMMON,
    "learning a gate from your NER (with --teacher)": _LEARN,
    "fitting a head to your labels (without --teacher)": _HEAD,
}


def run(options: Namespace) -> Report:
    from spacy_piigate.gate.storage import check_gate_target

    from ..inputs import GUARD_SETTINGS, iter_labelled_rows, load_policy, open_sources, save_gate

    if options.teacher:
        return _learn_from_teacher(options)
    if flag := _find_set_flag(options, _LEARN):
        raise GateError(f"{flag} is for learning from a NER. Add --teacher, or drop it.")
    require_extra("fit", "sklearn")
    from spacy_piigate.tasks.fit import fit

    check_gate_target(options.output)
    names = (
        "model question layers max_examples miss_rate confidence unit seed device dtype revision"
    )
    arguments = get_set_options(options, *GUARD_SETTINGS, *names.split())
    gate = fit(
        iter_labelled_rows(options, open_sources(options)), policy=load_policy(options), **arguments
    )
    cascade: Any = gate.scorer
    fields = cascade.second.head.fields
    hyperparameters = {
        "examples": fields["n_calib"],
        "block": fields["layer_abs"],
        "penalty": fields["params"]["lam"],
    }
    return (
        hyperparameters
        | {"cross_validated_accuracy": fields["cv"]["oof_acc"]}
        | save_gate(gate, options)
    )


def _learn_from_teacher(options: Namespace) -> Report:
    from spacy_piigate.atomic import check_writable
    from spacy_piigate.gate.storage import check_gate_target
    from spacy_piigate.tasks.learn import learn_gate

    from ..inputs import GUARD_SETTINGS, iter_records, open_sources, resolve_teacher

    if flag := _find_set_flag(options, _HEAD):
        raise GateError(f"{flag} is for fitting a head. Leave it out with --teacher.")
    sources = open_sources(options)
    check_gate_target(options.output)
    for path in get_set_options(options, "output", "answers", "review").values():
        if path != options.output and path.resolve().is_relative_to(options.output.resolve()):
            raise GateError(f"The gate directory can hold nothing else. Put {path.name} beside it.")
        check_writable(path)
    names = "confidence unit group_column max_characters answers review review_size seed"
    arguments = get_set_options(options, *GUARD_SETTINGS, "loss_bound", "miss_rate", *names.split())
    teacher = resolve_teacher(options.teacher, options.language)
    if options.reviewer:
        arguments["reviewer"] = resolve_teacher(options.reviewer, teacher.language).iter_findings
    gate = learn_gate(teacher, iter_records(options, sources), **arguments)
    gate.save(options.output)
    report = {"gate": str(options.output), "language": gate.language, "scripts": [*gate.scripts]}
    return report | dict(gate.calibration or {})


def _find_set_flag(options: Namespace, flags: Options) -> str | None:
    return next(
        (flag for flag in flags if get_set_options(options, flag[2:].replace("-", "_"))), None
    )
