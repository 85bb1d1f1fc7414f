"""Scores or redacts a Spark DataFrame column. Needs the `spark` extra."""

import json
from functools import cache
from typing import Any

from spacy_piigate import Gate, GateError
from spacy_piigate.errors import require_extra
from spacy_piigate.gate.settings import Settings

from .redaction import strings
from .redaction.operators import get_default_hash_key


def pii_column(
    column: Any,
    *,
    redact: bool = False,
    config: str | None = None,
    language: str = "en",
    **settings: Any,
) -> Any:
    """Return a column of (pii_prob, pii_skip, pii_reason), or with `redact` of redacted text.

    `settings` are those of `pii_gate` in YAML. Paths must be valid on the workers. Null stays null.
    """
    require_extra("spark", "pyspark", "pandas")
    import pandas
    from pyspark.sql.functions import col, pandas_udf

    _check_settings(settings, config, redact)
    key = json.dumps(settings, sort_keys=True, default=str)
    # The driver's goes to every worker, so that equal texts get equal hashes throughout a job.
    choices = {"language": language, "hash_key": get_default_hash_key()}
    name = column if isinstance(column, str) else ""

    def redact_series(texts: pandas.Series) -> pandas.Series:
        analyzer = strings.load_analyzer(config, **settings)
        masked = strings.redact(
            list(texts), analyzer=analyzer, config=config, column=name, **choices
        )
        return pandas.Series(masked, texts.index, dtype=object)

    def score_series(texts: pandas.Series) -> pandas.DataFrame:
        non_null = texts.dropna()
        gate, guarded = _load_gate(key, language)
        decisions = gate.decide_types(non_null.tolist(), guarded)
        if not gate.supports_language(language):
            decisions = [decision.force_full_ner("", "other_language") for decision in decisions]
        rows = [(decision.prob, decision.skip, decision.reason) for decision in decisions]
        return pandas.DataFrame(
            rows, non_null.index, ["pii_prob", "pii_skip", "pii_reason"], object
        ).reindex(texts.index)

    text = (col(column) if isinstance(column, str) else column).cast("string")
    function: Any = redact_series if redact else score_series
    kind = "string" if redact else "pii_prob double, pii_skip boolean, pii_reason string"
    return pandas_udf(function, kind)(text)  # type: ignore[call-overload]


def _check_settings(arguments: dict[str, Any], config: str | None, redact: bool) -> None:
    """Check `arguments` on the driver, where an error is reported at once."""
    settings = Settings.from_mapping(arguments)
    models = settings.model.values() if isinstance(settings.model, dict) else [settings.model]
    if any(isinstance(model, Gate) for model in models):
        raise GateError(
            "Workers load their own gates. Save this one, and give its directory as model."
        )
    if config and not redact:
        raise GateError(
            "config is a Presidio file, so it needs redact=True. To score, give model= instead."
        )
    if (settings.skip or settings.audit_rate or settings.add_gate_entities) and not redact:
        raise GateError(
            "skip, audit_rate and add_gate_entities need redact=True. Add it, or drop them."
        )


# Spark reuses its Python workers, so each loads this once.
@cache
def _load_gate(arguments: str, language: str) -> tuple[Gate, frozenset[str]]:
    settings = Settings.from_mapping(json.loads(arguments))
    resolver = settings.load_resolver(language)
    return resolver.gate, resolver.resolve_entities(settings.entities)
