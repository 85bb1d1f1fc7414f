"""Builds sources, rows and gates from the command-line options."""

from argparse import Namespace
from collections.abc import Iterable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from spacy_piigate.data.labelled import Labelled, with_labels
from spacy_piigate.data.paths import resolve_inputs
from spacy_piigate.data.policy import DEFAULT_POLICY, Policy
from spacy_piigate.data.reader import iter_source_records
from spacy_piigate.data.record import Record
from spacy_piigate.data.source import Source
from spacy_piigate.data.writer import check_output
from spacy_piigate.errors import GateError
from spacy_piigate.gate.rule import Gate
from spacy_piigate.gate.settings import LOAD_SETTINGS, Settings
from spacy_piigate.gate.type_resolver import TypeResolver

from .options import Report, get_set_options
from .progress import Progress

if TYPE_CHECKING:
    from spacy_piigate.tasks.teacher import Teacher

GUARD_SETTINGS = ("entities", "may_miss", "types")


def get_gate_settings(options: Namespace) -> dict[str, Any]:
    return get_set_options(options, *Settings.model_fields)


def open_sources(options: Namespace) -> list[Source]:
    """Open the input files. Call this before loading a model, so that bad input fails early."""
    files = resolve_inputs(options.files, options.split)
    check_output(options.output, (file.path for file in files))
    if len(options.text_column or ()) > 1 and options.command != "redact":
        raise GateError(f"{options.command} reads one column. Give --text-column once.")
    sources = [open_source(options, file.path) for file in files]
    for source, file in zip(sources, files, strict=True):
        source.default_columns = file.default_columns
    return sources


def open_source(options: Namespace, path: Path) -> Source:
    columns = [*(options.text_column or ()), *(getattr(options, "keep_column", None) or ())]
    by_content, attachments = options.command == "redact", getattr(options, "attachments", None)
    return Source(
        path, options.format, options.encoding, columns, by_content, options.text_rows, attachments
    )


def track_progress[Item](items: Iterable[Item], options: Namespace) -> Iterator[Item]:
    yield from Progress(items, options.command, unit=" rows")


def iter_records(options: Namespace, files: Iterable[Source]) -> Iterator[Record]:
    rows = (record for file in files for record in iter_source_records(file))
    return track_progress(rows, options)


def load_guard(options: Namespace, settings: dict[str, Any]) -> TypeResolver:
    if isinstance(options.model, dict) and not options.language:
        raise GateError("Say with --language which of these gates is meant.")
    resolver = Settings.from_mapping(settings).load_resolver(options.language)
    if options.language and not resolver.gate.supports_language(options.language):
        raise GateError(
            f"This gate is for {resolver.gate.language!r}, so it would skip nothing. Learn one for "
            f"{options.language!r} with `piigate fit --teacher`."
        )
    return resolver


def load_uncalibrated_gate(options: Namespace) -> Gate:
    """Load the gate without its calibration, so that it can be measured at any unit."""
    gate = load_guard(options, get_set_options(options, *LOAD_SETTINGS)).gate
    return replace(gate, calibration=None).with_unit(options.unit)


def resolve_teacher(name: str, language: str | None) -> Teacher:
    """Load the teacher `name`: a Presidio YAML file, or else a spaCy pipeline."""
    if name.lower().endswith((".yaml", ".yml")):
        from presidio_ext.teacher import PresidioTeacher

        return PresidioTeacher(name, language)
    from spacy_piigate.tasks.teacher import load_teacher

    return load_teacher(name, language)


def select_language(options: Namespace, supported_languages: list[str]) -> str:
    return options.language or (supported_languages[0] if len(supported_languages) == 1 else "en")


def load_policy(options: Namespace) -> Policy:
    return Policy.read(options.policy) if options.policy else DEFAULT_POLICY


def iter_labelled_rows(options: Namespace, sources: Iterable[Source]) -> Iterable[Labelled]:
    rows = iter_records(options, sources)
    return with_labels(rows, load_policy(options), options.label_column, options.group_column)


def save_gate(gate: Gate, options: Namespace) -> Report:
    gate.save(options.output)
    return {
        "gate": str(options.output),
        "unit": gate.unit,
        "threshold": gate.threshold,
        **(gate.calibration or {}),
    }
