"""The body of `POST /analyze`, checked before Presidio sees it."""

import json
from typing import Annotated, Any, Literal

import regex
from presidio_analyzer import PatternRecognizer
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, ValidationError
from werkzeug.exceptions import BadRequest

# spaCy's own limit.
MAX_TEXT_CHARS = 1_000_000


def _check_flags(flags: int) -> int:
    try:
        # DEBUG would print each pattern.
        if not flags & regex.DEBUG:
            regex.compile("", flags)
            return flags
    except regex.error, KeyError:
        pass
    raise ValueError("these are not flags of a regular expression")


# NaN would fail every comparison, and so silently drop every finding.
Score = Annotated[float, Field(le=1, allow_inf_nan=False)]
_Flags = Annotated[int, Field(ge=0, lt=2**20), AfterValidator(_check_flags)]


class Strict(BaseModel):
    model_config = ConfigDict(strict=True)


class _Pattern(Strict):
    name: str
    regex: str
    score: Score


class _Recognizer(Strict):
    # Presidio checks the rest.
    model_config = ConfigDict(extra="allow")

    name: str | None = None
    supported_entity: str | None = None
    supported_entities: list[str] | None = None
    supported_language: str | None = None
    patterns: list[_Pattern] | None = None
    deny_list: list[str] | None = None
    deny_list_score: Score | None = None
    context: list[str] | str | None = None
    global_regex_flags: _Flags | None = None


class _Request(Strict):
    text: str | int | float | list[str | int | float | bool | None] | None = None
    language: str | None = None
    entities: list[str] | None = None
    correlation_id: str | int | None = None
    score_threshold: Score | None = None
    return_decision_process: bool | int | None = None
    ad_hoc_recognizers: list[_Recognizer] | None = None
    context: list[str] | str | None = None
    allow_list: list[str] | None = None
    allow_list_match: Literal["exact", "regex"] | None = None
    regex_flags: _Flags | None = None


def parse_body(model: type[Strict], body: bytes) -> dict[str, Any]:
    """Return the fields that are set. No error quotes the body."""
    try:
        return model.model_validate(json.loads(body)).model_dump(exclude_none=True)
    except ValidationError as error:
        first_error = error.errors()[0]
        if first_error["loc"]:
            raise BadRequest(
                f"The field {first_error['loc'][0]} is not valid. {first_error['msg']}."
            ) from None
    except ValueError, RecursionError:
        pass
    raise BadRequest('The body must be a JSON object, as in {"text": "...", ...}.')


def parse_request(body: bytes) -> tuple[Any, dict[str, Any]]:
    """Return the text or texts, and the other arguments of `analyze`."""
    options = parse_body(_Request, body)
    for name in ("text", "language"):
        if not options.get(name):
            raise BadRequest(f"No {name} provided")
    recognizers = options.get("ad_hoc_recognizers", [])
    for holder in (options, *recognizers):
        if isinstance(holder.get("context"), str):
            holder["context"] = [holder["context"]]
    try:
        options["ad_hoc_recognizers"] = list(map(PatternRecognizer.from_dict, recognizers))
    except TypeError, ValueError, KeyError, AttributeError, IndexError, RecursionError:
        raise BadRequest(
            "An ad hoc recognizer needs a supported_entity, and valid patterns or a deny_list."
        ) from None
    return options.pop("text"), options
