"""Draws each family's mean and range: `python -m benchmarks.chart RESULTS.json CHART.svg`."""

import argparse
import json
import statistics
from collections import defaultdict
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure


def draw(results: Path, chart: Path) -> None:
    """`results` is from the benchmark's `--json`."""
    ratios: dict[str, list[float]] = defaultdict(list)
    for result in map(json.loads, results.read_text().splitlines()):
        if "cuBLAS" in result["times"]:
            ratios[result["family"]].append(result["times"]["cuBLAS"] / result["times"]["hilt"])
    means = dict(sorted(((name, statistics.geometric_mean(x)) for name, x in ratios.items()), key=lambda pair: pair[1]))
    figure = Figure(figsize=(8, 1.2 + 0.26 * len(means)), layout="constrained")
    axes = figure.subplots()
    for row, (name, mean) in enumerate(means.items()):
        worst, best = min(ratios[name]), max(ratios[name])
        axes.plot([max(worst, 1), max(best, 1)], [row, row], color="#8fb8de", linewidth=5, solid_capstyle="butt")
        axes.plot([min(worst, 1), min(best, 1)], [row, row], color="#d1495b", linewidth=5, solid_capstyle="butt")
        axes.plot(mean, row, "o", color="#12355b", markersize=5)
        axes.text(1.02, row, f"{mean:.2f}   {worst:.2f}", transform=axes.get_yaxis_transform(), va="center")
    axes.text(1.02, len(means), "mean  worst", transform=axes.get_yaxis_transform(), va="center")
    axes.axvline(1, color="black", linewidth=0.8)
    axes.set(xscale="log", xlim=(0.6, 12), ylim=(-0.6, len(means) - 0.4))
    axes.set_xlabel("cuBLAS's time over hilt's: geometric mean, and all cases up to 12. Red is slower.")
    ticks = (0.7, 1, 1.5, 2, 3, 5, 10)
    axes.set_xticks(ticks, map(str, ticks))
    axes.set_yticks(range(len(means)), list(means))
    axes.minorticks_off()
    axes.grid(axis="x", alpha=0.3)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "hilt"}):
        figure.savefig(chart, metadata={"Date": None} if chart.suffix == ".svg" else None)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path)
    parser.add_argument("chart", type=Path)
    draw(**vars(parser.parse_args()))
