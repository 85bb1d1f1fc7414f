"""Calls a Hugging Face pipeline in batches, and so that no failure passes for "nothing found"."""

import copy
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from typing import Any
from weakref import WeakKeyDictionary

from ..batching import estimate_piece_count, iter_transformer_batches
from ..errors import GateError, NerError

_converted_models: WeakKeyDictionary[Any, dict[str, Any]] = WeakKeyDictionary()


class _PipelineFailure(BaseException):
    """Passes through the `except Exception` with which stock components swallow a failure."""


def get_labels(pipeline: Any) -> list[str]:
    """Return the entity labels that `pipeline` can report."""
    return sorted(set(get_class_labels(pipeline)) - {"O"})


def get_class_labels(pipeline: Any) -> list[str]:
    """Return the label that `pipeline` reports for each class of its model."""
    tags = [tag for _, tag in sorted(pipeline.model.config.id2label.items())]
    if not hasattr(pipeline, "_postprocess_params"):
        raise GateError(
            "Cannot read the aggregation_strategy of this Hugging Face pipeline, so its labels are "
            "unknown. Install transformers 5, or upgrade spacy-piigate."
        )
    # When transformers aggregates tokens, it cuts each tag at its first hyphen.
    is_aggregated = pipeline._postprocess_params.get("aggregation_strategy", "none") != "none"
    return [tag.split("-", 1)[-1] for tag in tags] if is_aggregated else tags


def convert_dtype(pipeline: Any, dtype: str | None) -> Any:
    """Return `pipeline` on a copy of its model in `dtype`. Each model is copied once."""
    if dtype is None:
        return pipeline
    import torch

    copies = _converted_models.setdefault(pipeline.model, {})
    if dtype not in copies:
        copies[dtype] = copy.deepcopy(pipeline.model).to(getattr(torch, dtype))
    converted = copy.copy(pipeline)
    converted.model = copies[dtype]
    return converted


def run_in_batches(model: Any, run: Callable[..., Any], texts: Iterable[str]) -> dict[str, Any]:
    """Return the answer of `run` for each text. A batch that fails is retried text by text."""
    on_gpu = getattr(getattr(model, "device", None), "type", "cpu") != "cpu"
    # Exact lengths save padding, but cost a tokenization that only a CPU has time for.
    is_exact = hasattr(model, "_preprocess_params") and not on_gpu
    count_pieces = partial(_count_pieces, model) if is_exact else estimate_piece_count
    answers: dict[str, Any] = {}
    distinct_texts = dict.fromkeys(texts)
    # A lone surrogate raises UnicodeEncodeError here, so that it is not counted against the NER.
    for text in distinct_texts:
        text.encode()
    try:
        for batch in iter_transformer_batches(distinct_texts, count_pieces, on_gpu):
            try:
                answers.update(zip(batch, run(batch, batch_size=len(batch)), strict=True))
            except Exception:
                answers.update((text, run([text], batch_size=1)[0]) for text in batch)
    except Exception as error:
        raise NerError.from_exception(error) from None
    return answers


def _count_pieces(pipeline: Any, text: str) -> int:
    # Calling its tokenizer directly would switch truncation off under another thread.
    chunks = pipeline.preprocess(text, **pipeline._preprocess_params)
    return sum(chunk["input_ids"].numel() for chunk in chunks)


def replay_answer(answers: Mapping[str, Any], pipeline: Any, text: str, **options: Any) -> Any:
    return answers[text] if text in answers else pipeline(text, **options)


def call_with_answers(
    method: Callable[..., Any],
    holder: Any,
    attribute: str,
    answers: Mapping[str, Any],
    /,
    *args: Any,
    **kwargs: Any,
) -> Any:
    """Call `method` on a copy of `holder` whose pipeline, in `attribute`, replays `answers`.

    Any other text goes to the real pipeline, whose failure raises `NerError`.
    """
    pipeline, copied = getattr(holder, attribute), copy.copy(holder)

    def replay(text: str, **options: Any) -> Any:
        try:
            return replay_answer(answers, pipeline, text, **options)
        except Exception as error:
            raise _PipelineFailure(NerError.from_exception(error)) from None

    setattr(copied, attribute, replay)
    try:
        return method(copied, *args, **kwargs)
    except _PipelineFailure as failure:
        raise failure.args[0] from None
