"""Trains `lite` and writes it as a gate directory."""

import argparse
import gc
import random
from pathlib import Path

import numpy as np
import torch
from faker import Faker

from spacy_piigate.gate.rule import Gate
from spacy_piigate.gate.storage import check_gate_target
from spacy_piigate.scorers.lite.scorer import LiteScorer
from spacy_piigate.tasks.learn.loop import train_network
from spacy_piigate.tasks.learn.network import LearnedLexicon, Network, export_onnx

from .balance import rescale_outputs
from .examples import ExampleStream
from .kinds import OUTPUT_WEIGHTS, OUTPUTS, tag_example
from .teachers import run_teachers
from .thresholds import choose_thresholds
from .vectors import load_word_vectors

_WIDTH = 64
_FINE_TUNING_RATE = 1e-3


def _set_seed(seed: int) -> None:
    for seed_generator in (random.seed, np.random.seed, torch.manual_seed, Faker.seed):
        seed_generator(seed)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m recipes.lite", description=__doc__)
    parser.add_argument(
        "data", type=Path, help="a directory with train/ and dev/, each of .jsonl.gz files"
    )
    parser.add_argument(
        "-o", "--output", type=Path, required=True, help="the gate directory to write"
    )
    parser.add_argument(
        "--work", type=Path, default=Path("build/lite"), help="for labels and checkpoints"
    )
    parser.add_argument("--steps", type=int, default=72_000)
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args()
    corpora = sorted((options.data / "train").glob("*.jsonl.gz"))
    if not corpora or not any((options.data / "dev").glob("*.jsonl.gz")):
        parser.error(f"{options.data} needs .jsonl.gz files in both train/ and dev/.")
    check_gate_target(options.output)

    torch.set_num_threads(1)
    examples = ExampleStream([row for path in corpora for row in run_teachers(path, options.work)])
    # Stop the garbage collector from repeatedly traversing these millions of objects.
    gc.freeze()
    _set_seed(options.seed)
    vectors = load_word_vectors()
    network = Network(LearnedLexicon(vectors.build_features()), OUTPUTS, _WIDTH)
    checkpoint = options.work / f"seed{options.seed}-steps{options.steps}.pt"
    texts = map(tag_example, examples)
    train_network(network, texts, vectors.lexicon, options.steps, OUTPUT_WEIGHTS, checkpoint)
    steps, checkpoint = options.steps // 8, checkpoint.with_suffix(".fine.pt")
    train_network(
        network, texts, vectors.lexicon, steps, OUTPUT_WEIGHTS, checkpoint, _FINE_TUNING_RATE
    )
    rescale_outputs(network, LiteScorer(export_onnx(network, vectors.words)), corpora)
    scorer = LiteScorer(export_onnx(network, vectors.words))
    _set_seed(options.seed + 1)
    Gate(scorer, choose_thresholds(scorer, options.data / "dev", options.work)).save(options.output)


if __name__ == "__main__":
    main()
