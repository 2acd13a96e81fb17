"""`hilt.quantize`: weights in 4 or 8 bits, with the scales and zeros that `gemm` takes beside them."""

from typing import Any, NamedTuple

import numpy as np

from hilt.errors import ArgumentError
from hilt.handles.decoding import to_bytes
from hilt.handles.encodings import Packed
from hilt.handles.places import Place
from hilt.handles.scales import GROUPS
from hilt.library.reference import HostArray, largest, numpy_type, round_to
from hilt.manifest.vocabulary import FLOAT8, HALVES, INTEGERS, PACKED, TypeName, integer_range, type_name

_ELEMENTS_AT_ONCE = 2**18


class Quantized(NamedTuple):
    """Named as `gemm`'s arguments."""

    b: Any
    scale_b: Any
    zero_b: Any  # or None


def quantize(weights: Any, dtype: object = "s4", group: int | None = 128, zero_point: bool | None = None) -> Quantized:
    """Rounds (k, n) weights to nearest, with a scale for each `group` of K in each column, or with None, each column.

    Without a `zero_point` a group's range is even about 0, and unsigned types have one by default. The results lie
    where the weights do, with K contiguous. The arithmetic is the host's.
    """
    name, place = type_name(dtype), Place(weights)
    zero_point = name[0] == "u" if zero_point is None else zero_point
    own, shape = place.description.dtype, place.description.shape
    if name not in INTEGERS + FLOAT8:
        raise ArgumentError(f"dtype is {name}, and weights may be {', '.join(INTEGERS + FLOAT8)}")
    if group is not None and group not in GROUPS:
        raise ArgumentError(f"group is {group!r}, and must be {', '.join(map(str, GROUPS))} or None")
    if zero_point if name in FLOAT8 else not zero_point and name[0] == "u":
        raise ArgumentError(
            f"zero_point is {zero_point}, and {name} weights {'have none' if zero_point else 'need one'}"
        )
    if own not in (*HALVES, "f32", "f64") or len(shape) < 2 or place.description.storage or not shape[-2]:
        raise ArgumentError(f"weights is {own} {shape}, and must be a plain matrix of real numbers, with k rows")

    on_host = place.description.device is None
    (*batch, k, n), size = shape, int(group or shape[-2])
    columns = (place.array if on_host else place.copier.downloaded()).swapaxes(-1, -2).reshape(-1, k)
    step = max(_ELEMENTS_AT_ONCE // k, 1)
    scale_type = own if own in HALVES else "f32"
    starts = range(0, max(len(columns), 1), step)
    parts = [_rounded(columns[start : start + step], name, size, scale_type, zero_point) for start in starts]
    values, scales, zeros = (np.concatenate(x).reshape(*batch, n, x[0].shape[1]) for x in zip(*parts, strict=True))
    put: Any = np.ascontiguousarray if on_host else place.copier.uploaded
    b = put(values).swapaxes(-1, -2)
    return Quantized(
        place.native(Packed(b, name, shape, -2) if name in PACKED else b),
        place.native(put(scales.swapaxes(-1, -2))),
        place.native(put(zeros.swapaxes(-1, -2))) if zero_point else None,
    )


def _rounded(
    columns: HostArray, name: TypeName, size: int, scale_type: TypeName, zero_point: bool
) -> tuple[HostArray, HostArray, HostArray]:
    """The values, scales and zeros, each with K along its last axis."""
    count, k = columns.shape
    x = np.pad(columns.astype(np.float64), [(0, 0), (0, -k % size)]).reshape(count, -(-k // size), size)
    least, most = x.min(axis=2, initial=0), x.max(axis=2, initial=0)
    low, high = (-largest(name), largest(name)) if name in FLOAT8 else integer_range(name)
    exact = (most - least) / (high - low) if zero_point else np.maximum(most / high, least / low)
    scales = round_to(np.where(exact == 0, 1, exact), scale_type)
    scales = np.where(scales.astype(np.float64) < exact, np.nextafter(scales, scales.dtype.type(np.inf)), scales)
    if not np.isfinite(steps := scales.astype(np.float64)).all():
        raise ArgumentError(f"weights has a value that is not finite, or whose scale is too large for {scale_type}")
    zeros = np.clip(np.rint(low - least / steps), low, high) if zero_point else np.zeros_like(steps)
    values = round_to(x / steps[..., None] + zeros[..., None], name).reshape(count, x.shape[1] * size)[:, :k]
    return to_bytes(values, name) if name in PACKED else values, scales, zeros.astype(numpy_type(name))
