"""Presidio's analyzer and anonymizer protocols over HTTP, in front of a gated analyzer."""

import json
import logging
import os
import sys
from collections.abc import Iterator
from functools import partial
from typing import Any

import regex
from presidio_analyzer import BatchAnalyzerEngine

from spacy_piigate import GateError, forks
from spacy_piigate.errors import check_names, require_extra

from .engine import GatedAnalyzerEngine
from .provider import build_analyzer
from .redaction.analysis import BATCH_SIZE
from .redaction.view import SyntaxNormalizer, split_at_syntax

# Here, so that gunicorn's users get the install command too.
require_extra("serve", "flask", "prometheus_client", "waitress")
import waitress
from flask import Flask, Response, jsonify, request
from prometheus_client import CONTENT_TYPE_LATEST, CollectorRegistry, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from werkzeug.exceptions import (
    BadGateway,
    BadRequest,
    HTTPException,
    RequestEntityTooLarge,
    ServiceUnavailable,
    UnprocessableEntity,
)

from . import rest_anonymizer
from .rest_request import MAX_TEXT_CHARS, parse_request

logger = logging.getLogger("spacy_piigate")

MAX_BODY_BYTES = 16_000_000
MAX_TEXTS = 100_000
# Concurrent requests share the forward passes of a language model, so more threads make it faster.
DEFAULT_THREAD_COUNT = 16
_COUNTERS = {
    "texts": "Texts analyzed.",
    "skipped": "Texts on which no NER ran.",
    "characters": "Characters analyzed.",
    "skipped_characters": "Characters on which no NER ran.",
    "audited": "Would-be skips that got NER anyway.",
    "audit_misses": "Audited texts that would have lost a finding.",
    "audit_lost_findings": "Findings that audited texts would have lost.",
    "audit_gained_findings": "Findings in audited texts that only the gated run has.",
    "remote_calls": "Calls to LLM and remote recognizers.",
    "ungated_remote_calls": "Calls that they would get without the gate.",
    "remote_characters": "Characters sent to LLM and remote recognizers.",
    "ungated_remote_characters": "Characters that they would be sent without the gate.",
    "cache_hits": "Texts whose NER findings came from the cache.",
    "scorer_errors": "Texts that got full NER because the gate's scorer failed.",
    "ner_errors": "Calls that failed because the NER did.",
    "accepted_findings": "Findings that the gate reported in place of the NER.",
    "gate_seconds": "Wall time that calls spent in the gate.",
}


def create_app(config: str | None = None, **settings: Any) -> Flask:
    """Create the WSGI app, as in `gunicorn "presidio_ext.server:create_app()"`."""
    names = ("ANALYZER_CONF_FILE", "NLP_CONF_FILE", "RECOGNIZER_REGISTRY_CONF_FILE")
    analyzer_file, *others = (os.environ.get(name) or None for name in names)
    batch_size = os.environ.get("BATCH_SIZE") or str(BATCH_SIZE)
    if not batch_size.isdecimal() or not int(batch_size):
        raise GateError(f"BATCH_SIZE must be a whole number above 0, not {batch_size!r}.")
    if level := os.environ.get("LOG_LEVEL"):
        _set_log_level(level.upper())
    if (os.environ.get("N_PROCESS") or "1") != "1":
        logger.warning("N_PROCESS is ignored. For more processes, use gunicorn's --workers.")
    return create_app_for(
        build_analyzer(config or analyzer_file, *others, **settings), int(batch_size)
    )


def _set_log_level(name: str) -> None:
    levels = logging.getLevelNamesMapping()
    check_names([name], levels, "LOG_LEVEL")
    logging.basicConfig()
    logger.setLevel(name)
    # Presidio's debug lines quote the text.
    logging.getLogger("presidio-analyzer").setLevel(max(levels[name], logging.INFO))


def create_app_for(analyzer: Any, batch_size: int = BATCH_SIZE) -> Flask:
    """Create the service for an analyzer built in code."""
    app = Flask(__name__)
    app.config["MAX_CONTENT_LENGTH"] = MAX_BODY_BYTES
    app.extensions["analyzer"] = analyzer
    metrics = CollectorRegistry()
    metrics.register(_GateMetrics(analyzer))

    def get_language() -> str | None:
        return (
            _check_language(analyzer, request.args["language"])
            if request.args.get("language")
            else None
        )

    views: dict[str, Any] = {
        "health": lambda: _check_health(analyzer),
        "recognizers": lambda: jsonify([r.name for r in analyzer.get_recognizers(get_language())]),
        "supportedentities": lambda: jsonify(analyzer.get_supported_entities(get_language())),
        "anonymizers": lambda: jsonify(rest_anonymizer.anonymizer.get_anonymizers()),
        "deanonymizers": lambda: jsonify(rest_anonymizer.deanonymizer.get_deanonymizers()),
        "metrics": lambda: Response(generate_latest(metrics), content_type=CONTENT_TYPE_LATEST),
    }
    for name, view in views.items():
        app.add_url_rule(f"/{name}", name, view)
    posts: dict[str, Any] = {
        "analyze": lambda: _create_json_response(_analyze(analyzer, batch_size)),
        "anonymize": lambda: _create_json_response(rest_anonymizer.anonymize(request.get_data())),
        "deanonymize": lambda: _create_json_response(
            rest_anonymizer.deanonymize(request.get_data())
        ),
    }
    for name, view in posts.items():
        app.add_url_rule(f"/{name}", name, view, methods=["POST"])
    app.register_error_handler(Exception, _handle_error)
    if forks.has_gpu_tensors():
        app.before_request(partial(_reject_if_forked, os.getpid()))
    return app


