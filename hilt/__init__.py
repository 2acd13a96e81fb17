"""hilt: matrix products on NVIDIA GPUs, from a manifest of precompiled kernels."""

import importlib
from collections.abc import Iterable
from typing import TYPE_CHECKING, Any

from hilt.errors import (
    ArgumentError,
    BuildError,
    DeviceError,
    HiltError,
    HiltWarning,
    ManifestError,
    OutOfMemoryError,
)

# Lazy, so that the wheel's build and the compiler's processes need no NumPy.
lazy from hilt.handles.array import Array, view
lazy from hilt.handles.complexes import Planar, conj
lazy from hilt.handles.defaults import default_handle, matmul
lazy from hilt.handles.encodings import Blocked, Packed
lazy from hilt.handles.handle import Handle
lazy from hilt.handles.packing import pack, unpack
lazy from hilt.handles.plan import Plan
lazy from hilt.handles.quantizing import Quantized, quantize
lazy from hilt.library.registry import Registry
lazy from hilt.manifest.loader import load_manifest
lazy from hilt.manifest.paths import PathLike
lazy from hilt.manifest.schema import Operation

__version__ = "0.1.0"
__all__ = [
    "ArgumentError",
    "Array",
    "Blocked",
    "BuildError",
    "DeviceError",
    "Handle",
    "HiltError",
    "HiltWarning",
    "ManifestError",
    "Operation",
    "OutOfMemoryError",
    "Packed",
    "Plan",
    "Planar",
    "Quantized",
    "Registry",
    "conj",
    "default_handle",
    "load_manifest",
    "matmul",
    "operations",
    "pack",
    "quantize",
    "unpack",
    "view",
]


def _imported(name: str) -> Any:
    """`hilt.torch` is not a lazy import, since whatever looks over this module's members would then load PyTorch."""
    if name != "torch":
        raise AttributeError(f"module 'hilt' has no attribute {name!r}")
    return importlib.import_module("hilt.torch")


if not TYPE_CHECKING:  # or a checker would take any name
    __getattr__ = _imported


def __dir__() -> list[str]:
    return __all__


def operations(
    opcode: str | None = None,
    layout: object = None,
    precision: object = None,
    manifests: Iterable[PathLike] | PathLike = (),
    name: str = "*",
) -> list[Operation]:
    """The operations that match a key, whether or not they run here.

    `layout` and `precision` are each one value for both inputs (`"row"`, `"bf16"`), values in order (`"rc"`,
    `("bf16", "bf16", "f32", "f32")`), or a mapping such as `{"d": "f32"}`. `name` may have wildcards.
    """
    return Registry(manifests).operations(opcode, layout, precision, name)
