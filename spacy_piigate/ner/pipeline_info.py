"""Which components of a pipeline may be skipped, how far they see and what they could report."""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from spacy.language import Language
from spacy.pipeline import DependencyParser, EntityRecognizer, EntityRuler, SpanRuler
from spacy.tokens import Doc, SpanGroup

from ..errors import GateError
from .hugging_face_calls import get_labels
from .vectorized import VectorizedNer

Component = tuple[str, Any]

_NER_FACTORY = re.compile(
    r"(beam_)?ner|spancat(_singlelabel)?|.*hf_token_pipe|gliner.*|span_marker|llm_(ner|spancat)"
)
_LLM_NER_TASK = re.compile(r"NER|SpanCat")
# spaCy's own convolutional layers. With any other, a token may be swayed by the whole text.
_LOCAL_LAYER = re.compile(
    r"spacy\.(TransitionBasedParser|Tagger|Tok2Vec(Listener)?|HashEmbedCNN|MultiHashEmbed"
    r"|CharacterEmbed|M(axout|ish)WindowEncoder)\.v\d+"
)


@dataclass(frozen=True)
class Target:
    """A component that the gate skips."""

    name: str
    component: Any
    factory: str
    # The tok2vec or transformer components that it listens to.
    embedders: tuple[Component, ...]
    # How many tokens it sees on each side, if it is a convolutional NER.
    receptive_field: int | None
    # It is spaCy's NER on a transformer that nothing else uses.
    has_own_transformer: bool

    @cached_property
    def vectorized(self) -> VectorizedNer | None:
        return VectorizedNer.from_component(self.component) if self.receptive_field else None

    @property
    def labels(self) -> list[str]:
        """Empty if the component does not say."""
        if self.pipeline_attribute:
            return get_labels(getattr(self.component, self.pipeline_attribute))
        labels = list(getattr(self.component, "labels", ()))
        if isinstance(self.component, EntityRecognizer):
            return _get_trained_labels(self.component) or labels
        return labels

    @cached_property
    def pipeline_attribute(self) -> str | None:
        """The attribute that holds its Hugging Face pipeline, if it has one."""
        for name in ("pipeline", "hf_pipeline"):
            task = getattr(getattr(self.component, name, None), "task", None)
            if task in ("token-classification", "ner"):
                return name
        return None

    @property
    def is_remote(self) -> bool:
        return self.factory.startswith("llm")

    @property
    def spans_key(self) -> str | None:
        if self.factory == "gliner_spacy":
            return "sc" if self.component.style == "span" else None
        holders = self.component, getattr(self.component, "task", None)
        names = "key", "spans_key", "annotate_spans_key"
        keys = (getattr(holder, name, None) for holder in holders for name in names)
        return next((key for key in keys if isinstance(key, str)), None)

    def add_empty_span_group(self, doc: Doc) -> None:
        """Readers of a span group expect it to exist."""
        if (key := self.spans_key) and key not in doc.spans:
            doc.spans[key] = SpanGroup(doc, name=key, attrs={"scores": []})


def _get_trained_labels(ner: Any) -> list[str]:
    """spaCy adds a ruler's label to the NER after it, with weights of zero. Those are left out."""
    last = ner.model.layers[2 if ner.model.attrs.get("has_upper") else 1]
    if not last.has_param("W"):
        return []
    weights = last.get_param("W")
    by_move = weights if weights.ndim == 2 else weights.swapaxes(0, 1)
    moves = (move for move in range(ner.moves.n_moves) if by_move[move].any())
    trained = {ner.moves.get_class_name(move)[2:] for move in moves}
    return [label for label in ner.labels if label in trained]


