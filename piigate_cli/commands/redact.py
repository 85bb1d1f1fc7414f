"""`piigate redact`."""

import json
import logging
import os
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import IO, TYPE_CHECKING, Any

from spacy_piigate.errors import GateError

from .. import report
from ..options import (
    AUDIT,
    INPUT,
    LANGUAGE,
    PRESIDIO,
    Options,
    Report,
    build_output_option,
    build_repeatable_option,
    get_set_options,
)

if TYPE_CHECKING:
    from presidio_ext import GatedAnalyzerEngine
    from presidio_ext.redaction.masker import Masker
    from spacy_piigate.data.mirror import Mirror

SUMMARY = "mask PII with gated Presidio"
_PER_TEXT_KEYS = ("texts", "skipped", "skipped_share", "reasons")
_REDACT: Options = {
    "--text-column": build_repeatable_option(
        "NAME", "examine only this column or path; default: all"
    ),
    "--text-rows": {**INPUT["--text-rows"], "default": "file"},
    "--keep-column": build_repeatable_option("NAME", "leave this column or path as it is"),
    "--attachments": {
        "choices": ["drop", "keep"],
        "help": "for mail attachments that are not text",
    },
    "--score-threshold": {"type": float, "help": "mask only findings with this score or more"},
    "--allow": build_repeatable_option("TEXT", "never mask this word, phrase or key"),
    "--operator": build_repeatable_option(
        "[TYPE=]NAME",
        "replace (default), pseudonym, redact, mask or hash, for all types or for one",
    ),
    "--hash-key": {"help": "makes hashes identical across runs; default: $PIIGATE_HASH_KEY"},
    "--findings": {
        "type": Path,
        "metavar": "FILE",
        "help": "write a JSON line for each replacement",
    },
    "--resume": {
        "action": "store_true",
        "help": "process only the missing or changed files of a mirror",
    },
    "--jobs": {
        "type": int,
        "default": 1,
        "help": "worker processes, or 0 for every core; default: 1",
    },
}
OPTIONS: Options = (
    INPUT
    | build_output_option("a file, or a directory for a directory; default: standard output")
    | _REDACT
    | PRESIDIO
    | LANGUAGE
    | AUDIT
)
# A resumed run may change these. The content of some is compared instead.
_RESUMABLE_OPTIONS = {
    *"files output resume jobs json run format_report".split(),
    *"device hash_key config model findings".split(),
}


def run(options: Namespace) -> Report:
    from presidio_ext.redaction.audit_log import AuditLog
    from presidio_ext.redaction.redactor import Redactor
    from presidio_ext.redaction.workers import create_map
    from spacy_piigate.data.cells import Columns
    from spacy_piigate.data.paths import list_files
    from spacy_piigate.data.rewrite import Rewriter

    from ..inputs import open_source, open_sources
    from ..progress import FileProgress

    if options.jobs < 0:
        raise GateError("--jobs must be a number of processes, or 0 for every core.")
    columns = Columns(options.text_column or (), options.keep_column or ())
    mirror = _create_mirror(options)
    sources = [] if mirror else open_sources(options)
    paths = mirror.pending if mirror else [source.path for source in sources]
    _check_findings_path(options, [*paths, *(mirror.finished if mirror else ())])

    def open_and_track(path: Path) -> Any:
        sources.append(open_source(options, path))
        return sources[-1]

    rewrite = (
        partial(mirror.run, open_and_track, columns)
        if mirror
        else Rewriter(sources, options.output, columns).run
    )
    analyzer, masker = _load_masker(options)
    if mirror:
        _start_mirror(mirror, options, analyzer, masker)
    start_time = time.perf_counter()
    with ExitStack() as stack:
        log = AuditLog(stack.enter_context(_open_findings(options.findings, mirror)))
        redactor = Redactor(analyzer, masker, log)
        run_tasks = stack.enter_context(
            create_map(redactor.run_task, options.jobs or os.process_cpu_count() or 1)
        )
        progress = stack.enter_context(FileProgress(paths))
        rewrite(partial(redactor.transform, run_tasks, on_scanned=progress.add_part), log.end_file)
    directories = (path for path in map(Path, options.files) if path.is_dir())
    counts = {
        "binary_base64_left": log.binary_blob_count,
        f"attachments_{'dropped' if options.attachments == 'drop' else 'kept'}": sum(
            s.attachment_count for s in sources
        ),
        "hidden_files_left_out": sum(len(list_files(path, hidden=True)) for path in directories),
        "files_written": mirror and len(mirror.pending) - len(mirror.errors),
        "files_already_done": mirror and len(mirror.finished),
        "errors": mirror and mirror.errors,
    }
    return {
        **redactor.stats.summarize(),
        "replaced": dict(log.replaced.most_common()),
        "not_examined": list(columns.not_examined),
        **{name: count for name, count in counts.items() if count},
        "seconds": time.perf_counter() - start_time,
    }


