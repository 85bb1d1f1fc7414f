"""The bodies of `POST /anonymize` and `/deanonymize`, checked and given to presidio-anonymizer."""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from presidio_anonymizer import AnonymizerEngine, DeanonymizeEngine
from presidio_anonymizer.entities import EngineResult, InvalidParamError
from presidio_anonymizer.services.app_entities_convertor import AppEntitiesConvertor
from werkzeug.exceptions import BadRequest, RequestEntityTooLarge, UnprocessableEntity

from .rest_request import MAX_TEXT_CHARS, Score, Strict, parse_body

MAX_FINDINGS = 100_000
MAX_NEW_VALUE_CHARS = 1000
# Presidio copies the whole text for each finding, so it is given a long one in parts.
_PART_FINDINGS = 100
# Presidio joins two findings of one type across such a gap.
_JOINED_GAP = re.compile(" +$")
# Its other messages quote a value of the request.
_SAFE_MESSAGES = ("Invalid input", "Invalid parameter value", "Expected parameter", "Salt ")

_BAD_OPERATOR = (
    "An operator's type or one of its parameters is not valid. GET /anonymizers and "
    "/deanonymizers list the types."
)

anonymizer, deanonymizer = AnonymizerEngine(), DeanonymizeEngine()


class _Finding(Strict):
    start: int | None = None
    end: int | None = None
    entity_type: str | None = None
    score: Score | None = None


class _Anonymize(Strict):
    text: str = ""
    analyzer_results: list[_Finding] | None = None
    anonymizers: dict[str, dict[str, Any]] | None = None


class _Deanonymize(Strict):
    text: str = ""
    anonymizer_results: list[_Finding] | None = None
    deanonymizers: dict[str, dict[str, Any]] | None = None


def anonymize(body: bytes) -> str:
    request: Any = parse_body(_Anonymize, body)
    return _run_engine(
        anonymizer.anonymize,
        request["text"],
        lambda: AppEntitiesConvertor.analyzer_results_from_json(request.get("analyzer_results")),
        request.get("anonymizers"),
    )


def deanonymize(body: bytes) -> str:
    request = parse_body(_Deanonymize, body)
    return _run_engine(
        deanonymizer.deanonymize,
        request["text"],
        lambda: AppEntitiesConvertor.deanonymize_entities_from_json(request),
        request.get("deanonymizers"),
    )


def _run_engine(
    run: Callable[..., EngineResult], text: str, findings: Callable[[], Any], choices: Any
) -> str:
    try:
        operators, results = AppEntitiesConvertor.operators_config_from_json(choices), findings()
        _check(text, results, operators)
        items, pieces, length = [], [], 0
        for start, end, part_findings in _iter_parts(text, results):
            for finding in part_findings:
                finding.start, finding.end = finding.start - start, finding.end - start
            result = run(text[start:end], part_findings, operators)
            for item in reversed(result.items):
                item.start, item.end = item.start + length, item.end + length
                items.append(item)
            pieces.append(result.text)
            length += len(result.text)
        return str(EngineResult("".join(pieces), items[::-1]).to_json())
    except InvalidParamError as error:
        if error.err_msg.startswith(_SAFE_MESSAGES):
            raise UnprocessableEntity(error.err_msg) from None
        raise UnprocessableEntity(_BAD_OPERATOR) from None
    except ValueError, TypeError, AttributeError:
        raise UnprocessableEntity(
            "An operator failed on a finding. Check that each type has an operator and its "
            "parameters, and that a key is the one that the text was encrypted with."
        ) from None


def _check(text: str, results: Sequence[Any], operators: dict[str, Any]) -> None:
    if AppEntitiesConvertor.check_custom_operator(operators):
        raise BadRequest("Custom type anonymizer is not supported")
    # Azure's operator would send the text, and the server's credentials, to that address.
    if any("endpoint" in operator.params for operator in operators.values()):
        raise BadRequest("A request cannot name an endpoint. Set AHDS_ENDPOINT on the server.")
    # Presidio would put an unknown name into its log.
    known = [*anonymizer.get_anonymizers(), *deanonymizer.get_deanonymizers()]
    if any(operator.operator_name not in known for operator in operators.values()):
        raise UnprocessableEntity(_BAD_OPERATOR)
    if any(finding.end > len(text) for finding in results):
        raise UnprocessableEntity("A finding ends past the end of the text. Check its offsets.")
    values = (str(operator.params.get("new_value")) for operator in operators.values())
    names = (finding.entity_type for finding in results)
    if (
        len(text) > MAX_TEXT_CHARS
        or len(results) > MAX_FINDINGS
        or sum(finding.end - finding.start for finding in results) > 10 * MAX_TEXT_CHARS
        or any(len(value) > MAX_NEW_VALUE_CHARS for value in (*values, *names))
    ):
        raise RequestEntityTooLarge(
            f"Send at most {MAX_TEXT_CHARS:,} characters, {MAX_FINDINGS:,} findings that add up "
            f"to {10 * MAX_TEXT_CHARS:,} characters, and replacements of {MAX_NEW_VALUE_CHARS:,}."
        )


def _iter_parts(text: str, results: Sequence[Any]) -> Iterator[tuple[int, int, list[Any]]]:
    """Yield ranges of `text` with their findings, cut only where no finding affects the next."""
    start = covered_end = 0
    part_findings: list[Any] = []
    for finding in sorted(results, key=lambda finding: finding.start):
        gap = text[covered_end : finding.start]
        if len(part_findings) >= _PART_FINDINGS and gap and not _JOINED_GAP.match(gap):
            cut = finding.start
            yield start, cut, part_findings
            start, part_findings = cut, []
        part_findings.append(finding)
        covered_end = max(covered_end, finding.end)
    yield start, len(text), part_findings
