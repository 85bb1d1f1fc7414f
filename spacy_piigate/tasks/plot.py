"""Plots the results of an evaluation."""

from pathlib import Path

import numpy as np
from matplotlib.figure import Figure
from matplotlib.ticker import PercentFormatter
from numpy.typing import NDArray

from ..atomic import write_atomically


def plot_evaluation(
    negatives: NDArray[np.float64],
    positives: NDArray[np.float64],
    reliability: NDArray[np.float64],
    threshold: float | None,
    path: Path,
) -> None:
    """Plot skip rate against miss rate, and a reliability curve. `positives` must be sorted."""
    figure = Figure(figsize=(10, 4.2), layout="constrained")
    trade_off_axes, reliability_axes = figure.subplots(1, 2)
    lowest = positives[: max(len(positives) // 20, 2) + 1]
    miss_rates = np.arange(len(lowest)) / len(positives)
    trade_off_axes.step(
        miss_rates, np.searchsorted(np.sort(negatives), lowest) / len(negatives), where="post"
    )
    if threshold is not None:
        point = (positives <= threshold).mean(), (negatives <= threshold).mean()
        trade_off_axes.plot(*point, "o", clip_on=False, label=f"present threshold, {threshold:.3g}")
        trade_off_axes.legend(loc="lower right")
    trade_off_axes.set(
        title="What skipping costs", xlabel="Records with PII missed", ylabel="Clean texts skipped"
    )
    trade_off_axes.set(xlim=(0, None), ylim=(0, 1.02))
    trade_off_axes.xaxis.set_major_formatter(PercentFormatter(1))
    mass, predicted, observed = reliability
    reliability_axes.plot([0, 1], [0, 1], ":", color="grey")
    reliability_axes.scatter(predicted, observed, s=15 + 500 * mass)
    reliability_axes.set(
        title="Reliability (larger dots hold more texts)",
        xlabel="P(PII)",
        ylabel="With PII, classes balanced",
    )
    for axes in (trade_off_axes, reliability_axes):
        axes.yaxis.set_major_formatter(PercentFormatter(1))
        axes.grid(alpha=0.3)
    with write_atomically(path) as temporary_path:
        figure.savefig(temporary_path, dpi=120)
