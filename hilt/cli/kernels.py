"""The commands for those who add kernels."""

import fnmatch
import json
from pathlib import Path
from typing import Annotated

import typer

import hilt
from hilt.cli import options
from hilt.cli.tables import Row, progress_bar, show
from hilt.cubins.builder import Builder
from hilt.cubins.folders import check_folder, write_folder
from hilt.manifest.editors import json_schema
from hilt.manifest.loader import read_manifests
from hilt.manifest.paths import BUILT
from hilt.profiler.checking import verdicts

_SHOWN_FAULTS = 3


def build(
    name: Annotated[str, typer.Argument(help="A manifest, or part of an operation's name, or wildcards.")] = "*",
    output: Annotated[Path | None, typer.Option(help="Write a folder that runs with no compiler.")] = None,
    capability: Annotated[
        list[int] | None,
        typer.Option(min=70, max=999, help="Such as 80, for source with no `architectures`. Repeatable."),
    ] = None,
    manifest: options.Manifests = None,
    as_json: options.AsJson = False,
) -> None:
    """Compile the operations that have no current binary, into the cache. Needs no GPU."""
    files, builder = list(manifest or []), Builder()
    if name.lower().endswith((".yaml", ".yml")):
        files, name = [Path(name), *files], "*"
    if output and not files:
        raise hilt.ArgumentError("--output needs a manifest, as in `hilt build kernels.yaml --output built`")
    own = read_manifests(files)
    operations = _matching(list(own.operations if files else hilt.Registry()), name)
    capabilities = capability or [gpu.capability for gpu in options.gpus()[0]]
    if output:
        check_folder(output)
    missing = builder.missing(operations, *capabilities)
    with progress_bar() as progress:
        task = progress.add_task("Compiling", total=len(missing))
        builder.build(missing, lambda _: progress.advance(task))
    rows = [
        {"name": operation.name, "architecture": architecture, "file": builder.binary(operation, architecture).path}
        for operation, architecture in missing
    ]
    title = f"Compiled {len(missing)}; the {len(operations)} matching operations are up to date."
    if output:
        write_folder(output, own._replace(operations=tuple(operations)), builder, capabilities)
        title += f" Wrote {output / BUILT}."
    show(rows, as_json, title)


def check(
    manifest: Annotated[Path, typer.Argument(help="A manifest, or a built folder.")],
    operation: Annotated[str, typer.Option(help="Only these: part of a name, or wildcards.")] = "*",
    timeout: Annotated[float, typer.Option(min=0.1, max=86400, help="Seconds that one case may take.")] = 30,
    device: Annotated[int, typer.Option(min=0, help="The GPU.")] = 0,
    as_json: options.AsJson = False,
) -> None:
    """Check a manifest against its binaries, and with a GPU, its kernels against the reference."""
    names = [found.name for found in _matching(list(hilt.load_manifest(manifest)), operation)]
    gpus, absence = options.gpus()
    if device >= max(len(gpus), 1):
        raise hilt.DeviceError(f"there is no device {device}: CUDA shows {len(gpus)}")
    with progress_bar() as progress:
        running = verdicts(manifest, names, (device, gpus[device]) if gpus else None, timeout)
        found = sorted(progress.track(running, len(names), description="Checking"), key=lambda x: names.index(x.name))
    rows: list[Row] = [{"operation": x.name, "result": x.result, "cases": x.cases} for x in found]
    if as_json:
        show([{**row, "faults": x.faults} for row, x in zip(rows, found, strict=True)], as_json)
    else:
        show(rows, as_json, f"On {gpus[device].name}:" if gpus else f"No kernel was run, because {absence}.")
        for name, _, _, faults in (x for x in found if x.faults):
            more = [f"and {len(faults) - _SHOWN_FAULTS} more"] * (len(faults) > _SHOWN_FAULTS)
            print(f"\n{name}:", *faults[:_SHOWN_FAULTS], *more, sep="\n  ")
    if failed := [x.name for x in found if x.faults]:
        raise hilt.HiltError(f"{len(failed)} of {len(found)} operations failed, such as {failed[0]}")


def schema() -> None:
    """Print the JSON Schema of a manifest, for editors."""
    print(json.dumps(json_schema(), indent=1))


def _matching(operations: list[hilt.Operation], name: str) -> list[hilt.Operation]:
    found = [operation for operation in operations if fnmatch.fnmatchcase(operation.name, options.wildcards(name))]
    if not found:
        raise hilt.ArgumentError(f"no operation matches {name}; `hilt list` shows them")
    return found
