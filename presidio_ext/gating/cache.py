"""The NER's results for repeated texts. It holds keyed hashes and findings, never text."""

import secrets
import threading
import zlib
from collections import OrderedDict
from collections.abc import Sequence
from hashlib import blake2b
from typing import Any, NamedTuple

from presidio_analyzer import AnalysisExplanation, RecognizerResult
from thinc.api import Model

from ..results import ACCEPTED_KEY, is_accepted
from .plan import Plan

# A text counts once more towards the size for each so many findings, so that memory is bounded.
_RESULTS_PER_SLOT = 16
_CACHEABLE_METADATA = {
    RecognizerResult.RECOGNIZER_NAME_KEY,
    RecognizerResult.RECOGNIZER_IDENTIFIER_KEY,
    ACCEPTED_KEY,
}
_LISTED_SETTINGS = ("supported_entities", "label_mapping", "model_to_presidio_entity_mapping")


class CachedResult(NamedTuple):
    """One finding of one recognizer."""

    recognizer_id: str
    entity_type: str
    start: int
    end: int
    score: float
    is_accepted: bool

    def restore(self, recognizer_name: str) -> RecognizerResult:
        # Presidio's context words need an explanation to write to.
        explanation = AnalysisExplanation(recognizer_name, self.score)
        return RecognizerResult(
            self.entity_type,
            self.start,
            self.end,
            self.score,
            explanation,
            {ACCEPTED_KEY: True} if self.is_accepted else {},
        )


def to_cached_results(
    recognizer: Any, results: Sequence[RecognizerResult]
) -> list[CachedResult] | None:
    """Return None if `results` have metadata that the cache may not hold."""
    if any(
        result.recognition_metadata.keys() - _CACHEABLE_METADATA
        for result in results
        if result.recognition_metadata
    ):
        return None
    return [
        CachedResult(recognizer.id, r.entity_type, r.start, r.end, r.score, is_accepted(r))
        for r in results
    ]


class ResultCache:
    """Evicts the least recently used entry. A pickled copy starts empty."""

    def __init__(self, size: int) -> None:
        self._size, self._used_slots = size, 0
        self._secret = secrets.token_bytes(32)
        self._entries: OrderedDict[bytes, tuple[CachedResult, ...]] = OrderedDict()
        self._lock = threading.Lock()

    def __reduce__(self) -> tuple[Any, ...]:
        return ResultCache, (self._size,)

    def compute_keys(self, plan: Plan, texts: Sequence[str]) -> list[bytes]:
        """Hash each text with all else that could change the NER's results."""
        base = blake2b(repr(_describe_plan(plan)).encode(), key=self._secret, digest_size=16)
        keys = []
        for text in texts:
            hashed = base.copy()
            hashed.update(text.encode(errors="surrogatepass"))
            keys.append(hashed.digest())
        return keys

    def get(self, key: bytes) -> tuple[CachedResult, ...] | None:
        with self._lock:
            if key in self._entries:
                self._entries.move_to_end(key)
            return self._entries.get(key)

    def put(self, key: bytes, results: Sequence[CachedResult]) -> None:
        with self._lock:
            if key in self._entries or _count_slots(results) > self._size:
                return
            self._entries[key] = tuple(results)
            self._used_slots += _count_slots(results)
            while self._used_slots > self._size:
                self._used_slots -= _count_slots(self._entries.popitem(last=False)[1])


def _count_slots(results: Sequence[CachedResult]) -> int:
    return 1 + len(results) // _RESULTS_PER_SLOT


def _describe_plan(plan: Plan) -> list[Any]:
    adapter = plan.adapter
    state = [adapter.identity, plan.request_identity]
    if plan.gates_nlp_engine:
        state += [vars(adapter.engine.ner_model_configuration), id(adapter.nlp.tokenizer)]
        state += [_hash_last_layer(target.component) for target in adapter.targets]
    for recognizer in (*plan.spacy_recognizers, *plan.model_recognizers):
        for name, value in vars(recognizer).items():
            is_setting = isinstance(value, str | int | float) or name in _LISTED_SETTINGS
            state.append(value if is_setting else (id(value), _hash_last_layer(value)))
    return state


def _hash_last_layer(holder: Any) -> Any:
    """Return a checksum of a model's last layer, which any training or loading changes."""
    for name in ("pipeline", "hf_pipeline", "model"):
        holder = getattr(holder, name, holder)
    if hasattr(holder, "named_parameters"):
        return [last.sum().item() for last in list(holder.parameters())[-2:]]
    if isinstance(holder, Model) and holder.layers:
        last = holder.layers[-1]
        weights = (last.get_param(name) for name in last.param_names if last.has_param(name))
        return [zlib.crc32(last.ops.to_numpy(array)) for array in weights]
    return None
