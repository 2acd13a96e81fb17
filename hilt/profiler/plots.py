"""Draws a profile. Importing this imports Matplotlib."""

from collections.abc import Sequence
from pathlib import Path

from matplotlib.figure import Figure

from hilt.profiler.profile import PEER
from hilt.profiler.workload import Workload

MOST_LINES = 10

Series = dict[str, dict[Workload, float]]  # TFLOP/s by name


def plot(series: Series, workloads: Sequence[Workload], device: str, path: Path) -> None:
    """Lines where the products differ along one axis of sizes, and otherwise dots. It keeps the fastest series."""
    ranked = sorted(series, key=lambda name: (name != PEER, -sum(series[name].values())))
    names = ranked[: MOST_LINES + (PEER in series)]
    moving = [size for size in "mnk" if len({getattr(workload, size) for workload in workloads}) > 1]
    kinds = {str(workload).replace(f"{workload.m}x{workload.n}x{workload.k} ", "") for workload in workloads}
    is_sweep = len(kinds) == 1 and all(len({getattr(workload, size) for size in moving}) == 1 for workload in workloads)
    figure = Figure(figsize=(9, 5 if is_sweep else min(2 + 0.25 * len(workloads), 100)), layout="constrained")
    axes, marks = figure.subplots(), []
    for name in names:
        style = {"color": "black", "marker": "x", "linestyle": "--"} if name == PEER else {"marker": "o"}
        if is_sweep:
            points = sorted((getattr(workload, moving[0]), rate) for workload, rate in series[name].items())
        else:
            points, style["linestyle"] = [(rate, workloads.index(x)) for x, rate in series[name].items()], "none"
        marks += axes.plot(*zip(*points, strict=True), markersize=5, **style)  # type: ignore[arg-type]
    if is_sweep:
        fixed = "".join(f", {size} = {getattr(workloads[0], size)}" for size in "mnk" if size not in moving)
        axes.set(xlabel=" = ".join(moving), ylabel="TFLOP/s", title=f"{kinds.pop()}{fixed} on {device}", ylim=0)
    else:
        axes.set_yticks(range(len(workloads)), list(map(str, workloads)))
        axes.set(xlabel="TFLOP/s", title=device, xlim=0, ylim=(len(workloads) - 0.5, -0.5))
    axes.grid(alpha=0.3)
    figure.legend(marks, names, loc="outside lower center", ncols=3, frameon=False)
    figure.savefig(path, dpi=120)
