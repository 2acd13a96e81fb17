"""Reads a scale's mode from its shape."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Description
from hilt.handles.memory import broadcasts_to, extent
from hilt.manifest.vocabulary import FLOAT8, HALVES, INTEGERS, TYPES, TypeName, is_narrow

SCALES = ("scale_a", "scale_b", "zero_b", "scale_d")
GROUPS = (128, 64, 32)  # of K, for quantised weights
BLOCK = 128  # for FP8
_MOST_ELEMENTS = 2**31  # kernels index a scale with 32 bits
_SCALE_TYPES: tuple[TypeName, ...] = ("f32", *HALVES)


class Mode(NamedTuple):
    word: str  # the argument that it becomes
    grain: tuple[int, int] = (0, 0)  # one element serves 2^grain rows, and columns


def modes_of(
    arrays: Mapping[str, Description], numbers: frozenset[str], batch: tuple[int, ...], sizes: tuple[int, int, int]
) -> dict[str, Mode]:
    """For each scale that is an array. `sizes` are m, n and k."""
    a, b = arrays["a"].dtype, arrays["b"].dtype
    given = [role for role in SCALES if role in arrays or role in numbers]
    if given and not is_narrow(b):
        raise ArgumentError(f"{given[0]} is for integers, FP8 and quantised weights, and b is {b}: use alpha")
    if "zero_b" in given and not (a in HALVES and b in INTEGERS):
        raise ArgumentError(f"zero_b is for integer weights beside f16 or bf16, and a is {a} and b is {b}")
    modes = {}
    for role in given:
        if role in arrays:
            own_batch = batch if role != "scale_a" or "offsets" not in arrays else ()
            modes[role] = _mode(role, arrays[role].shape, a, own_batch, sizes)
            _check_array(role, arrays[role], is_blocks=a in FLOAT8 and modes[role].word.endswith("scale"))
    return modes


def _mode(role: str, shape: tuple[int, ...], a: TypeName, batch: tuple[int, ...], sizes: tuple[int, int, int]) -> Mode:
    (m, n, k), blocks, shift = sizes, -(-sizes[2] // BLOCK), BLOCK.bit_length() - 1
    options: dict[tuple[int, int], Mode]
    if role == "scale_d":
        options, batch = {(1, 1): Mode("d.factor")}, (1,) * len(shape)
    elif role == "scale_a":
        options = {(m, blocks): Mode("a.scale", (0, shift))} if a in FLOAT8 else {}
        options |= dict.fromkeys([(m, 1), (1, 1)], Mode("a.factor"))
    elif a in HALVES:
        word = "b.zero" if role == "zero_b" else "b.scale"
        options = {(-(-k // group), n): Mode(word, (group.bit_length() - 1, 0)) for group in GROUPS}
        options |= dict.fromkeys([(1, n), (1, 1)], Mode(word))
    else:
        options = {(blocks, -(-n // BLOCK)): Mode("b.scale", (shift, shift))} if a in FLOAT8 else {}
        options |= dict.fromkeys([(1, n), (1, 1)], Mode("b.factor"))
    *_, rows, columns = (1, 1, *shape)
    is_vague = role == "scale_a" and len(shape) == 1 and columns > 1  # it would broadcast along K
    if is_vague or (rows, columns) not in options or not broadcasts_to(shape[:-2], batch):
        shapes = " or ".join(map(str, sorted(options)))
        after = f", after any axes that broadcast to {batch}" * (math.prod(batch) > 1)
        raise ArgumentError(f"{role} is {shape}, and for this product it must be a number, or {shapes}{after}")
    return options[rows, columns]


def _check_array(role: str, array: Description, is_blocks: bool) -> None:
    """What is on the host becomes f32 on its way."""
    allowed = ("f32",) if is_blocks else (*_SCALE_TYPES, "s8", "u8", "s32") if role == "zero_b" else _SCALE_TYPES
    if array.storage or array.is_complex or (array.device is not None and array.negate):
        raise ArgumentError(f"{role} must be a plain, real array: unpack or resolve it")
    if array.device is not None and array.dtype not in allowed:
        raise ArgumentError(f"{role} is {array.dtype}, and on a GPU it must be {' or '.join(allowed)}")
    low, high = extent(array)
    if high - low >= _MOST_ELEMENTS * TYPES[array.dtype].size:
        raise ArgumentError(f"{role} spans {_MOST_ELEMENTS} elements or more: pass a contiguous copy")
