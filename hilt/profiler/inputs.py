"""The values that a profile multiplies."""

import math
from typing import Any, Literal, get_args

import numpy as np

from hilt.handles.adapters.base import Description
from hilt.handles.decoding import encode
from hilt.handles.encodings import Packed
from hilt.library.reference import HostArray, numpy_type, round_to
from hilt.manifest.vocabulary import TYPES, integer_range, real_type
from hilt.profiler.workload import Workload

Distribution = Literal["uniform", "gaussian", "identity", "sequential"]
DISTRIBUTIONS: tuple[Distribution, ...] = get_args(Distribution)

_PERIOD = 17  # a prime, so that rows differ, with every value from -8 to 8 exact even in FP8


def draw(workload: Workload, seed: int, distribution: Distribution | None = None) -> dict[str, Any]:
    """By `gemm`'s names. By default floats are gaussian and integers uniform. D has every bit set, which is NaN."""
    random, drawn = np.random.default_rng(seed), {}
    for role, array in workload.arrays().items():
        data = array.storage or array
        memory = np.full(math.prod(data.shape) * TYPES[data.dtype].size, 255, np.uint8)
        matrix: Any = np.ndarray(data.shape, numpy_type(data.dtype), memory, 0, data.strides)
        axis = -2 if dict(zip(("a", "b", "out"), workload.layout, strict=False)).get(role) == "c" else -1
        drawn[role] = Packed(matrix, array.dtype, array.shape, axis) if array.storage else matrix
        if role == "out":
            continue
        usual: Distribution = "gaussian" if TYPES[array.dtype].digits else "uniform"
        values = _values(array, (distribution or usual) if role in "ab" else usual, random)
        if array.storage:
            encode(values, drawn[role])
        else:
            matrix[...] = values / 64 if role == "scale_b" else values
    return drawn


def _values(array: Description, distribution: Distribution, random: np.random.Generator) -> HostArray:
    shape, is_float = array.shape, TYPES[array.dtype].digits > 0
    low, high = (-8, 8) if is_float else integer_range(array.dtype)
    if distribution == "identity":
        return np.broadcast_to(np.eye(*shape[-2:], dtype=np.int8), shape)
    if distribution == "sequential":
        return np.resize(np.arange(max(low, -8), high + 1, dtype=np.int64)[:_PERIOD].astype(np.int8), shape)
    if distribution == "uniform" and not is_float:
        return random.integers(low, high, shape, numpy_type(array.dtype), endpoint=True)
    wide = np.float64 if real_type(array.dtype) == "f64" else np.float32
    shape = (*shape[:-1], shape[-1] * (1 + array.is_complex))
    parts: Any = (
        random.standard_normal(shape, wide) if distribution == "gaussian" else 2 * random.random(shape, wide) - 1
    )
    if not is_float:  # about the middle of the range, which spans six deviations
        return round_to((low + high) / 2 + parts * ((high - low) / 6), array.dtype)
    return np.asarray(parts.view(numpy_type(array.dtype)) if array.is_complex else parts)
