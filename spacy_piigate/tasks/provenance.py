"""The provenance of a report: models, package versions, date and a hash of each input."""

import hashlib
import json
import platform
from collections.abc import Iterable
from contextlib import suppress
from datetime import UTC, datetime
from importlib.metadata import PackageNotFoundError, version
from typing import Any

from ..data.source import Source
from ..gate.rule import Gate
from ..scorers.base import Cascade
from ..scorers.linear_head import HeadScorer

_PACKAGES = (
    "spacy-piigate presidio-analyzer presidio-anonymizer spacy onnxruntime torch transformers"
)


def build_provenance(models: dict[str, Any], sources: Iterable[Source]) -> dict[str, Any]:
    """Call this after `sources` have been read, as a pipe is hashed while it is read."""
    return {
        "date": datetime.now(UTC).isoformat(timespec="seconds"),
        "models": models,
        "versions": get_versions(),
        "inputs": [{"file": str(s.path), "sha256": s.compute_sha256()} for s in sources],
    }


def get_versions() -> dict[str, str]:
    versions = {"python": platform.python_version()}
    for package in _PACKAGES.split():
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    return versions


def describe_gate(gate: Gate) -> dict[str, Any]:
    return {
        "weights": _describe_scorer(gate.scorer),
        "unit": gate.unit,
        "thresholds": dict(gate.thresholds),
        "accept_threshold": gate.accept_threshold,
    }


def _describe_scorer(scorer: Any) -> list[dict[str, Any]]:
    if isinstance(scorer, Cascade):
        return _describe_scorer(scorer.first) + _describe_scorer(scorer.second)
    if isinstance(scorer, HeadScorer):
        head_hash = hashlib.sha256(json.dumps(scorer.head.fields).encode()).hexdigest()
        return [{**scorer.encoder.identity, "head": head_hash[:16]}]
    return [getattr(scorer, "identity", {"class": type(scorer).__name__})]
