"""`hilt profile`."""

import importlib.util
import math
import os
from collections import defaultdict
from pathlib import Path
from typing import Annotated, Any

from typer import Option

import hilt
from hilt.cli import options
from hilt.cli.products import Product, swept, workloads
from hilt.cli.tables import save, show, tracked
from hilt.errors import suggestion
from hilt.library.device import Device
from hilt.profiler.inputs import DISTRIBUTIONS
from hilt.profiler.profile import PEER, Measurement, Settings, check_size
from hilt.profiler.profile import profile as measure
from hilt.profiler.roofline import least_microseconds, real_operations
from hilt.profiler.workload import Workload
lazy from hilt.profiler.plots import plot as draw

_SWEEP = "A size, a list as in 64,96, or first:last:step."
_ONLY_SAVED = ("m", "n", "k", "device")


def profile(
    m: Annotated[str | None, Option("--m", "-m", help=f"Rows of A and D. {_SWEEP}")] = None,
    n: Annotated[str | None, Option("--n", "-n", help="Columns of B and D, likewise.")] = None,
    k: Annotated[str | None, Option("--k", "-k", help="Columns of A, and rows of B, likewise.")] = None,
    size: Annotated[str | None, Option(help="For all of m, n and k that are left out, together.")] = None,
    dtype: options.DType = None,
    out_dtype: options.OutDType = None,
    layout: options.Layouts = "rc",
    batch: options.Batch = 1,
    bias: options.Bias = False,
    activation: options.Activation = None,
    accuracy: options.Accuracy = "full",
    csv: options.Sheet = None,
    operation: Annotated[str | None, Option(help="Names or wildcards, with commas. `auto` is hilt's choice.")] = None,
    inputs: Annotated[str | None, Option(help="uniform, gaussian, identity or sequential.")] = None,
    seed: Annotated[int, Option(min=0)] = 0,
    every_row: Annotated[bool, Option("--every-row", help="Verify all of a large product, not a sample.")] = False,
    cublas: Annotated[bool, Option(help="Time cuBLAS too, if PyTorch is installed.")] = True,
    output: Annotated[Path | None, Option(help="Save the rows to this .csv or .json file.")] = None,
    plot: Annotated[Path | None, Option(help="Draw them to this .png, .svg or .pdf file.")] = None,
    device: options.DeviceName = None,
    manifest: options.Manifests = None,
    as_json: options.AsJson = False,
) -> None:
    """Verify products against float64, then time them. By default 4096 cubed on a GPU, or 512 cubed on the host."""
    sizes = {"size": size, "m": m, "n": n, "k": k}
    if csv and any(sizes.values()):
        raise hilt.ArgumentError("--csv gives the sizes: leave out -m, -n, -k and --size")
    distribution: Any = inputs and inputs.lower()
    if distribution not in (None, *DISTRIBUTIONS):
        raise hilt.ArgumentError(f"--inputs is {inputs}{suggestion(inputs, DISTRIBUTIONS)}")
    _check_targets(output, plot, csv)
    handle = hilt.Handle(options.parse_device(device), manifests=manifest or [])
    gpu = None if handle.device == "host" else options.gpus()[0][handle.device]
    shapes = swept(sizes, options.GPU_SIZE if gpu else options.HOST_SIZE)
    products = [Product(*shape, dtype, out_dtype, layout, batch, bias, activation, accuracy) for shape in shapes]
    wanted, names = list(dict.fromkeys(workloads(products, csv, handle.registry))), _names(handle, operation)
    for workload in wanted:
        check_size(workload)

    rows: list[dict[str, Any]] = []
    series: dict[str, dict[Workload, float]] = defaultdict(dict)
    try:
        for workload in tracked(wanted, "Profiling"):
            try:
                found = measure(handle, workload, names, Settings(seed, distribution, every_row, cublas))
            except hilt.ArgumentError as refusal:
                rows.append(_row(workload, Measurement(""), handle, gpu, None) | {"result": str(refusal)})
                continue
            peer = found.pop().microseconds if found[-1].operation == PEER else None
            rows += [_row(workload, measurement, handle, gpu, peer) for measurement in found]
            labels = ["hilt's choice" if i == 0 and names[0] is None else x.operation for i, x in enumerate(found)]
            for label, time in (*zip(labels, (x.microseconds for x in found), strict=True), (PEER, peer)):
                if time:
                    series[label][workload] = real_operations(workload) / time / 1e6
    finally:  # what was measured outlasts a fault or an interrupt
        _report(rows, as_json, output, gpu.name if gpu else "the host")
    if plot and series:
        draw(series, wanted, gpu.name if gpu else "the host", plot)
    if wrong := [row for row in rows if row["result"] == "wrong"]:
        first = f"{wrong[0]['operation']} is wrong on {wrong[0]['problem']}"
        raise hilt.HiltError(first + f", and {len(wrong) - 1} more results are too" * (len(wrong) > 1))
    if not series:
        raise hilt.ArgumentError(rows[0]["result"])


