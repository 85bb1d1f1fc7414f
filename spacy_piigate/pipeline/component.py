"""The `pii_gate` component: its settings, what it guards, and its gate stored with the pipeline."""

import json
import logging
import warnings
from collections.abc import Iterable
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import srsly
from spacy.tokens import Doc

from ..gate.decision import Decision
from ..gate.entities import NON_IDENTIFYING_LABELS, PII
from ..gate.rule import Gate
from ..gate.settings import Settings
from ..gate.stats import Stats
from ..gate.storage import serialize_gate
from ..gate.type_resolver import Label, TypeResolver
from ..ner.labels import LabelFilter
from ..ner.pipeline_info import PipelineInfo

logger = logging.getLogger("spacy_piigate")

_SOURCE_FILE = "source.json"


class PiiGate:
    def __init__(self, settings: Settings, language: str | None) -> None:
        self.settings, self.language, self.is_checked = settings, language, False
        self.stats = Stats(settings.audit_rate)
        # A pipeline's signature, and the steps that were made for it.
        self.cached_steps: tuple[Any, Any] = (None, None)
        self._resolver: TypeResolver | None = None
        self._warnings: set[str] = set()

    def __getstate__(self) -> dict[str, Any]:
        return {**self.__dict__, "cached_steps": (None, None)}

    @property
    def resolver(self) -> TypeResolver:
        return self._resolver or self._load(self.settings.model)

    @property
    def gate(self) -> Gate:
        return self.resolver.gate

    def _load(self, model: Any) -> TypeResolver:
        resolver = self.settings.model_copy(update={"model": model}).load_resolver(self.language)
        resolver.gate.check_ready(resolver.get_guarded_types(self.settings.entities))
        self._resolver, self.cached_steps = resolver, (None, None)
        return resolver

    def initialize(self, get_examples: object = None, *, nlp: object = None) -> None:
        self.gate.check_ready()
        self.is_checked = False

    def get_guarded_labels(self, info: PipelineInfo) -> set[Label]:
        """Return what the gate must rule out: by default, all that could identify somebody."""
        named = self.settings.entities
        requested: set[Label] = {pair for pair in info.labels if self._is_requested(pair[1], info)}
        if not named:
            every_type = {*self.gate.thresholds, *self.gate.rules_out} - {PII, "MISC"}
            return {*requested, *(() if info.knows_labels else every_type)}
        if rest := {shown for _, shown in info.labels - requested} - NON_IDENTIFYING_LABELS:
            self.warn_once(
                f"pii_gate does not guard {', '.join(sorted(rest))}, so it may lose them. To guard "
                "every label, leave out the entities setting."
            )
        return {*named, *requested}

    def build_label_filter(self, info: PipelineInfo) -> LabelFilter:
        """Select the labels whose loss counts. Under PII that is every identifying one."""
        return LabelFilter(self.resolver, partial(self._is_guarded, info))

    def _is_guarded(self, info: PipelineInfo, label: str) -> bool:
        by_policy = PII in map(self.resolver.resolve_type, self.settings.entities)
        # A ruler after the NER may give the label another name.
        for pair in (label, label), *(pair for pair in info.labels if pair[0] == label):
            is_requested = (
                self._is_identifying(pair[1]) if by_policy else self._is_requested(pair[1], info)
            )
            if is_requested and not self.resolver.is_waived(pair):
                return True
        return False

    def _is_identifying(self, label: str) -> bool:
        return label not in NON_IDENTIFYING_LABELS or self.gate.supports_type(label)

    def _is_requested(self, label: str, info: PipelineInfo) -> bool:
        """Treat a name in `entities` that the NER lacks, such as PER for PERSON, as its type."""
        named, resolve_type = self.settings.entities, self.resolver.resolve_type
        if not named:
            return self._is_identifying(label)
        reported = {shown for _, shown in info.labels}
        types = {name if name in reported else resolve_type(name) for name in named}
        return label in named or resolve_type(label) in types

    def warn_once(self, message: str) -> None:
        if message not in self._warnings:
            self._warnings.add(message)
            logger.warning(message)

    @staticmethod
    def set_annotations(doc: Doc, decision: Decision) -> None:
        annotations = doc._
        annotations.pii_prob, annotations.pii_skipped = decision.prob, decision.skip
        annotations.pii_reason, annotations.pii_ranges = decision.reason, decision.ranges

    def __call__(self, doc: Doc) -> Doc:
        """Only scores. A gated pipeline does not call this: it runs the steps of `language.py`."""
        warnings.warn(
            "pii_gate scores but skips nothing here, as it was called directly or copied with "
            'source=. Add it with nlp.add_pipe("pii_gate", first=True) and call the pipeline.',
            stacklevel=2,
        )
        [decision] = self.gate.decide([doc.text])
        self.set_annotations(doc, decision.force_full_ner(doc.text, "not_attached"))
        return doc

    def _serialize(self) -> dict[str, bytes]:
        source = json.dumps(self.settings.model).encode()
        return {**serialize_gate(vars(self.gate)), _SOURCE_FILE: source}

    def to_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> None:
        _write_files(self._serialize(), Path(path))

    def from_disk(self, path: str | Path, *, exclude: Iterable[str] = ()) -> PiiGate:
        """Load the saved copy of the gate, unless the config now names another."""
        model = self.settings.model
        self._load(path if json.loads(Path(path, _SOURCE_FILE).read_bytes()) == model else model)
        return self

    def to_bytes(self, *, exclude: Iterable[str] = ()) -> bytes:
        return bytes(srsly.msgpack_dumps(self._serialize()))

    def from_bytes(self, data: bytes, *, exclude: Iterable[str] = ()) -> PiiGate:
        with TemporaryDirectory() as directory:
            _write_files(srsly.msgpack_loads(data), Path(directory))
            self._load(directory)
        return self


def _write_files(files: dict[str, bytes], directory: Path) -> None:
    directory.mkdir(parents=True, exist_ok=True)
    for name, content in files.items():
        (directory / Path(name).name).write_bytes(content)
