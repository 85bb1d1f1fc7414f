"""spaCy's curated transformer with less work, and the same results.

It cuts each doc into overlapping spans of word pieces, and reads each span alone. So spans of like
length can share a batch, and those that hold no token of interest can be left out.
"""

import copy
from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np
from spacy.tokens import Doc
from thinc.api import Model

from ..batching import iter_transformer_batches
from ..ranges import build_coverage_mask

# In a doc's user data: the runs of tokens that are needed, with at least one word among them.
# Other tokens get meaningless vectors.
NEEDED = "pii_gate_needed"
_SPAN_SPLITTER = "with_strided_spans"


def is_curated(component: Any) -> bool:
    if type(component).__name__ != "CuratedTransformer":
        return False
    return any(node.name == _SPAN_SPLITTER for node in component.model.walk())


def copy_for_docs(component: Any, docs: Sequence[Doc]) -> Any:
    """Return a copy of `component`, sharing its weights, for one batch of these `docs`."""
    copied = copy.copy(component)
    copied.model = _replace_splitter(component.model, docs)
    return copied


def _replace_splitter(model: Model[Any, Any], docs: Sequence[Doc]) -> Model[Any, Any]:
    if model.name == _SPAN_SPLITTER:
        # The default ops are the calling thread's, and thinc gives each new thread the CPU's.
        return Model("needed_spans", partial(_split_spans, docs), layers=[model], ops=model.ops)
    copied = copy.copy(model)
    copied._layers = [_replace_splitter(layer, docs) for layer in model.layers]
    return copied


def _split_spans(docs: Sequence[Doc], model: Any, pieces: Sequence[Any], is_train: bool) -> Any:
    """Run, as a thinc forward function, a copy of the splitter that calls `_run_needed_spans`."""
    splitter, is_needed = copy.copy(model.layers[0]), list[bool]()
    stride, window = splitter.attrs["stride"], splitter.attrs["window"]
    for doc, doc_pieces in zip(docs, pieces, strict=True):
        by_piece = _mask_needed_pieces(doc, model.ops.to_numpy(doc_pieces.lengths))
        is_needed += (
            by_piece[index : index + window].any() for index in range(0, len(by_piece), stride)
        )
    forward = partial(_run_needed_spans, is_needed)
    splitter._layers = [Model("sorted_spans", forward, layers=splitter.layers, ops=splitter.ops)]
    # All spans in one call, so that they line up with `is_needed`.
    splitter._attrs = {**splitter.attrs, "batch_size": len(is_needed)}
    return splitter(pieces, is_train)


def _mask_needed_pieces(doc: Doc, lengths: Any) -> Any:
    if NEEDED not in doc.user_data:
        return np.ones(lengths.sum(), bool)
    is_needed = np.frombuffer(build_coverage_mask(doc.user_data[NEEDED], len(doc)), bool)
    # White space has no pieces, and there is one before the first token and one after the last.
    return np.pad(is_needed[doc.to_array("IS_SPACE") == 0], 1).repeat(lengths)


def _run_needed_spans(
    is_needed: list[bool], model: Any, spans: Sequence[Any], is_train: bool
) -> Any:
    """Return, as a thinc forward function, the output for each needed span, and else zeros."""
    [transformer] = model.layers
    on_gpu = transformer.ops.device_type == "gpu"
    by_index: dict[int, Any] = {}
    needed = [index for index in range(len(spans)) if is_needed[index]]
    for indices in iter_transformer_batches(needed, lambda index: len(spans[index]), on_gpu):
        output = transformer.predict([spans[index] for index in indices])
        by_index.update(zip(indices, output.all_outputs, strict=True))
    layers, zeros = output.all_outputs[0], transformer.ops.alloc2f
    output.all_outputs = [
        by_index.get(index) or [zeros(len(span), layer.shape[1]) for layer in layers]
        for index, span in enumerate(spans)
    ]
    return output, None
