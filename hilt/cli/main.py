"""The commands."""

import math
import sys
import warnings
from typing import Annotated

import typer

import hilt
from hilt.cli import kernels, measuring, options, profiling
from hilt.cli.products import Product, workloads
from hilt.cli.tables import Row, show
from hilt.cubins import nvrtc, store
from hilt.cubins.workers import installed_version
from hilt.handles.handle import DEFAULT_WORKSPACE_LIMIT
from hilt.library.device import H100
from hilt.planner.ranking import Planner, measured_planner
lazy from hilt.library.driver import version

app = typer.Typer(help=hilt.__doc__, no_args_is_help=True, add_completion=False, pretty_exceptions_enable=False)


@app.command("list")
def list_operations(
    name: options.Pattern = "*",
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
        for operation in registry.operations(opcode, layout, precision, options.wildcards(name))
    ]
    show(rows, as_json, "" if rows else "No operation matches.")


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
    registry = hilt.Registry(manifest or [])
    product = Product(*sizes, dtype, out_dtype, layout, batch, bias, activation, accuracy)
    (workload,) = workloads([product], None, registry)
    gpus, absence = options.gpus()
    if device >= max(len(gpus), 1):
        raise hilt.DeviceError(f"there is no device {device}: CUDA shows {len(gpus)}")
    planner = measured_planner(registry, gpus[device] if gpus else H100)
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


for command in (profiling.profile, measuring.tune, measuring.calibrate, kernels.build, kernels.check, kernels.schema):
    app.command()(command)


@app.command()
def info(manifest: options.Manifests = None, as_json: options.AsJson = False) -> None:
    """Show versions, devices, and the state of the binaries."""
    registry = hilt.Registry(manifest or [])
    gpus, absence = options.gpus()
    facts: dict[str, object] = {"hilt": hilt.__version__, "python": sys.version.split()[0]}
    facts |= {name: installed_version(name) or "not installed" for name in ("numpy", "cuda-bindings", "triton")}
    facts["NVRTC"] = nvrtc.version().replace("none", "not installed")
    if gpus:
        facts["driver"] = f"CUDA {version() // 1000}.{version() % 1000 // 10}"
    for index, gpu in enumerate(gpus):
        runs = len(Planner(registry, gpu).operations)
        facts[f"device {index}"] = f"{gpu.name}, sm_{gpu.capability}, {gpu.multiprocessors} SMs; runs {runs} operations"
    if not gpus:
        facts["device"] = f"host only: {absence}"
    missing = registry.builder.missing(registry, *(gpu.capability for gpu in gpus))
    facts |= {"operations": len(registry), "binaries missing": len(missing)}
    facts |= {"manifests": ", ".join(map(str, registry.files)) or "only the built-in ones"}
    facts |= {"built-in binaries": str(store.SHIPPED), "cache": str(store.cache_folder())}
    show([{"item": item, "value": str(value)} for item, value in facts.items()], as_json)


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: f"warning: {message}\n"
    try:
        app(prog_name="hilt")
    except (hilt.HiltError, MemoryError) as error:
        raise SystemExit(f"error: {error}") from None
