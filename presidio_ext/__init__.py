"""Presidio's analyzer behind a gate."""

# First, as it switches off the telemetry of packages that Presidio may import.
import spacy_piigate  # noqa: F401

from .engine import GatedAnalyzerEngine
from .provider import GatedAnalyzerEngineProvider
from .redaction.strings import redact
from .redaction.view import SyntaxNormalizer

__all__ = ["GatedAnalyzerEngine", "GatedAnalyzerEngineProvider", "SyntaxNormalizer", "redact"]
