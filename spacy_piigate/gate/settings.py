"""The gate's settings, shared by spaCy configs, Presidio, Spark and the command line."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

from pydantic import BaseModel, Field, InstanceOf, ValidationError

from ..errors import GateError, check_names
from ..ranges import UNITS
from .rule import Gate
from .type_resolver import TypeResolver

LOAD_SETTINGS = ("model", "threshold", "device", "dtype", "revision", "base_model")

_Model = InstanceOf[Gate] | str | Path
_Ratio = Annotated[float, Field(strict=True, ge=0, le=1, description="a number from 0 to 1")]
_Names = Annotated[list[str], Field(description='a list of names, as in ["A", "B"]')]


class Settings(BaseModel):
    model: _Model | dict[str, _Model] = Field("lite", description="a gate, or one per language")
    threshold: _Ratio | None = Field(None, description="a number from 0 to 1")
    device: str | None = None
    dtype: str | None = None
    revision: str | None = None
    base_model: str | Path | None = None
    entities: _Names = []
    may_miss: _Names = []
    types: dict[str, str] = Field({}, description='a mapping, as in {"GIVENNAME": "PERSON"}')
    unit: str | None = None
    accept_threshold: _Ratio | None = Field(None, description="a number from 0 to 1")
    # None is off in an analyzer, and on in `redact`.
    add_gate_entities: bool | None = Field(None, strict=True, description="true or false")
    skip: _Names = []
    audit_rate: _Ratio = 0.0
    cache_size: int = Field(0, strict=True, ge=0, description="a whole number of texts")
    ner_dtype: Literal["bfloat16", "float16"] | None = Field(
        None, description="bfloat16 or float16"
    )

    @classmethod
    def from_mapping(cls, values: Mapping[str, Any]) -> Settings:
        """Validate `values`, or raise `GateError` with the remedy. None selects the default."""
        check_names(values, list(cls.model_fields), "pii_gate setting")
        try:
            settings = cls(**{name: value for name, value in values.items() if value is not None})
        except ValidationError as error:
            name = str(error.errors()[0]["loc"][0])
            expected = cls.model_fields[name].description or "a string"
            raise GateError(f"{name} must be {expected}, not {values[name]!r}.") from None
        check_names([settings.unit or UNITS[0]], UNITS, "unit")
        return settings

    def load_resolver(self, language: str | None = None) -> TypeResolver:
        """Load the gate. If `model` is a mapping, select `language`, by default the first key."""
        model = self.model
        if isinstance(model, dict):
            language = language or next(iter(model), "")
            check_names([language], list(model), "language for these gates")
            model = model[language]
        model = self._load_gate(model)
        if isinstance(self.model, dict) and not model.supports_language(language or ""):
            raise GateError(
                f"The gate given for {language!r} was built for {model.language!r}. Leave it out, "
                "or learn one for that language with `piigate fit --teacher`."
            )
        model = model.with_unit(self.unit).with_accept_threshold(self.accept_threshold)
        return TypeResolver(model, self.may_miss, self.types)

    def _load_gate(self, model: Gate | str | Path) -> Gate:
        options = self.model_dump(include=set(LOAD_SETTINGS[1:]), exclude_none=True)
        if not isinstance(model, Gate):
            return Gate.load(model, **options)
        threshold = options.pop("threshold", None)
        if options:
            raise GateError(
                f"A Gate is already loaded, so it cannot take {', '.join(options)}. Pass that to "
                "Gate.load, or set model to the gate's directory."
            )
        return model if threshold is None else model.with_threshold(threshold)

    def load_resolvers(self) -> dict[str, TypeResolver]:
        """Load every gate, and return them by language."""
        languages: Any = self.model if isinstance(self.model, dict) and self.model else [None]
        return {resolver.gate.language: resolver for resolver in map(self.load_resolver, languages)}
