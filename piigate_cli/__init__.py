"""The `piigate` command."""

import errno
import os
import signal
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from spacy_piigate.errors import GateError
from spacy_piigate.setting_syntax import use_setting_syntax

# Fragments of the out-of-memory errors of native libraries.
_OUT_OF_MEMORY_MESSAGES = (
    "bad_alloc",
    "failed to map segment",
    "allocate memory",
    "can't start new thread",
)


def main(argv: Sequence[str] | None = None) -> int:
    # A user of the command cannot act on a dependency's FutureWarning.
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        return _run_command(argv)


def _run_command(argv: Sequence[str] | None) -> int:
    received_signals: list[int] = []

    def raise_interrupt(signal_number: int, frame: object) -> None:
        """Raise KeyboardInterrupt, since unwinding the stack removes partial output."""
        received_signals.append(signal_number)
        # A lazy import may swallow the interrupt, so SIGALRM repeats it each second.
        if hasattr(signal, "alarm"):
            signal.signal(signal.SIGALRM, raise_interrupt)
            signal.alarm(1)
        # While an exception is being handled, a repeat could interrupt the clean-up.
        if signal_number == received_signals[0] or sys.exception() is None:
            raise KeyboardInterrupt

    try:
        # An import may swallow an interrupt or print it, and there is nothing to remove yet.
        with _handle_stop_signals(
            lambda signal_number, frame: os._exit(_report_stop(signal_number))
        ):
            run = _prepare_command(argv)
        with _handle_stop_signals(raise_interrupt), use_setting_syntax("command"):
            status = run()
    except BaseException as error:
        if received_signals:
            return _report_stop(received_signals[0])
        if isinstance(error, BrokenPipeError):
            return _report_failure(None, 141)
        if message := _describe_error(error):
            return _report_failure(message, 2)
        raise
    finally:
        if received_signals and hasattr(signal, "alarm"):
            signal.alarm(0)
    return status


def _prepare_command(argv: Sequence[str] | None) -> Callable[[], int]:
    import json
    from importlib import import_module

    from .arguments import parse

    options = parse(argv)
    # The slow imports happen here, where a signal ends the process at once.
    needs_presidio = options.command in ("redact", "compare", "serve") or vars(options).get(
        "config"
    )
    import_module("presidio_ext" if needs_presidio else "piigate_cli.inputs")
    format_report = json.dumps if options.json else options.format_report
    rows_on_stdout = (
        options.command in ("scan", "sample", "redact") and str(options.output or "-") == "-"
    )
    stream = sys.stderr if rows_on_stdout else sys.stdout

    def run() -> int:
        report = options.run(options)
        print(format_report(report), file=stream, flush=True)
        if errors := report.get("errors"):
            return _report_failure(
                f"Left out {len(errors)} of the files. Fix them, and give --resume.", 1
            )
        return 0

    return run


@contextmanager
def _handle_stop_signals(handler: Callable[[int, object], None]) -> Iterator[None]:
    stop_signals = (
        stop_signal
        for stop_signal in signal.Signals
        if stop_signal.name in ("SIGINT", "SIGTERM", "SIGHUP")
    )
    # A signal that nohup ignores stays ignored.
    previous_handlers = {
        stop_signal: signal.signal(stop_signal, handler)
        for stop_signal in stop_signals
        if signal.getsignal(stop_signal) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for stop_signal, previous_handler in previous_handlers.items():
            signal.signal(stop_signal, previous_handler)


def _report_stop(signal_number: int) -> int:
    return _report_failure("Stopped before the end.", 128 + signal_number)


def _describe_error(error: BaseException) -> str | None:
    if isinstance(error, MemoryError) or any(
        fragment in str(error) for fragment in _OUT_OF_MEMORY_MESSAGES
    ):
        return "Out of memory. Free some, or use a smaller model or fewer --jobs."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
        return f"Cannot write the output: {os.strerror(error.errno)}. Free space, or change -o."
    # Presidio's own timeouts carry no error number.
    if isinstance(error, TimeoutError) and error.errno is None:
        return (
            "A recognizer's pattern timed out, so findings would be missing. Simplify the "
            "pattern, or raise REGEX_TIMEOUT_SECONDS."
        )
    return str(error) if isinstance(error, GateError | OSError) else None


def _report_failure(message: str | None, status: int) -> int:
    for stream, text in (
        (sys.stdout, ""),
        (sys.stderr, f"piigate: {message}\n" if message else ""),
    ):
        try:
            print(text, end="", file=stream, flush=True)
        except OSError:
            # Python would try the stream again as it exits, and print a traceback.
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
    return status
