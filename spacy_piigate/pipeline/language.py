"""Makes one `nlp` object skip. All use of spaCy's private attributes is in this file.

A component cannot stop later ones, so the object gets a subclass. Each call then runs on a
throwaway view of the pipeline in which steps stand in for the targets: nothing shared changes.
"""

from collections.abc import Collection, Iterator, Sequence
from functools import cache
from typing import Any

from spacy.language import Language

from ..errors import GateError, check_names
from ..gate.type_resolver import describe_unguarded_ner, get_label_names
from ..ner.caller import RunOptions
from ..ner.pipeline_info import Component, PipelineInfo, get_signature, is_target
from ..ner.runner import insert_runners
from .component import PiiGate
from .steps import Count, Decide
from .tokenizer import get_fast_tokenizer


def with_components(nlp: Language, components: Sequence[Component]) -> Language:
    """Return a view that shares all of `nlp` but runs `components`."""
    view: Language = object.__new__(getattr(nlp, "_ungated_class", type(nlp)))
    view.__dict__ = {**nlp.__dict__, "_components": components, "_disabled": set()}
    view.tokenizer = get_fast_tokenizer(nlp)
    return view


def make_gated(nlp: Language) -> None:
    if not isinstance(nlp, _Gated):
        base: type = type(nlp)
        nlp.__class__ = _create_gated_class(base)


@cache
def _create_gated_class(base: type) -> type[Language]:
    return type(base.__name__, (_Gated, base), {"_ungated_class": base})


def _create_blank_gated(base: type) -> Language:
    return object.__new__(_create_gated_class(base))


class _Gated(Language):
    _ungated_class: type[Language]

    def __call__(self, text: Any, *, disable: Any = (), **options: Any) -> Any:
        return with_components(self, _get_steps(self, disable))(text, **options)

    def pipe(self, texts: Any, *, disable: Any = (), **options: Any) -> Iterator[Any]:
        steps = _get_steps(self, disable)
        for _, step in steps if options.get("n_process", 1) != 1 else ():
            if isinstance(step, Decide):
                step.gate.gate.check_fork()
        return with_components(self, steps).pipe(texts, **options)

    def __reduce_ex__(self, protocol: Any) -> tuple[Any, ...]:
        return _create_blank_gated, (self._ungated_class,), self.__dict__

    def _link_components(self) -> None:
        """spaCy calls this after each change to the pipeline, and after `initialize`."""
        super()._link_components()
        for name, gate in self._components:
            if isinstance(gate, PiiGate) and not gate.is_checked:
                gate.is_checked = True
                # A pipeline that is being built from a config ends at the gate so far and has no
                # labels yet. It may still load its own copy of the gate from disk.
                trained = (c for n, c in self._components if is_target(self, n))
                if name == self.component_names[-1] and not any(
                    getattr(component, "labels", ()) for component in trained
                ):
                    continue
                try:
                    _check_position(self, name)
                    if name not in self._disabled:
                        _build_gated_steps(self, self.pipeline, name)
                except GateError:
                    self.remove_pipe(name)
                    raise


def _check_position(nlp: Language, gate_name: str) -> None:
    names, skip = nlp.component_names, dict[str, Any](nlp.components)[gate_name].settings.skip
    targets = [index for index, name in enumerate(names) if is_target(nlp, name, skip)]
    if targets and targets[-1] < names.index(gate_name):
        raise GateError(
            f"pii_gate comes after {names[targets[-1]]}, so it could skip nothing. "
            'Add it with nlp.add_pipe("pii_gate", first=True).'
        )


def _get_steps(nlp: Language, disable: Collection[str]) -> list[Component]:
    running: list[Component] = [(name, c) for name, c in nlp.pipeline if name not in disable]
    gates = [(name, c) for name, c in running if isinstance(c, PiiGate)]
    if not gates:
        return running
    if len(gates) > 1:
        raise GateError("A pipeline can run only one pii_gate. Remove or disable the others.")
    [(name, gate)] = gates
    cached_signature, steps = gate.cached_steps
    if (signature := get_signature(running)) != cached_signature:
        check_names(gate.settings.skip, nlp.component_names, "component to skip")
        _check_position(nlp, name)
        steps = _build_gated_steps(nlp, running, name)
        gate.cached_steps = signature, steps
    return list(steps)


def _build_gated_steps(
    nlp: Language, running: Sequence[Component], gate_name: str
) -> list[Component]:
    gate_index = [name for name, _ in running].index(gate_name)
    gate: PiiGate = running[gate_index][1]
    info, resolver = PipelineInfo(nlp, running, gate.settings.skip, gate_index + 1), gate.resolver
    labels = gate.get_guarded_labels(info)
    types, override = resolver.get_guarded_types(labels), None
    if info.targets:
        resolver.check_waivers(get_label_names([*labels, *info.labels]))
    if resolver.gate.supports_language(nlp.lang or ""):
        resolver.gate.check_ready(types)
    else:
        override = "other_language"
        gate.warn_once(
            f"pii_gate skips nothing: its gate is for {resolver.gate.language!r}, and this "
            f"pipeline for {nlp.lang!r}. Learn a gate for it with `piigate fit --teacher`."
        )
    if info.targets and not types and not override:
        override = None if gate.settings.may_miss else "unknown_type"
        gate.warn_once(describe_unguarded_ner(skips_everything=not override))
    dtype = gate.settings.ner_dtype
    if dtype and info.targets and not any(target.pipeline_attribute for target in info.targets):
        raise GateError(
            "ner_dtype is for Hugging Face NER, and this pipeline has none. Leave it out."
        )
    label_filter = gate.build_label_filter(info)
    steps = insert_runners(
        running,
        info,
        RunOptions(resolver.gate.unit, label_filter, dtype, on_error=gate.stats.record_ner_error),
    )
    names = [name for name, _ in steps]
    last = max(names.index(name) for name in [gate_name, *(t.name for t in info.targets)])
    gated = steps[gate_index + 1 : last + 1]
    decide = Decide(gate, types, label_filter, gated, override)
    count = Count(gate, label_filter, sum(target.is_remote for target in info.targets))
    counted = [(gate_name, decide), *gated, (f"{gate_name}_count", count)]
    return [*steps[:gate_index], *counted, *steps[last + 1 :]]
