"""Trains a scorer on the teacher's findings, with the bundled gate's network and loop."""

import logging
import random
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import numpy as np
import onnx
import torch
from spacy.language import Language

from ...data.labelled import Labelled
from ...scorers.lite.scorer import LiteScorer
from .foreign_text import ForeignTextGenerator
from .loop import train_network
from .network import Network, export_onnx
from .training_stream import TrainingStream
from .vocabulary import HASHED_ROWS, HashedWords, TrainingLexicon, load_public_words

_WIDTH = 64
# More steps per corpus token only cause overfitting.
_TOKENS_PER_STEP = 300
_MIN_STEPS, _MAX_STEPS = 300, 5000


def train_scorer(
    rows: Sequence[Labelled],
    outputs: Sequence[str],
    nlp: Language | None,
    language: str,
    scripts: Sequence[str],
    seed: int,
) -> LiteScorer:
    """Train a scorer on `rows`, using the word vectors of `nlp` if they are public."""
    public, stream = load_public_words(nlp, language), TrainingStream(rows, outputs)
    lexicon = TrainingLexicon(public, stream.common_words)
    generator = ForeignTextGenerator(stream.word_counts, public, language, scripts)
    steps = min(max(stream.word_counts.total() // _TOKENS_PER_STEP, _MIN_STEPS), _MAX_STEPS)
    with _isolate_training_state(seed):
        network = Network(HashedWords(public, lexicon), outputs, _WIDTH)
        if len(public.words) > 1:
            # Given word vectors, affix embeddings mostly memorise names, so freeze them.
            for table in network.affixes.requires_grad_(False).parameters():
                table.fill_(1e-6)
        train_network(network, stream.iter_examples(generator.generate_text), lexicon, steps)
        model = onnx.load_from_string(export_onnx(network, public.words + [""] * HASHED_ROWS))
    metadata = {entry.key: entry.value for entry in model.metadata_props}
    metadata |= {"words": "\n".join(public.words), "hashed_rows": str(HASHED_ROWS)}
    onnx.helper.set_model_props(model, metadata)
    return LiteScorer(model.SerializeToString())


@contextmanager
def _isolate_training_state(seed: int) -> Iterator[None]:
    """Seed the generators, use one thread and silence warnings. Restore all of them on exit."""
    onnx_logger = logging.getLogger("torch.onnx")
    saved = random.getstate(), np.random.get_state(), torch.get_num_threads(), onnx_logger.level
    with torch.random.fork_rng([]), warnings.catch_warnings(action="ignore"):
        for set_seed in (random.seed, np.random.seed, torch.default_generator.manual_seed):
            set_seed(seed % 2**32)
        torch.set_num_threads(1)
        onnx_logger.setLevel(logging.ERROR)
        try:
            yield
        finally:
            random.setstate(saved[0])
            np.random.set_state(saved[1])
            torch.set_num_threads(saved[2])
            onnx_logger.setLevel(saved[3])
