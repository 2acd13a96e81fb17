"""The commands."""

import math
import sys
import warnings
from typing import Annotated, Any

import typer
from msgspec.structs import replace

import hilt
from hilt.cli import measuring, options
from hilt.cli.tables import Row, progress_bar, show
from hilt.cubins import store
from hilt.cubins.builder import Builder
from hilt.cubins.workers import installed_version
from hilt.handles.handle import DEFAULT_WORKSPACE_LIMIT
from hilt.library.device import H100, Device
from hilt.planner.ranking import Planner, measured_planner
from hilt.profiler.profile import profile as measure
from hilt.profiler.workload import Workload

app = typer.Typer(help=hilt.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)
Pattern = Annotated[str, typer.Argument(help="Part of a name, or a name with wildcards.")]


@app.command("list")
def list_operations(
    name: Pattern = "*",
    opcode: Annotated[str | None, typer.Option(help="simt, tensor_op or wmma.")] = None,
    layout: Annotated[str | None, typer.Option(help="Such as rc, or row,column.")] = None,
    precision: Annotated[str | None, typer.Option(help="Such as bf16, or bf16,bf16,f32,f32.")] = None,
    manifest: options.Manifests = None,
    as_json: options.AsJson = False,
) -> None:
    """List the operations that match, whether or not they run here."""
    registry = hilt.Registry(manifest or [])
    rows = [
        {
            "name": operation.name,
            "kind": operation.kind,
            "opcode": operation.opcode,
            "layout": str(operation.layout),
            "precision": str(operation.precision),
            "tile": "x".join(map(str, operation.tile)),
            "architectures": operation.architectures,
        }
        for operation in registry.operations(opcode, layout, precision, _wildcards(name))
    ]
    show(rows, as_json, "" if rows else "No operation matches.")


def _workload(sizes: tuple[int, int, int], dtype: str | None, out_dtype: str | None, *others: Any) -> Workload:
    types = options.types(dtype, out_dtype)
    return replace(Workload(*sizes, types["dtype"], types["out_dtype"], *others), **types)


@app.command()
def explain(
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
    operation: options.OperationName = None,
    device: Annotated[int, typer.Option(min=0, help="The GPU. With none, an H100 is assumed.")] = 0,
    manifest: options.Manifests = None,
    as_json: options.AsJson = False,
) -> None:
    """Rank the recipes for a product, and say why each other operation is passed over."""
    sizes = options.sizes(m, n, k, options.GPU_SIZE)
    workload = _workload(sizes, dtype, out_dtype, layout.lower(), batch, bias, activation, operation, accuracy)
    gpus, absence = _gpus()
    if device >= max(len(gpus), 1):
        raise hilt.DeviceError(f"there is no device {device}: CUDA shows {len(gpus)}")
    planner = measured_planner(hilt.Registry(manifest or []), gpus[device] if gpus else H100)
    explanation = planner.explain(workload.problem(), DEFAULT_WORKSPACE_LIMIT, operation)
    ranked: list[Row] = [
        {
            "rank": rank,
            "operation": recipe.operation.name,
            "estimate_us": recipe.microseconds if math.isfinite(recipe.microseconds) else None,
            "workspace_bytes": recipe.workspace,
            "steps": recipe.outline,
        }
        for rank, recipe in enumerate(explanation.recipes, 1)
    ]
    if as_json:
        blank = dict.fromkeys(("rank", "operation", "estimate_us", "workspace_bytes", "steps", "reason"))
        rejected: list[Row] = [{"operation": name, "reason": why} for name, why in explanation.rejections.items()]
        show([{**blank, **row} for row in ranked + rejected], as_json)
        return
    show(ranked, as_json, f"{workload} on {explanation.device}" + f" (described; {absence})" * (not gpus))
    passed = [
        {"passed over": names[0] + f" and {len(names) - 1} more" * (len(names) > 1), "because": reason}
        for reason, names in explanation.names_by_reason().items()
    ]
    print()
    show(passed, as_json)


@app.command()
def profile(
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
    operation: options.OperationName = None,
    device: options.DeviceName = None,
    manifest: options.Manifests = None,
    as_json: options.AsJson = False,
) -> None:
    """Verify one product against float64, then time it. By default 4096 cubed on a GPU, or 512 cubed on the host."""
    handle = hilt.Handle(options.parse_device(device), manifests=manifest or [])
    sizes = options.sizes(m, n, k, options.HOST_SIZE if handle.device == "host" else options.GPU_SIZE)
    workload = _workload(sizes, dtype, out_dtype, layout.lower(), batch, bias, activation, operation, accuracy)
    found = measure(handle, workload)
    row = {
        "problem": str(workload),
        "device": handle.device,
        "operation": found.operation,
        "time_us": found.microseconds,
        "spread_percent": round(100 * found.spread, 1),
        "tflops": workload.operations / found.microseconds / 1e6,
        "error_over_bound": round(found.error, 3),
    }
    show([row], as_json)


app.command()(measuring.tune)
app.command()(measuring.calibrate)


@app.command()
def build(
    name: Pattern = "*",
    manifest: options.Manifests = None,
    as_json: options.AsJson = False,
) -> None:
    """Compile the matching operations that have no current binary, into the cache. Needs Triton, and no GPU."""
    operations = hilt.operations(manifests=manifest or [], name=_wildcards(name))
    if not operations:
        raise hilt.ArgumentError(f"no operation matches {name}; `hilt list` shows them")
    builder = Builder()
    missing = builder.missing(operations)
    with progress_bar() as progress:
        task = progress.add_task("Compiling", total=len(missing))
        builder.build(missing, lambda _: progress.advance(task))
    rows = [
        {"name": operation.name, "architecture": architecture, "file": builder.binary(operation, architecture).path}
        for operation, architecture in missing
    ]
    show(rows, as_json, f"Compiled {len(missing)}; the {len(operations)} matching operations are up to date.")


@app.command()
def info(manifest: options.Manifests = None, as_json: options.AsJson = False) -> None:
    """Show versions, devices, and the state of the binaries."""
    registry = hilt.Registry(manifest or [])
    gpus, absence = _gpus()
    facts: dict[str, object] = {"hilt": hilt.__version__, "python": sys.version.split()[0]}
    facts |= {name: installed_version(name) or "not installed" for name in ("numpy", "cuda-bindings", "triton")}
    if gpus:
        from hilt.library.driver import version

        facts["driver"] = f"CUDA {version() // 1000}.{version() % 1000 // 10}"
    for index, gpu in enumerate(gpus):
        runs = len(Planner(registry, gpu).operations)
        facts[f"device {index}"] = f"{gpu.name}, sm_{gpu.capability}, {gpu.multiprocessors} SMs; runs {runs} operations"
    if not gpus:
        facts["device"] = f"host only: {absence}"
    facts |= {"operations": len(registry), "binaries missing": len(registry.builder.missing(registry))}
    facts |= {"built-in binaries": str(store.SHIPPED), "cache": str(store.cache_folder())}
    show([{"item": item, "value": str(value)} for item, value in facts.items()], as_json)


def _wildcards(name: str) -> str:
    return name if set(name) & set("*?[") else f"*{name}*"


def _gpus() -> tuple[list[Device], str]:
    """The GPUs, or why there are none."""
    try:
        from hilt.library import driver

        return [driver.describe(index) for index in range(driver.device_count())], "CUDA shows no device"
    except hilt.DeviceError as error:
        return [], str(error)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="hilt")
    except (hilt.HiltError, MemoryError) as error:
        raise SystemExit(f"error: {error}") from None
