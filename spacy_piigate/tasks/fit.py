"""Fits a linear head to the user's data or policy, by the published head's method."""

import heapq
import math
import random
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
from tqdm import tqdm

from ..batching import iter_batches
from ..data.labelled import Labelled, compute_fingerprint
from ..data.policy import DEFAULT_POLICY, Policy
from ..errors import GateError
from ..gate.guarantee import compute_min_positives
from ..gate.rule import Gate
from ..gate.storage import build_head_fields, check_runtime, read_gate
from ..gate.type_resolver import TypeResolver
from ..ranges import iter_passages
from ..scorers.linear_head import WINDOW_CHARS, Encoder, HeadScorer, LinearHead
from ..scorers.published_head import BASE_MODEL
from .calibrate import calibrate
from .solve import FOLD_COUNT, solve_head

QUESTION = "Does this text contain personal or health identifiers that must be masked?"
_MAX_ROWS = 50_000
_HELD_OUT_RATIO = 0.25
_MIN_TRAINING_RECORDS = 4 * FOLD_COUNT


class _Example(NamedTuple):
    text: str
    pii: bool
    group: int


def fit(
    rows: Iterable[Labelled],
    model: str = "lite",
    *,
    policy: Policy = DEFAULT_POLICY,
    entities: Collection[str] | None = None,
    may_miss: Collection[str] = (),
    types: Mapping[str, str] | None = None,
    question: str = QUESTION,
    layers: Sequence[int] | None = None,
    max_examples: int = 14_000,
    miss_rate: float = 0.01,
    confidence: float = 0.95,
    unit: str | None = None,
    seed: int = 0,
    device: str | None = None,
    dtype: str | None = None,
    revision: str | None = None,
) -> Gate:
    """Fit a head on `model`, and return the calibrated gate.

    `model` is "lite", "qwen", or a language model's directory or repository. `policy` is the one
    that labelled `rows`, and determines which types the head can rule out. `entities`, `may_miss`
    and `types` are the settings that the gate will be deployed with.
    """
    # Validate the type names before the expensive steps.
    placeholder_gate = replace(Gate.load(), rules_out=policy.get_fully_counted_types())
    TypeResolver(placeholder_gate, may_miss, types or {}).resolve_entities(entities)
    if model != "lite":
        check_runtime(device, dtype)
    elif layers or question != QUESTION:
        raise GateError(
            "A question and layers require a language model, and lite is not one. Set "
            "--model, or omit --question and --layers."
        )
    training, held_out = _split_rows(rows, compute_min_positives(miss_rate, confidence), seed)
    examples = _balance_by_length(
        _build_examples(training, held_out), max_examples, random.Random(seed)
    )
    if (
        min(len({p.group for p in examples if p.pii is label}) for label in (True, False))
        < FOLD_COUNT
    ):
        raise GateError(
            f"Only {len(examples)} examples remain after matching clean and PII text by length. "
            "Add clean texts about as long as those with PII, or spans by which to cut records."
        )
    if model == "lite":
        encoder: Encoder = read_gate("lite", device, dtype, revision)["scorer"]
        name, blocks, n_blocks = encoder.identity["base_model"], [1], 1
    else:
        from ..scorers.llm.checkpoint import Checkpoint
        from ..scorers.llm.encoder import PromptEncoder

        checkpoint = Checkpoint(BASE_MODEL if model == "qwen" else model, revision)
        name, n_blocks = checkpoint.name, checkpoint.config.num_hidden_layers
        blocks = sorted(
            set(layers or (math.ceil(n_blocks * eighths / 8) for eighths in range(4, 9)))
        )
        if not 1 <= blocks[0] <= blocks[-1] <= n_blocks:
            raise GateError(f"{name} has blocks 1 to {n_blocks}. Choose layers among them.")
        encoder = PromptEncoder.load(checkpoint, question, blocks, device, dtype)
    texts = tqdm([example.text for example in examples], "Encoding", disable=None, unit=" texts")
    states = np.concatenate(
        [encoder.encode(batch) for batch in iter_batches(texts, 256, len, 200_000)]
    )
    candidates = np.split(states, len(blocks), axis=1)
    solution = solve_head(
        candidates,
        np.array([example.pii for example in examples]),
        [example.group for example in examples],
    )
    block = blocks[solution["layer"]]
    if len(blocks) > 1:
        del encoder
        encoder = PromptEncoder.load(checkpoint, question, [block], device, dtype)
    metadata = {
        "model": name,
        "kind": "noul",
        "text": question,
        "options": ["Yes", "No"],
        "question_id": "contains_pii",
    }
    shape = {"layer_abs": block, "n_blocks": n_blocks, "hidden_size": candidates[0].shape[1]}
    head = HeadScorer(LinearHead(metadata | shape | solution), encoder)
    gate = Gate(**build_head_fields(head, policy.get_fully_counted_types()))
    progress = tqdm(held_out, "Calibrating", disable=None, unit=" rows")
    return calibrate(
        gate.with_unit(unit),
        progress,
        miss_rate,
        confidence,
        allow_weighted=True,
        entities=entities,
        may_miss=may_miss,
        types=types,
    )


