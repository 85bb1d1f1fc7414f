"""Plots the output of `benchmarks.matrix` as the chart in the docs."""

import argparse
import json
from collections import defaultdict
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure


def plot_speed_ups(speed_ups: dict[str, dict[str, float]], path: Path) -> None:
    """Plot a group of bars for each workload, with a bar for each interface."""
    figure = Figure(figsize=(11, 4), layout="constrained")
    axes, interfaces = figure.subplots(), list(next(iter(speed_ups.values())))
    width = 0.84 / len(interfaces)
    for index, name in enumerate(interfaces):
        offset = (index - (len(interfaces) - 1) / 2) * width
        heights = [cells[name] for cells in speed_ups.values()]
        bars = axes.bar(np.arange(len(speed_ups)) + offset, heights, 0.9 * width, label=name)
        axes.bar_label(bars, fmt="%.1f", fontsize=7, rotation=90, padding=2)
    axes.margins(y=0.1)
    axes.axhline(1, color="black", linewidth=0.8)
    axes.set(xticks=range(len(speed_ups)), xticklabels=list(speed_ups))
    axes.set_ylabel("Speed-up over the same interface ungated")
    figure.legend(loc="outside upper center", ncols=len(interfaces), frameon=False)
    figure.savefig(path, dpi=100)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cells", type=Path)
    parser.add_argument("chart", type=Path)
    options = parser.parse_args()
    speed_ups: dict[str, dict[str, float]] = defaultdict(dict)
    for cell in map(json.loads, options.cells.read_text().splitlines()):
        if "speed_up" in cell:
            speed_ups[cell["workload"]][cell["interface"]] = cell["speed_up"]
    plot_speed_ups(speed_ups, options.chart)


if __name__ == "__main__":
    main()
