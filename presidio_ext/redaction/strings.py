"""`redact`, for strings in Python. Spark calls it, and the command shares its masker."""

import json
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from math import isnan
from numbers import Real
from pathlib import Path
from typing import Any

from presidio_analyzer import AnalyzerEngine

from spacy_piigate import GateError
from spacy_piigate.batching import iter_batches
from spacy_piigate.data.cells import Cell
from spacy_piigate.errors import check_list, check_names, check_ratio

from .. import provider
from ..engine import GatedAnalyzerEngine
from ..gating.gate_entities import get_bundled_gate, get_gate_recognizer
from .analysis import BATCH_CHARS, BATCH_TEXTS, check_language
from .finder import Finder
from .masker import Masker
from .operators import DEFAULT, Operators, read_operator_choices

DEFAULT_SETTINGS = {"add_gate_entities": True}


def redact(
    texts: Iterable[Any],
    *,
    analyzer: AnalyzerEngine | None = None,
    config: str | Path | None = None,
    column: str | None = None,
    **choices: Any,
) -> list[Any]:
    """Return each string with its findings masked. A missing value, such as None, is unchanged.

    Without an `analyzer`, each process loads that of `config`, or the default, once. `column` is
    Presidio's context, by default the name of a pandas series. The `choices` are `language`,
    `entities`, `score_threshold`, `allow`, `operators`, `hash_key` and `add_gate_entities`.
    """
    if isinstance(texts, str | bytes | Mapping) or hasattr(texts, "columns"):
        raise GateError(
            'Pass the strings themselves, as in redact([text]) or redact(frame["text"]).'
        )
    column, values = column or getattr(texts, "name", None), list(texts)
    for index, value in enumerate(values):
        if not isinstance(value, str) and not _is_missing(value):
            kind = type(value).__name__
            raise GateError(f"Item {index} is of type {kind}, not a string. Convert it with str().")
    masker = build_masker(analyzer or load_analyzer(config), config, **choices)
    masked: dict[str, str] = {}
    distinct = dict.fromkeys(value for value in values if isinstance(value, str))
    for batch in iter_batches(distinct, BATCH_TEXTS, len, BATCH_CHARS):
        cells = [Cell(str(text), (column,) if isinstance(column, str) else ()) for text in batch]
        masked.update(
            zip(batch, (result.text for result in masker.mask_records(cells)), strict=True)
        )
    return [masked[value] if isinstance(value, str) else value for value in values]


def build_masker(
    analyzer: AnalyzerEngine,
    config: str | Path | None = None,
    *,
    language: str = "en",
    entities: Sequence[str] | None = None,
    score_threshold: float | None = None,
    allow: Sequence[str] | None = None,
    operators: str | Callable[[str], str] | Mapping[str, Any] | None = None,
    hash_key: str | None = None,
    add_gate_entities: bool | None = None,
) -> Masker:
    """`operators` is one for all types, or a mapping from types. It overrides those of `config`."""
    check_language(analyzer, language)
    request: dict[str, Any] = {"allow_list": allow and check_list(allow, "allow")}
    if entities:
        request["entities"] = check_list(entities, "entities")
    if score_threshold is not None:
        request["score_threshold"] = check_ratio(score_threshold, "The score threshold")
    if add_gate_entities not in (None, True, False):
        raise GateError(f"add_gate_entities must be True or False, not {add_gate_entities!r}.")
    gated = analyzer if isinstance(analyzer, GatedAnalyzerEngine) else None
    configured = gated.add_gate_entities if gated else None
    use_gate = configured is not False if add_gate_entities is None else add_gate_entities
    if gated and configured and not use_gate:
        analyzer = gated.copy_with_settings(add_gate_entities=False)
    types = set(analyzer.get_supported_entities(language))
    if use_gate and not configured:
        gate = gated.get_resolver(language).gate if gated else get_bundled_gate()
        requested = tuple(request.get("entities") or (gated.entities if gated else ()))
        request["ad_hoc_recognizers"] = [get_gate_recognizer(gate, language, requested)]
        types.update(get_gate_recognizer(gate, language).supported_entities)
    by_type = (
        operators if isinstance(operators, Mapping) else {DEFAULT: operators} if operators else {}
    )
    choices = {**read_operator_choices(config), **by_type}
    check_names(choices, [DEFAULT, *sorted({"ID", *types})], "entity type")
    check_names(request.get("entities", ()), sorted(types), "entity type")
    finder = Finder(analyzer, language, **request)
    return Masker(finder, Operators(choices, hash_key), request["allow_list"] or ())


def load_analyzer(config: str | Path | None, **settings: Any) -> AnalyzerEngine:
    """Load once in each process, so that no worker is sent models by pickle."""
    return _load_analyzer(config and str(config), json.dumps(settings, sort_keys=True, default=str))


@cache
def _load_analyzer(config: str | None, settings: str) -> AnalyzerEngine:
    return provider.build_analyzer(config, defaults=DEFAULT_SETTINGS, **json.loads(settings))


def _is_missing(value: Any) -> bool:
    is_nan = isinstance(value, Real) and isnan(value)
    return value is None or is_nan or type(value).__name__ in ("NAType", "NaTType")
