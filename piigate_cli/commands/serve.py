"""`piigate serve`."""

import os
from argparse import Namespace

from spacy_piigate.errors import GateError

from ..options import AUDIT, PRESIDIO, Options, Report

_MAX_THREADS = 256

SUMMARY = "serve Presidio's analyzer and anonymizer protocols"
OPTIONS: Options = (
    PRESIDIO
    | AUDIT
    | {
        "--cache-size": {"type": int, "help": "how many texts' NER findings to keep; default: 0"},
        "--host": {"default": "127.0.0.1"},
        "--port": {"type": int, "help": "default: $PORT or 3000"},
        "--threads": {"type": int, "help": "how many requests to handle at once; default: 16"},
    }
)


def run(options: Namespace) -> Report:
    from presidio_ext.server import serve

    from ..inputs import get_gate_settings

    port = os.environ.get("PORT", "3000") if options.port is None else str(options.port)
    if not port.isdecimal() or int(port) > 65535:
        raise GateError(f"The port must be a number up to 65535, not {port!r}.")
    if options.threads is not None and not 1 <= options.threads <= _MAX_THREADS:
        raise GateError(f"--threads must be from 1 to {_MAX_THREADS}, not {options.threads}.")
    return serve(
        options.host, int(port), options.config, options.threads, **get_gate_settings(options)
    )
