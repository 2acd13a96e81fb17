"""The commands that time recipes on a GPU, and keep what they learn in the cache."""

import random
import statistics
from pathlib import Path
from typing import Annotated

import typer

import hilt
from hilt.cli import options
from hilt.cli.products import Product, workloads
from hilt.cli.tables import Row, show, tracked
from hilt.handles.handle import DEFAULT_WORKSPACE_LIMIT
from hilt.library.costs import calibration_of
from hilt.planner.ranking import Planner, measured_planner
from hilt.profiler.calibration import fitted, selection_errors
from hilt.profiler.sampling import random_workload
lazy from hilt.handles.racing import Track
lazy from hilt.library import driver

Gpu = Annotated[int, typer.Option(min=0, help="The GPU.")]


def tune(
    m: options.M = None,
    n: options.N = None,
    k: options.K = None,
    dtype: options.DType = None,
    out_dtype: options.OutDType = None,
    layout: options.Layouts = "rc",
    batch: options.Batch = 1,
    bias: options.Bias = False,
    activation: options.Activation = None,
    accuracy: options.Accuracy = "full",
    csv: options.Sheet = None,
    device: Gpu = 0,
    manifest: options.Manifests = None,
    as_json: options.AsJson = False,
) -> None:
    """Time the likely recipes for each product, and keep the fastest for later calls."""
    if csv and (m or n or k):
        raise hilt.ArgumentError("--csv gives the sizes: leave out -m, -n and -k")
    sizes, registry = options.sizes(m, n, k, options.GPU_SIZE), hilt.Registry(manifest or [])
    wanted = workloads([Product(*sizes, dtype, out_dtype, layout, batch, bias, activation, accuracy)], csv, registry)
    planner, track = _open(device, registry)
    rows: list[Row] = []
    for workload in tracked(dict.fromkeys(wanted), "Tuning"):
        winner = track.tune(workload.problem(), DEFAULT_WORKSPACE_LIMIT)
        found = {"operation": winner.operation.name, "time_us": winner.microseconds, "steps": winner.outline}
        rows.append({"problem": str(workload), **found})
    show(rows, as_json, f"Kept in {planner.winners.records.path}" if planner.winners else "")


def calibrate(
    problems: Annotated[int, typer.Option(min=1, max=10_000, help="How many random products to time.")] = 1500,
    seed: int = 0,
    csv: Annotated[
        Path | None, typer.Option(help="Products to time as well, as for tune. Each counts as three.")
    ] = None,
    check: Annotated[bool, typer.Option("--check", help="Only measure how good the choices are.")] = False,
    device: Gpu = 0,
    manifest: options.Manifests = None,
    as_json: options.AsJson = False,
) -> None:
    """Fit the cost model to this GPU and these operations, on random products."""
    generator, registry = random.Random(seed), hilt.Registry(manifest or [])
    own = [workload.problem() for workload in workloads([Product(1, 1, 1)], csv, registry)] if csv else []
    drawn = [random_workload(generator).problem() for _ in range(problems)] + 3 * own
    planner, track = _open(device, registry)
    races = [track.race_contenders(problem, DEFAULT_WORKSPACE_LIMIT) for problem in tracked(drawn, "Timing")]
    devices, records = {"current": planner.device}, calibration_of(planner.device)
    if not check:
        records.update(planner.device, fitted(races, planner.device))
        devices = {"before": planner.device, "fitted": measured_planner(planner.registry, planner.device).device}
    errors = {name: selection_errors(races, described) for name, described in devices.items()}
    rows = [
        {"costs": name, "problems": len(drawn), "chosen_over_best": statistics.geometric_mean(x), "worst": max(x)}
        for name, x in errors.items()
    ]
    show(rows, as_json, "" if check else f"Kept in {records.path}")


def _open(device: int, registry: hilt.Registry) -> tuple[Planner, Track]:
    context = driver.context(device)
    planner = measured_planner(registry, context.device)
    return planner, Track(context, planner)