class PipelineInfo:
    """The targets from `first_index` on: those in `skip`, or by default the NER-like components.

    `deferred` names the embedders there that serve nothing but targets.
    """

    def __init__(
        self,
        nlp: Language,
        running: Sequence[Component],
        skip: Collection[str] = (),
        first_index: int = 0,
    ) -> None:
        self.first_index, later = first_index, [name for name, _ in running[first_index:]]
        gated = {name for name in later if is_target(nlp, name, skip)}
        embedders = [pair for pair in running if getattr(pair[1], "listener_map", None)]
        self.deferred = set()
        for name, embedder in embedders:
            listeners = {other for other, _ in running if other in embedder.listener_map}
            if name in gated and not listeners <= gated:
                raise GateError(
                    f"{name} cannot be skipped, as {', '.join(sorted(listeners - gated))} would "
                    "give garbage without it. Take it out of the skip setting."
                )
            if listeners and listeners <= gated and name in later:
                self.deferred.add(name)
        self.targets: list[Target] = []
        # The label that a target gives, and the one that it has in the end.
        self.labels: set[tuple[str, str]] = set()
        for name, component in running:
            if name in gated - self.deferred:
                target_embedders = tuple(pair for pair in embedders if name in pair[1].listener_map)
                self.targets.append(
                    _build_target(nlp, running, (name, component), target_embedders, self.deferred)
                )
                self.labels |= {(label, label) for label in self.targets[-1].labels}
            elif self.labels and isinstance(component, EntityRuler | SpanRuler):
                self.labels |= set(_iter_relabelled(component, self.labels))
        self.knows_labels = all(target.labels for target in self.targets)


def _build_target(
    nlp: Language,
    running: Sequence[Component],
    target: Component,
    embedders: tuple[Component, ...],
    deferred: set[str],
) -> Target:
    name, component = target
    receptive_field, has_own_transformer = None, False
    if isinstance(component, EntityRecognizer):
        receptive_field = get_receptive_field(nlp, [target, *embedders])
        others = {other for other, _ in running} - {name}
        is_alone = all(n in deferred and others.isdisjoint(e.listener_map) for n, e in embedders)
        layers = _list_architectures(nlp, [target, *embedders])
        has_own_transformer = is_alone and any("Transformer" in layer for layer in layers)
    factory = nlp.get_pipe_meta(name).factory
    return Target(name, component, factory, embedders, receptive_field, has_own_transformer)


def get_signature(running: Sequence[Component]) -> list[Any]:
    """Return a cheap value that changes whenever `PipelineInfo` must be rebuilt."""
    return [
        (
            name,
            component,
            len(component)
            if isinstance(component, EntityRuler | SpanRuler)
            else (component.moves.n_moves, len(component.model.attrs.get("unseen_classes", ())))
            if isinstance(component, EntityRecognizer | DependencyParser)
            else tuple(getattr(component, "labels", ())),
        )
        for name, component in running
    ]


def is_target(nlp: Language, name: str, skip: Collection[str] = ()) -> bool:
    if skip:
        return name in skip
    factory = nlp.get_pipe_meta(name).factory
    if factory == "llm":
        return bool(_LLM_NER_TASK.search(str(nlp.get_pipe_config(name).get("task"))))
    return bool(_NER_FACTORY.fullmatch(factory))


def get_receptive_field(nlp: Language, components: Sequence[Component]) -> int | None:
    """Return how many tokens `components` see on each side, or None if there is no bound."""
    layers = _list_architectures(nlp, components)
    nodes = {node.id: node for _, c in components if hasattr(c, "model") for node in c.model.walk()}
    receptive_field = sum(
        n.attrs["window_size"] for n in nodes.values() if n.name == "expand_window"
    )
    return receptive_field if receptive_field and all(map(_LOCAL_LAYER.fullmatch, layers)) else None


def _list_architectures(nlp: Language, components: Sequence[Component]) -> list[str]:
    configs = [nlp.get_pipe_config(name) for name, _ in components]
    return re.findall(r"'@architectures': '([^']*)'", str(configs))


def iter_token_tests(ruler: EntityRuler | SpanRuler) -> Iterator[tuple[str, str, Any]]:
    """Yield the rule's label, the attribute and the value of each test in a ruler's patterns."""
    rule: Any
    for rule in ruler.patterns:
        is_phrase = isinstance(rule["pattern"], str)
        for token in [{ruler.phrase_matcher_attr or "ORTH": {}}] if is_phrase else rule["pattern"]:
            yield from ((rule["label"], str(key).upper(), value) for key, value in token.items())


def _iter_relabelled(ruler: Any, labels: set[tuple[str, str]]) -> Iterator[tuple[str, str]]:
    for new, key, value in iter_token_tests(ruler):
        if key in ("ENT_TYPE", "ENT_IOB"):
            tested = value.get("IN") if isinstance(value, dict) else [value]
            for original, renamed in labels:
                if key == "ENT_IOB" or tested is None or renamed in tested:
                    yield original, new