def format_report(full_report: Report) -> str:
    """Format the report without per-text counts, which mislead when a file is one text."""
    hidden = (*_PER_TEXT_KEYS, "errors")
    visible = {
        name: value for name, value in full_report.items() if name not in hidden and value != []
    }
    return report.format_text({"replaced": full_report["replaced"]} | visible)


def _create_mirror(options: Namespace) -> Mirror | None:
    from spacy_piigate.data.mirror import Mirror
    from spacy_piigate.data.paths import resolve_inputs

    directory, target = Path(options.files[0]), options.output
    is_directory = target and str(target) != "-" and (target.is_dir() or not target.suffix)
    if len(options.files) == 1 and directory.is_dir() and is_directory:
        paths = [file.path for file in resolve_inputs([directory])]
        return Mirror(directory, paths, target, options.resume)
    if options.resume:
        raise GateError("--resume needs one directory as the input, and a directory as -o.")
    return None


def _load_masker(options: Namespace) -> tuple[GatedAnalyzerEngine, Masker]:
    from presidio_ext.provider import build_analyzer
    from presidio_ext.redaction.operators import DEFAULT
    from presidio_ext.redaction.strings import DEFAULT_SETTINGS, build_masker

    from ..inputs import get_gate_settings, select_language

    analyzer = build_analyzer(
        options.config, defaults=DEFAULT_SETTINGS, **get_gate_settings(options)
    )
    pairs = (operator.rpartition("=") for operator in options.operator or ())
    arguments = get_set_options(options, "score_threshold", "allow", "hash_key")
    arguments["operators"] = {entity_type or DEFAULT: name for entity_type, _, name in pairs}
    arguments["language"] = select_language(options, analyzer.supported_languages)
    return analyzer, build_masker(analyzer, options.config, **arguments)


def _start_mirror(
    mirror: Mirror, options: Namespace, analyzer: GatedAnalyzerEngine, masker: Masker
) -> None:
    from presidio_ext.provenance import describe_models
    from presidio_ext.redaction.operators import HASH_KEY_VARIABLE
    from spacy_piigate.data.yaml_file import read_yaml
    from spacy_piigate.tasks.provenance import get_versions

    remedy = f"Set {HASH_KEY_VARIABLE} to a secret of 16 bytes or more"
    if masker.operators.has_random_salt and mirror.is_resumed:
        raise GateError(
            f"Cannot resume without a hash key, as hashes would differ between the runs. {remedy}: "
            "that of the earlier run or, if it had none, a new one for a new directory."
        )
    if masker.operators.has_random_salt:
        logging.getLogger("spacy_piigate").warning(
            "Hashes use a random key. %s to allow --resume.", remedy
        )
    arguments = {
        name: value for name, value in vars(options).items() if name not in _RESUMABLE_OPTIONS
    }
    mirror.start(
        {f"--{name.replace('_', '-')}": value for name, value in arguments.items()}
        | {
            "--config": options.config and read_yaml(options.config),
            # Its lines name each file by the path of the input.
            "--findings or its input": options.findings
            and (options.findings.resolve(), Path(options.files[0])),
            f"--hash-key or {HASH_KEY_VARIABLE}": masker.operators.salts,
            "models": describe_models(analyzer),
            "versions": get_versions(),
        }
    )


def _check_findings_path(options: Namespace, inputs: list[Path]) -> None:
    from spacy_piigate.data.writer import check_output

    if path := options.findings:
        check_output(path, inputs)
        if (
            str(path) == "-"
            or path.suffix == ".gz"
            or path.is_dir()
            or (options.output and path.resolve() == options.output.resolve())
        ):
            raise GateError(
                "--findings needs an uncompressed file of its own, such as findings.jsonl."
            )


@contextmanager
def _open_findings(path: Path | None, mirror: Mirror | None) -> Iterator[IO[bytes] | None]:
    """Open the findings file. For a mirror, keep the lines of finished files, and append."""
    from spacy_piigate.data.writer import open_output

    if not path:
        yield None
        return
    with open_output(path) as stream:
        if not mirror:
            yield stream
            return
        finished = set(map(str, mirror.finished))
        with (
            path.open("rb")
            if finished and path.exists()
            else open(os.devnull, "rb") as previous_file
        ):
            lines = (line for line in previous_file if line.endswith(b"\n"))
            stream.writelines(line for line in lines if json.loads(line)["file"] in finished)
    with path.open("ab") as stream:
        yield stream
