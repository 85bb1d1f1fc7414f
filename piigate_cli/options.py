"""The options that several commands share."""

import argparse
import re
from pathlib import Path
from typing import Any

from spacy_piigate.data.formats import FORMATS, describe_row_outputs
from spacy_piigate.ranges import UNITS

Report = dict[str, Any]


def parse_list(value: str) -> list[str]:
    return [name.strip() for name in value.split(",") if name.strip()]


def parse_pairs(value: str) -> dict[str, str]:
    return dict(map(str.strip, pair.split("=")) for pair in parse_list(value))  # type: ignore[misc]


def _parse_model(value: str) -> str | dict[str, str]:
    return parse_pairs(value) if re.match(r"[a-z]{2,3}=", value) else value


class _AppendAction(argparse.Action):
    """Appends the values of a repeated option, but replaces a default from a recipe."""

    def __call__(self, parser: Any, options: Any, values: Any, flag: str | None = None) -> None:
        previous = getattr(options, self.dest)
        setattr(options, self.dest, values if previous is self.default else previous + values)


def build_repeatable_option(metavar: str, help_text: str) -> dict[str, Any]:
    return {
        "action": _AppendAction,
        "type": lambda value: [value],
        "metavar": metavar,
        "help": help_text,
    }


def _build_types_option(help_text: str) -> dict[str, Any]:
    return {"action": _AppendAction, "type": parse_list, "metavar": "TYPES", "help": help_text}


Options = dict[str, dict[str, Any]]
INPUT: Options = {
    "files": {
        "nargs": "+",
        "metavar": "FILE",
        "help": "files, directories, - for standard input, or Hub datasets",
    },
    "--text-column": build_repeatable_option("NAME", "default: text"),
    "--format": {"choices": list(FORMATS), "help": "default: by the file's name"},
    "--encoding": {"help": "default: utf-8; Excel also saves cp1252 and utf-16"},
    "--split": {"help": "which split of a Hub dataset"},
    "--text-rows": {
        "choices": ["line", "sentences", "file"],
        "default": "line",
        "help": "what a row of a text file is",
    },
}
MODEL: Options = {
    "--model": {
        "type": _parse_model,
        "help": "lite (default), qwen, a gate directory, a head file, a Hub repo, or "
        "en=lite,es=gate",
    },
    "--device": {"help": "cpu, cuda or cuda:N"},
    "--dtype": {"help": "bfloat16, float16 or float32"},
    "--revision": {"help": "of the Hub repo"},
    "--unit": {"choices": UNITS, "help": "what the NER reads; default: the gate's own"},
    "--entities": _build_types_option(
        "only these types: PERSON,LOCATION; PII is the default policy"
    ),
    "--may-miss": _build_types_option("types that unexamined text may lose: DATE_TIME,NRP"),
    "--types": {"type": parse_pairs, "help": "the gate's type for other labels: GIVENNAME=PERSON"},
}
GATE: Options = {
    **MODEL,
    "--base-model": {"help": "a local copy of the head's language model"},
    "--threshold": {"type": float, "help": "for P(PII); per-type thresholds change with it"},
}
LABELS: Options = {
    "--label-column": {"help": "default: pii"},
    "--group-column": {"help": "rows with one value here belong to one record"},
    "--policy": {"type": Path, "help": "a YAML file that says which span labels count"},
}
GUARANTEE: Options = {
    "--miss-rate": {"type": float, "default": 0.01, "help": "default: 0.01"},
    "--confidence": {"type": float, "default": 0.95, "help": "default: 0.95"},
}
REVIEW: Options = {
    "--review": {
        "type": Path,
        "metavar": "FILE",
        "help": "the findings that set the thresholds: written if absent, else read with its marks",
    },
    "--reviewer": {"help": "a stronger NER to mark them: a spaCy pipeline or a Presidio YAML file"},
    "--review-size": {"type": int, "default": 50, "help": "default: 50"},
}
RECIPE: Options = {
    "--recipe": {"type": Path, "help": "a YAML file of defaults for these options"},
    "--seed": {"type": int, "default": 0},
}
CONFIG: Options = {"--config": {"help": "a Presidio analyzer YAML file"}}
PRESIDIO: Options = {
    **GATE,
    **CONFIG,
    "--add-gate-entities": {
        "action": argparse.BooleanOptionalAction,
        "help": "also report what the gate is confident of; default: on in redact alone",
    },
    "--accept-threshold": {
        "type": float,
        "help": "above this the gate reports a name in place of a transformer; 1 turns that off",
    },
    "--ner-dtype": {
        "choices": ["bfloat16", "float16"],
        "help": "run a copy of a Hugging Face NER in this precision",
    },
}
LANGUAGE: Options = {"--language": {"help": "default: the analyzer's if it has only one, else en"}}
ONE_GATE: Options = {**GATE, "--language": {"help": "of the text; default: the gate's"}}
AUDIT: Options = {
    "--audit-rate": {"type": float, "help": "the fraction of texts on which full NER also runs"}
}


def build_output_option(help_text: str, required: bool = False) -> Options:
    return {
        "-o --output": {"type": Path, "metavar": "OUT", "help": help_text, "required": required}
    }


ROW_OUTPUT = build_output_option(f"{describe_row_outputs()}; default: standard output")
GATE_OUTPUT = build_output_option("the gate directory to write", required=True)


def get_set_options(options: argparse.Namespace, *names: str) -> dict[str, Any]:
    """Return those of the options `names` that are not None."""
    return {name: value for name in names if (value := getattr(options, name, None)) is not None}
