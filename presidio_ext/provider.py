"""Builds a gated analyzer from Presidio's YAML files."""

import warnings
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from presidio_analyzer import AnalyzerEngineProvider
from presidio_analyzer.input_validation import ConfigurationValidator
from presidio_analyzer.nlp_engine import NerModelConfiguration

from spacy_piigate import GateError
from spacy_piigate.data.yaml_file import read_yaml
from spacy_piigate.errors import check_names
from spacy_piigate.gate.settings import LOAD_SETTINGS, Settings
from spacy_piigate.setting_syntax import use_setting_syntax

from .engine import GatedAnalyzerEngine
from .redaction.view import SyntaxNormalizer

_NLP_KEYS = (
    "nlp_engine_name",
    "models",
    "ner_model_configuration",
    "generic_tokenizer",
    "pii_gate",
    "pii_operators",
)


class GatedAnalyzerEngineProvider(AnalyzerEngineProvider):
    """Reads `pii_gate` in the NLP configuration. Unlike stock, it refuses what it cannot read."""

    def get_configuration(self, conf_file: Path | str | None) -> dict[str, Any]:
        configuration = dict(read_yaml(conf_file)) if conf_file else {}
        # Stock knows only its own normalizers.
        self._has_syntax_normalizer = configuration.pop("text_normalizer", None) == {
            "type": "syntax"
        }
        if not self._has_syntax_normalizer:
            return super().get_configuration(conf_file)
        ConfigurationValidator.validate_analyzer_configuration(configuration)
        return configuration

    @use_setting_syntax("yaml")
    def create_engine(
        self, defaults: Mapping[str, Any] | None = None, **overrides: Any
    ) -> GatedAnalyzerEngine:
        """Take settings from `overrides`, else from `pii_gate`, else from `defaults`."""
        configured = self._read_nlp_configuration().get("pii_gate") or {}
        if not isinstance(configured, Mapping):
            raise GateError("pii_gate must hold settings, as in `pii_gate: {model: lite}`.")
        settings = Settings.from_mapping({**(defaults or {}), **configured, **overrides})
        gates = {
            language: resolver.gate for language, resolver in settings.load_resolvers().items()
        }
        arguments = settings.model_dump(exclude=set(LOAD_SETTINGS))
        try:
            analyzer = super().create_engine()
        except (SystemExit, OSError) as error:
            raise GateError(
                f"Presidio could not load a model ({type(error).__name__}). Install the one that "
                "the config names, by default with `python -m spacy download en_core_web_lg`."
            ) from error
        if self._has_syntax_normalizer:
            analyzer.text_normalizer = SyntaxNormalizer()
        return GatedAnalyzerEngine.wrap(analyzer, gate=gates, **arguments)

    def _read_nlp_configuration(self) -> dict[str, Any]:
        separate = read_yaml(self.nlp_engine_conf_file) if self.nlp_engine_conf_file else {}
        # Stock prefers the analyzer file's section, and so would silently drop the other's gate.
        section: dict[str, Any] = self.configuration.get("nlp_configuration", separate)
        if "pii_gate" in separate and section is not separate:
            raise GateError(
                f"{self.nlp_engine_conf_file} has pii_gate, but the analyzer file's "
                "nlp_configuration overrides it. Keep the NLP configuration in one file."
            )
        inner = [*(section.get("models") or ()), section.get("ner_model_configuration")]
        if any(isinstance(part, Mapping) and "pii_gate" in part for part in inner) or (
            "pii_gate" in self.configuration
        ):
            raise GateError(
                "pii_gate is in the wrong place. Put it in the NLP configuration, indented as far "
                "as nlp_engine_name and models."
            )
        check_names(section, _NLP_KEYS, "NLP configuration key")
        check_names(
            section.get("ner_model_configuration") or (),
            list(NerModelConfiguration.model_fields),
            "NER setting",
        )
        return section


def build_analyzer(
    config: Path | str | None = None,
    nlp_config: Path | str | None = None,
    registry_config: Path | str | None = None,
    **settings: Any,
) -> GatedAnalyzerEngine:
    """Build an analyzer from YAML files and `pii_gate` settings, or raise `GateError`."""
    try:
        with warnings.catch_warnings():
            # Presidio warns of its own default registry.
            warnings.filterwarnings("ignore", "NLP recognizer .* is not in the list")
            return GatedAnalyzerEngineProvider(config, nlp_config, registry_config).create_engine(
                **settings
            )
    except GateError:
        raise
    except (ValueError, TypeError, KeyError, ImportError) as error:
        raise GateError(f"Presidio refuses this configuration. Fix this: {error}") from error