def _split_rows(
    rows: Iterable[Labelled], min_positives: int, seed: int
) -> tuple[list[Labelled], list[Labelled]]:
    """Return the training rows and the calibration rows, which share no record."""
    shuffled = heapq.nsmallest(
        _MAX_ROWS, rows, key=lambda row: compute_fingerprint((seed, row.group))
    )
    distinct_rows = {row.record.text: row for row in shuffled}.values()
    positive_groups = list(dict.fromkeys(row.group for row in distinct_rows if row.pii))
    if len(positive_groups) < min_positives + _MIN_TRAINING_RECORDS:
        raise GateError(
            f"This miss rate needs {min_positives} records with PII to calibrate on and at least "
            f"{_MIN_TRAINING_RECORDS} more to fit on, and there are {len(positive_groups)}. "
            "Label more, or raise --miss-rate."
        )
    clean_groups = {row.group for row in distinct_rows}.difference(positive_groups)
    held_out_groups = {
        *positive_groups[: max(min_positives, int(_HELD_OUT_RATIO * len(positive_groups)))],
        *sorted(clean_groups)[:: int(1 / _HELD_OUT_RATIO)],
    }
    return [row for row in distinct_rows if row.group not in held_out_groups], [
        row for row in distinct_rows if row.group in held_out_groups
    ]


def _build_examples(training: list[Labelled], held_out: list[Labelled]) -> list[_Example]:
    """Return the distinct records and paragraphs of `training`, except PII texts in `held_out`."""

    def iter_examples(rows: list[Labelled]) -> Iterable[tuple[str, bool | None, int]]:
        for row in rows:
            text = row.record.text
            for start, end in dict.fromkeys(
                [(0, len(text)), *iter_passages(text, WINDOW_CHARS, heading_chars=0)]
            ):
                if end - start <= WINDOW_CHARS and text[start:end].strip():
                    yield text[start:end].strip(), row.get_range_label(start, end), row.group

    seen = {text.lower() for text, pii, _ in iter_examples(held_out) if pii}
    examples = []
    for text, pii, group in iter_examples(training):
        if pii is not None and text.lower() not in seen:
            seen.add(text.lower())
            examples.append(_Example(text, pii, group))
    return examples


def _balance_by_length(
    examples: list[_Example], max_examples: int, rng: random.Random
) -> list[_Example]:
    """Sample equal counts of clean and PII examples per length bin, to remove length bias."""
    rng.shuffle(examples)
    length_bins: dict[int, tuple[list[_Example], list[_Example]]] = defaultdict(lambda: ([], []))
    for example in examples:
        length_bins[int(math.log(len(example.text), 1.5))][example.pii].append(example)
    pairs = [
        pair
        for negatives, positives in length_bins.values()
        for pair in zip(negatives, positives, strict=False)
    ]
    return [
        example
        for pair in rng.sample(pairs, min(len(pairs), max(max_examples, 0) // 2))
        for example in pair
    ]
