"""Registers the commands, and parses the command line."""

import argparse
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from spacy_piigate.errors import check_names

from . import report
from .commands import calibrate, compare, evaluate, examples, fit, redact, sample, scan, serve
from .options import Options

_COMMANDS = {
    module.__name__.rpartition(".")[2]: module
    for module in (redact, compare, scan, evaluate, calibrate, fit, sample, serve, examples)
}


class _VersionAction(argparse.Action):
    def __call__(self, parser: Any, *_: Any, **__: Any) -> None:
        from importlib.metadata import version

        print(f"piigate {version('spacy-piigate')}")
        parser.exit()


def parse(argv: Sequence[str] | None) -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        prog="piigate", description="Skip NER on text with nothing to mask."
    )
    parser.add_argument(
        "--version", action=_VersionAction, nargs=0, help="show the version and exit"
    )
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.SUMMARY, description=module.SUMMARY)
        sections: dict[str, Any] = {}
        for title, section_options in getattr(module, "HELP_SECTIONS", {}).items():
            sections |= dict.fromkeys(section_options, command.add_argument_group(title))
        for flags, settings in module.OPTIONS.items():
            sections.get(flags, command).add_argument(*flags.split(), **settings)
        command.add_argument("--json", action="store_true", help="report as JSON")
        command.set_defaults(
            run=module.run, format_report=getattr(module, "format_report", report.format_text)
        )
    options = parser.parse_args(argv)
    if recipe := getattr(options, "recipe", None):
        defaults = _read_recipe(recipe, _COMMANDS[options.command].OPTIONS)
        commands.choices[options.command].set_defaults(**defaults)
        return parser.parse_args(argv)
    return options


def _read_recipe(path: Path, options: Options) -> dict[str, Any]:
    """Return the recipe's values as strings, so that argparse converts and validates them."""
    from spacy_piigate.data.yaml_file import read_yaml

    recipe = {name: value for name, value in read_yaml(path).items() if value is not None}
    check_names(
        recipe, [flag[2:].replace("-", "_") for flag in options if flag[:2] == "--"], "recipe key"
    )
    if "policy" in recipe:
        recipe["policy"] = path.parent / str(recipe["policy"])
    return {name: _to_argument(value) for name, value in recipe.items()}


def _to_argument(value: Any) -> str:
    if isinstance(value, dict):
        value = [f"{name}={item}" for name, item in value.items()]
    return ",".join(map(str, value)) if isinstance(value, list) else str(value)
