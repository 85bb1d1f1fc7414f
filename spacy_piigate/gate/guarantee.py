"""Thresholds and bounds that hold at a stated confidence.

A miss rate counts the records that lose any finding. A loss bound is weaker: it limits the mean
fraction of its findings that a record loses.
"""

import math
from bisect import bisect
from collections.abc import Sequence

import numpy as np
from numpy.typing import NDArray
from scipy.special import bdtr, betaincinv, logsumexp

from ..errors import GateError

MISS_RATES = (0.001, 0.005, 0.01, 0.02)
_BET_FRACTIONS = (0.15, 0.35, 0.6, 0.85, 0.999)


def compute_min_positives(miss_rate: float, confidence: float) -> int:
    if not (0 < miss_rate < 1 and 0 < confidence < 1):
        raise GateError(
            "A miss rate, loss bound or confidence must be between 0 and 1, as in 0.01 or 0.95."
        )
    return math.ceil(math.log(1 - confidence) / math.log(1 - miss_rate))


def compute_guaranteed_threshold(
    scores: Sequence[float] | NDArray[np.float64], miss_rate: float, confidence: float = 0.95
) -> float:
    """Return the highest threshold that misses at most `miss_rate` of positives at `confidence`.

    `scores` must come from independent positives that were not used in fitting.
    """
    count, min_count = len(scores), compute_min_positives(miss_rate, confidence)
    if count < min_count:
        raise GateError(
            f"A miss rate of {100 * miss_rate:g}% at {100 * confidence:g}% confidence needs "
            f"{min_count} independent records with PII, and there are {count}. "
            f"Label {min_count - count} more, or set a higher miss rate."
        )
    max_misses = max(int((bdtr(np.arange(count), count, miss_rate) <= 1 - confidence).sum()) - 1, 0)
    # A score equal to the threshold is skipped, so return the float below the first one to keep.
    return math.nextafter(float(np.sort(scores)[max_misses]), 0)


def compute_miss_rate_threshold(
    scores: Sequence[float], records: Sequence[int], miss_rate: float, confidence: float
) -> float:
    """Return `compute_guaranteed_threshold` for the minimum of each record's `scores`."""
    min_scores = dict(sorted(zip(records, scores, strict=True), reverse=True))
    return compute_guaranteed_threshold(list(min_scores.values()), miss_rate, confidence)


def compute_upper_bound(misses: int, trials: int, confidence: float = 0.95) -> float:
    """Return the one-sided Clopper-Pearson upper bound on the rate `misses / trials`."""
    return float(betaincinv(misses + 1, trials - misses, confidence)) if misses < trials else 1.0


def compute_clustered_interval(
    misses: Sequence[int], trials: Sequence[int], confidence: float = 0.95
) -> tuple[float, float]:
    """Return Clopper and Pearson's two-sided interval for a rate, from counts by record.

    The counts are divided by the design effect, as misses cluster in records (Korn and Graubard).
    """
    size, rate = float(sum(trials)), sum(misses) / sum(trials)
    variance = float(np.square(np.array(misses) - rate * np.array(trials)).sum()) / size**2
    # With no variance to estimate it from, each record counts as one trial.
    size = min(size, rate * (1 - rate) / variance if variance > 1e-18 else len(trials))
    count, tail = rate * size, (1 - confidence) / 2
    lower = betaincinv(count, size - count + 1, tail) if rate else 0.0
    upper = betaincinv(count + 1, size - count, 1 - tail) if rate < 1 else 1.0
    return float(lower), float(upper)


def is_mean_below(losses: NDArray[np.float64], bound: float, confidence: float) -> bool:
    """Test whether the mean of independent `losses`, each from 0 to 1, is at most `bound`.

    This is the betting test of Waudby-Smith and Ramdas. If the mean is higher, the capital process
    is a supermartingale, so Markov's inequality bounds the probability that it grows this much.
    """
    log_capital = np.log1p(np.outer(_BET_FRACTIONS, (bound - losses) / (1 - bound))).sum(axis=1)
    return bool(logsumexp(log_capital) - math.log(len(_BET_FRACTIONS)) >= -math.log(1 - confidence))


def compute_min_records(bound: float, confidence: float) -> int:
    """Return the fewest records on which `compute_loss_bound_threshold` gives its guarantee."""
    counts = range(5 * compute_min_positives(bound, confidence) + 50)
    return bisect(counts, False, key=lambda n: is_mean_below(np.zeros(n), bound, confidence))


def compute_loss_bound_threshold(
    scores: Sequence[float], records: Sequence[int], bound: float, confidence: float
) -> float:
    """Return the highest threshold at which the mean per-record loss ratio is at most `bound`.

    `scores` and `records` have one item for each finding. Only the records must be independent.
    """
    _, record_indices, record_sizes = np.unique(records, return_inverse=True, return_counts=True)

    def exceeds_bound(threshold: float) -> bool:
        lost_counts = np.bincount(
            record_indices, np.less_equal(scores, threshold), len(record_sizes)
        )
        return not is_mean_below(lost_counts / record_sizes, bound, confidence)

    if exceeds_bound(-1):
        return 0.0
    candidates = sorted(scores)
    return math.nextafter(candidates[bisect(candidates, False, key=exceeds_bound)], 0)
