"""Reads the manifest's `groups`, whose offsets cut the rows. They are on the device, so nobody has checked them."""

import triton
import triton.language as tl

from hilt.kernels.elements import S64, size_of
from hilt.kernels.records import changed


@triton.jit
def group_end(offsets: tl.tuple, group: tl.tensor, m: tl.tensor) -> tl.tensor:
    """From 0 to `m`, and `m` past the last group. One that is below the end before it makes an empty group."""
    place, inside = group * offsets.stride, group < offsets.count
    if offsets.type_code == S64:
        end = tl.load(offsets.pointer.to(tl.pointer_type(tl.int64)) + place, inside, m)
    else:
        end = tl.load(offsets.pointer.to(tl.pointer_type(tl.int32)) + place, inside, 0).to(tl.int64)
    return tl.where(inside, tl.minimum(tl.maximum(end, 0), m), m).to(m.dtype)


@triton.jit
def for_group(offsets: tl.tuple, group: tl.tensor, end: tl.tensor, d: tl.tuple, epilogue: tl.tuple) -> tl.tuple:
    """A D that ends with the group, and the epilogue with the group's own bias."""
    start = tl.minimum(group, offsets.count - 1) * offsets.bias_stride * size_of(epilogue.bias_type)
    bias = (epilogue.bias.to(tl.int64) + start).to(epilogue.bias.dtype)
    return changed(d, rows=end.to(tl.int64)), changed(epilogue, bias=bias)
