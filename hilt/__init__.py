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

if TYPE_CHECKING:
    from hilt.handles.array import Array, view
    from hilt.handles.complexes import Planar, conj
    from hilt.handles.defaults import default_handle, matmul
    from hilt.handles.encodings import Blocked, Packed
    from hilt.handles.handle import Handle
    from hilt.handles.packing import pack, unpack
    from hilt.handles.plan import Plan
    from hilt.handles.quantizing import Quantized, quantize
    from hilt.library.registry import Registry
    from hilt.manifest.loader import load_manifest
    from hilt.manifest.paths import PathLike
    from hilt.manifest.schema import Operation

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

# Imported on first use, so that the wheel's build and the compiler's processes need no NumPy.
_HOMES = {
    "Array": "handles.array",
    "view": "handles.array",
    "Planar": "handles.complexes",
    "conj": "handles.complexes",
    "Packed": "handles.encodings",
    "Blocked": "handles.encodings",
    "pack": "handles.packing",
    "unpack": "handles.packing",
    "quantize": "handles.quantizing",
    "Quantized": "handles.quantizing",
    "Handle": "handles.handle",
    "default_handle": "handles.defaults",
    "matmul": "handles.defaults",
    "Plan": "handles.plan",
    "Registry": "library.registry",
    "load_manifest": "manifest.loader",
    "Operation": "manifest.schema",
}


def _imported(name: str) -> Any:
    if name == "torch":
        return importlib.import_module("hilt.torch")
    if name not in _HOMES:
        raise AttributeError(f"module 'hilt' has no attribute {name!r}")
    globals()[name] = getattr(importlib.import_module(f"hilt.{_HOMES[name]}"), name)
    return globals()[name]


if not TYPE_CHECKING:  # or a checker would take any name
    __getattr__ = _imported


def __dir__() -> list[str]:
    return __all__


def operations(
    opcode: str | None = None,
    layout: object = None,
    precision: object = None,
    manifests: "Iterable[PathLike] | PathLike" = (),
    name: str = "*",
) -> "list[Operation]":
    """The operations that match a key, whether or not they run here.

    `layout` and `precision` are each one value for both inputs (`"row"`, `"bf16"`), values in order (`"rc"`,
    `("bf16", "bf16", "f32", "f32")`), or a mapping such as `{"d": "f32"}`. `name` may have wildcards.
    """
    from hilt.library.registry import Registry

    return Registry(manifests).operations(opcode, layout, precision, name)
