"""The commands that time recipes on a GPU, and keep what they learn in the cache."""

import random
import statistics
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec import Struct
from msgspec.structs import asdict

import hilt
from hilt.cli import options
from hilt.cli.tables import Row, show, tracked
from hilt.handles.handle import DEFAULT_WORKSPACE_LIMIT
from hilt.library.costs import calibration_of
from hilt.planner.ranking import Planner, measured_planner
from hilt.profiler.calibration import fitted, selection_errors
from hilt.profiler.sampling import random_workload
from hilt.profiler.sheets import read_rows
from hilt.profiler.workload import Workload

if TYPE_CHECKING:
    from hilt.handles.racing import Track

Gpu = Annotated[int, typer.Option(min=0, help="The GPU.")]


class _Product(Struct):
    """A row of `hilt tune --csv`. What it leaves out comes from the options."""

    m: options.Size
    n: options.Size
    k: options.Size
    dtype: str | None = None
    out_dtype: str | None = None
    layout: str | None = None
    batch: options.Size | None = None
    bias: bool | None = None
    activation: str | None = None
    accuracy: str | None = None


_DEFAULTS = _Product(1, 1, 1, "bf16", None, "rc", 1, False, None, "full")


def _workload(row: _Product, defaults: _Product) -> Workload:
    given = asdict(defaults) | {name: value for name, value in asdict(row).items() if value is not None}
    workload = Workload(**given | options.types(given["dtype"], given["out_dtype"]))
    workload.request()  # so that a bad row stops the command at once
    return workload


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
    csv: Annotated[Path | None, typer.Option(help="Products, in columns m, n, k and any of the options above.")] = None,
    device: Gpu = 0,
    manifest: options.Manifests = None,
    as_json: options.AsJson = False,
) -> None:
    """Time the likely recipes for each product, and keep the fastest for later calls."""
    if csv and (m or n or k):
        raise hilt.ArgumentError("--csv gives the sizes: leave out -m, -n and -k")
    sizes = options.sizes(m, n, k, options.GPU_SIZE)
    flags = _Product(*sizes, dtype or "bf16", out_dtype, layout.lower(), batch, bias, activation, accuracy)
    workloads = read_rows(csv, _Product, lambda row: _workload(row, flags)) if csv else [_workload(flags, flags)]
    planner, track = _open(device, manifest or [])
    rows: list[Row] = []
    for workload in tracked(dict.fromkeys(workloads), "Tuning"):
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
    generator = random.Random(seed)
    own = read_rows(csv, _Product, lambda row: _workload(row, _DEFAULTS).problem()) if csv else []
    drawn = [random_workload(generator).problem() for _ in range(problems)] + 3 * own
    planner, track = _open(device, manifest or [])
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


def _open(device: int, manifests: list[Path]) -> tuple[Planner, "Track"]:
    from hilt.handles.racing import Track
    from hilt.library import driver

    context = driver.context(device)
    planner = measured_planner(hilt.Registry(manifests), context.device)
    return planner, Track(context, planner)