def _reject_if_forked(parent_process_id: int) -> None:
    if os.getpid() != parent_process_id:
        logger.error(forks.FORK_AFTER_CUDA)
        raise ServiceUnavailable(forks.FORK_AFTER_CUDA)


def serve(
    host: str,
    port: int,
    config: str | None = None,
    thread_count: int | None = None,
    **settings: Any,
) -> dict[str, Any]:
    """Serve until interrupted, and return the counters."""
    app, thread_count = create_app(config, **settings), thread_count or DEFAULT_THREAD_COUNT
    # Waitress would spool large bodies to temporary files, where users' text must not go.
    max_bytes = 4 * MAX_BODY_BYTES
    limits = {
        "max_request_body_size": max_bytes,
        "inbuf_overflow": max_bytes + 1,
        "outbuf_overflow": sys.maxsize,
        # Below its default of 100 connections, further threads would stay idle.
        "connection_limit": max(100, 2 * thread_count),
    }
    server = waitress.create_server(app, host=host, port=port, threads=thread_count, **limits)
    logging.getLogger("waitress.queue").setLevel(logging.ERROR)
    print(
        f"Serving on http://{host}:{getattr(server, 'effective_port', port)}",
        file=sys.stderr,
        flush=True,
    )
    server.run()
    return dict(app.extensions["analyzer"].stats.as_dict())


def _check_language(analyzer: GatedAnalyzerEngine, language: str) -> str:
    if language not in analyzer.supported_languages:
        raise BadRequest(
            f"The language is not supported. Use one of: {', '.join(analyzer.supported_languages)}."
        )
    return language


def _check_health(analyzer: GatedAnalyzerEngine) -> str:
    if analyzer.stats.scorer_failing:
        raise ServiceUnavailable(
            "The gate's scorer keeps failing, so no NER is skipped. See the log, and restart."
        )
    if analyzer.stats.ner_failing:
        raise ServiceUnavailable("The NER failed on its last text. Check its memory and device.")
    return "Presidio Analyzer service is up"


def _analyze(analyzer: GatedAnalyzerEngine, batch_size: int) -> str:
    text_field, options = parse_request(request.get_data())
    _check_language(analyzer, options["language"])
    texts: list[Any] = text_field if isinstance(text_field, list) else [text_field]
    if len(texts) > MAX_TEXTS or any(len(str(text)) > MAX_TEXT_CHARS for text in texts):
        raise RequestEntityTooLarge(
            f"Send at most {MAX_TEXTS:,} texts of {MAX_TEXT_CHARS:,} characters each."
        )
    try:
        text_results = BatchAnalyzerEngine(analyzer).analyze_iterator(
            texts, batch_size=batch_size, **options
        )
    except UnicodeError:
        raise BadRequest("The text holds a lone surrogate. Send valid Unicode.") from None
    except regex.error:
        raise BadRequest("A regular expression in the request is not valid.") from None
    except TimeoutError:
        raise UnprocessableEntity(
            "A regular expression timed out, so findings would be missing. Simplify it, or send "
            "a shorter text."
        ) from None
    except GateError as error:
        raise BadGateway(str(error)) from None
    except ValueError as error:
        # Other messages may quote the text.
        if str(error).startswith("No matching recognizers"):
            raise BadRequest(str(error)) from None
        raise
    if isinstance(analyzer.text_normalizer, SyntaxNormalizer):
        text_results = list(map(split_at_syntax, map(str, texts), text_results, strict=True))
    replies = [
        [{k: v for k, v in vars(r).items() if k != "recognition_metadata"} for r in results]
        for results in text_results
    ]
    reply = replies if isinstance(text_field, list) else replies[0]
    return json.dumps(reply, default=_to_json_value, sort_keys=True)


def _create_json_response(body: str) -> Response:
    return Response(body, content_type="application/json")


def _to_json_value(value: Any) -> Any:
    return value.to_dict() if hasattr(value, "to_dict") else float(value)


def _handle_error(error: Exception) -> tuple[Response, int]:
    if isinstance(error, HTTPException):
        return jsonify(error=error.description), error.code or 500
    logger.error("A request failed with %s.", type(error).__name__)
    return jsonify(error=f"The analysis failed with {type(error).__name__}."), 500


class _GateMetrics:
    def __init__(self, analyzer: GatedAnalyzerEngine) -> None:
        self._analyzer = analyzer

    def collect(self) -> Iterator[Metric]:
        counts = self._analyzer.stats.as_dict()
        for name, meaning in _COUNTERS.items():
            yield CounterMetricFamily(f"piigate_{name}", meaning, counts[name])
        failing = self._analyzer.stats.scorer_failing
        yield GaugeMetricFamily("piigate_scorer_failing", "1 while the scorer fails.", failing)
        for name, label in (("reasons", "reason"), ("missed_types", "type")):
            family = CounterMetricFamily(f"piigate_{name}", f"Texts by {label}.", labels=[label])
            for value, count in counts[name].items():
                family.add_metric([value], count)
            yield family
        for name in ("miss_rate", "miss_rate_upper"):
            if counts[name] is not None:
                yield GaugeMetricFamily(f"piigate_{name}", "Estimated by the audit.", counts[name])
