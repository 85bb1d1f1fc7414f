"""Rescales two outputs after training, without changing the ranking of texts."""

from pathlib import Path

import torch
from scipy.special import logit
from sklearn.linear_model import LogisticRegression

from spacy_piigate.data.labelled import with_labels
from spacy_piigate.data.reader import read_records
from spacy_piigate.scorers import FOREIGN
from spacy_piigate.scorers.lite.scorer import LiteScorer
from spacy_piigate.tasks.learn.network import Network

_MIN_ROWS_PER_CLASS = 100
# The language threshold is 0.5, and real sentences score lower than the generated training text.
_FOREIGN_SHIFT = 1.0


@torch.no_grad()
def rescale_outputs(network: Network, scorer: LiteScorer, corpora: list[Path]) -> None:
    """Apply Platt scaling to P(PII) for balanced classes, on the corpora with both classes."""
    network.output.bias[network.outputs.index(FOREIGN)] += _FOREIGN_SHIFT
    texts, labels = [], []
    for path in corpora:
        rows = [row for row in with_labels(read_records([path])) if row.pii is not None]
        corpus_labels = [row.pii for row in rows]
        if min(corpus_labels.count(True), corpus_labels.count(False)) >= _MIN_ROWS_PER_CLASS:
            texts += [row.record.text for row in rows]
            labels += corpus_labels
    logits = logit(scorer.score(texts)[:, :1].clip(1e-12, 1 - 1e-12))
    platt = LogisticRegression(class_weight="balanced").fit(logits, labels)
    slope, shift = platt.coef_.item(), platt.intercept_.item()
    network.output.weight[0] *= slope
    network.output.bias[0] = network.output.bias[0] * slope + shift