def _check_targets(output: Path | None, plot: Path | None, sheet: Path | None) -> None:
    """Before the time is spent."""
    for name, path, suffixes in (("output", output, (".csv", ".json")), ("plot", plot, (".png", ".svg", ".pdf"))):
        if path and path.suffix.lower() not in suffixes:
            raise hilt.ArgumentError(f"--{name} is {path}, and must end in {' or '.join(suffixes)}")
        if path and (path.is_dir() or not os.access(path.parent, os.W_OK)):
            raise hilt.ArgumentError(f"--{name} is {path}, which cannot be written: does its folder exist?")
    if output and sheet and output.resolve() == sheet.resolve():
        raise hilt.ArgumentError(f"--output would replace the products in {sheet}")
    if plot and importlib.util.find_spec("matplotlib") is None:
        raise hilt.ArgumentError("--plot needs Matplotlib: install hilt's extra `plot`")


def _names(handle: hilt.Handle, patterns: str | None) -> list[str | None]:
    """With None first, for hilt's choice."""
    names: list[str | None] = []
    for pattern in (part.strip() for part in (patterns or "auto").split(",")):
        found = [x.name for x in handle.operations(name=pattern) if x.kind == "gemm"]
        if not found and pattern != "auto":
            nearest = suggestion(pattern, (x.name for x in handle.operations() if x.kind == "gemm"))
            raise hilt.ArgumentError(f"no operation that runs here matches {pattern}{nearest}")
        names = [*names, *found] if found else [None, *names]
    return list(dict.fromkeys(names))


def _row(workload: Workload, x: Measurement, handle: hilt.Handle, gpu: Device | None, peer: Any) -> dict[str, Any]:
    time, least = x.microseconds, gpu and least_microseconds(workload, gpu)
    return {
        "problem": str(workload),
        **{size: getattr(workload, size) for size in "mnk"},
        "device": handle.device,
        "operation": x.operation,
        "result": "right" if time else "wrong",
        "error_over_bound": round(x.error, 3) if x.error is not None and math.isfinite(x.error) else None,
        "time_us": time,
        "spread_percent": None if x.spread is None else round(100 * x.spread, 1),
        "tflops": time and real_operations(workload) / time / 1e6,
        "gb_per_s": time and workload.bytes / time / 1e3,
        "roofline_percent": time and least and round(100 * least / time, 1),
        "cublas_us": peer,
        "speedup": time and peer and round(peer / time, 3),
    }


def _report(rows: list[dict[str, Any]], as_json: bool, output: Path | None, place: str) -> None:
    shown = [name for name in (rows or [{}])[0] if name not in _ONLY_SAVED and any(x[name] is not None for x in rows)]
    if rows:
        show(rows if as_json else [{name: row[name] for name in shown} for row in rows], as_json, f"On {place}:")
    if rows and output:
        save(rows, output)
