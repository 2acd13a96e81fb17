"""Options that several commands share."""

from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from typer import Argument, Option

from hilt.errors import ArgumentError, DeviceError
from hilt.library.device import Device
from hilt.manifest.vocabulary import output_types, type_name
lazy from hilt.library import driver

GPU_SIZE, HOST_SIZE = 4096, 512  # of the problem that a command takes when given none
_LARGEST = 2**40

Size = Annotated[int, Meta(ge=1, le=_LARGEST)]
Manifests = Annotated[list[Path] | None, Option("--manifest", help="Add this manifest's operations. Repeatable.")]
Pattern = Annotated[str, Argument(help="Part of a name, or a name with wildcards.")]
Sheet = Annotated[Path | None, Option(help="Products, in columns m, n, k and any of the options above.")]
AsJson = Annotated[bool, Option("--json", help="Print the table as a JSON array of its rows.")]
DeviceName = Annotated[str | None, Option(help="A GPU's number, or host.")]
M = Annotated[int | None, Option("--m", "-m", min=1, max=_LARGEST, help="Rows of A and D.")]
N = Annotated[int | None, Option("--n", "-n", min=1, max=_LARGEST, help="Columns of B and D.")]
K = Annotated[int | None, Option("--k", "-k", min=1, max=_LARGEST, help="Columns of A, and rows of B.")]
Batch = Annotated[int, Option(min=1, max=_LARGEST, help="How many products.")]
DType = Annotated[str | None, Option(help="The type of A and B, or of each, as in bf16,s4. By default bf16.")]
OutDType = Annotated[str | None, Option(help="The type of D and the bias.")]
Layouts = Annotated[str, Option(help="r or c, for row- or column-major A, B and optionally D.")]
Bias = Annotated[bool, Option("--bias", help="Add a bias.")]
Activation = Annotated[str | None, Option(help="relu, gelu, gelu_tanh, silu, sigmoid, or one from a manifest.")]
Accuracy = Annotated[str, Option(help="For f32, c64 and FP8: full, fast or tf32.")]
OperationName = Annotated[str | None, Option(help="Use this operation.")]


def sizes(m: int | None, n: int | None, k: int | None, default: int) -> tuple[int, int, int]:
    return m or default, n or default, k or default


def types(dtype: str | None, out_dtype: str | None) -> dict[str, Any]:
    """As a `Workload` takes them."""
    first, _, second = (dtype or "bf16").partition(",")
    a, b = (type_name(name.strip(), "dtype") for name in (first, second or first))
    d = type_name(out_dtype, "out_dtype") if out_dtype else (*output_types(a, b), a)[0]
    return {"dtype": a, "b_dtype": None if a == b else b, "out_dtype": d}


def wildcards(name: str) -> str:
    return name if set(name) & set("*?[") else f"*{name}*"


def gpus() -> tuple[list[Device], str]:
    """The GPUs, or why there are none."""
    try:
        return [driver.describe(index) for index in range(driver.device_count())], "CUDA shows no device"
    except DeviceError as error:
        return [], str(error)


def parse_device(name: str | None) -> int | Literal["host"] | None:
    if name is None:
        return None
    if name.lower() == "host":
        return "host"
    if not name.isdecimal():
        raise ArgumentError(f"--device is {name}: give a GPU's number, or host")
    return int(name)
