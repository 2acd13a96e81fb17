"""Random products of every kind that hilt has a kernel for."""

import math
import random

from msgspec.structs import replace

from hilt.manifest.vocabulary import TypeName, is_complex, is_narrow, output_types, real_type
from hilt.profiler.roofline import real_operations
from hilt.profiler.workload import Workload

# How often each pair of input types is drawn.
_TYPES: dict[tuple[TypeName, TypeName], int] = {
    ("bf16", "bf16"): 8,
    ("f16", "f16"): 4,
    ("f32", "f32"): 6,
    ("f64", "f64"): 4,
    ("c64", "c64"): 2,
    ("c128", "c128"): 2,
    ("s8", "s8"): 3,
    ("e4m3", "e4m3"): 3,
    ("bf16", "s4"): 2,
    ("f16", "s8"): 1,
    ("s4", "s4"): 1,
}
_MOST_BYTES = 4 * 10**8
_MOST_OPERATIONS = {"f32": 8e10, "f64": 4e10}  # about half a millisecond

# The ranges of the batch, m, n and k.
_SHAPES = {
    "large": ((1, 1), (256, 9000), (1000, 16000), (256, 16000)),
    "small": ((1, 1), (48, 1200), (48, 1200), (48, 1500)),
    "middle": ((1, 1), (700, 7000), (256, 2500), (500, 5000)),
    "vector": ((1, 1), (1, 6), (128, 20000), (256, 12000)),
    "thin": ((1, 1), (1, 160), (256, 32000), (512, 16000)),
    "deep": ((1, 1), (1, 160), (1, 160), (20_000, 5_000_000)),
    "tall": ((1, 1), (100_000, 9_000_000), (1, 80), (1, 80)),
    "batched": ((100, 1_000_000), (2, 150), (2, 150), (2, 150)),
}
_NARROW_SHAPES = ("small", "middle", "thin")


def _rounded(size: int, unit: int) -> int:
    """Small sizes go to a smaller power of two, and the smallest stay as they are."""
    unit = 1 if size < 6 else min(unit, 1 << size.bit_length() - 1)
    return round(size / unit) * unit


def random_workload(generator: random.Random) -> Workload:
    ((dtype, other),) = generator.choices(list(_TYPES), list(_TYPES.values()))
    kind = generator.choice(["large", "large", "thin", "thin", *(_NARROW_SHAPES if is_narrow(other) else _SHAPES)])
    output = output_types(dtype, other)[0]
    while True:
        batch, m, n, k = (round(math.exp(generator.uniform(*map(math.log, ends)))) for ends in _SHAPES[kind])
        if kind in ("deep", "tall", "batched") and generator.random() < 0.6:  # square, as these mostly are
            m, n, k = {"deep": (n, n, k), "tall": (m, n, n), "batched": (n, n, n)}[kind]
        unit = generator.choice([1, 8, 16, 64, 64, 256, 1024, 2048])
        m, n, k = (_rounded(size, unit) for size in (m, n, k))
        if kind in ("thin", "large", "middle", "vector") and generator.random() < 0.3:
            m, n = n, m
        accuracies = ["full", "full", "full", "fast", "tf32"]
        accuracy = generator.choice(accuracies) if dtype == "f32" and kind in ("large", "small") else "full"
        activation = None if is_complex(dtype) else generator.choice([None] * 8 + ["relu", "gelu_tanh"])
        layout = generator.choice(["rr", "rr", "rc", "rc", "cr", "cc"])
        layout = generator.choice([layout, "rc", "rc"]) if is_narrow(other) else layout
        activation = "relu" if activation and output == "s32" else activation
        workload = Workload(m, n, k, dtype, output, layout, batch, bool(activation), activation, accuracy=accuracy)
        workload = replace(workload, b_dtype=None if other == dtype else other)
        if workload.bytes <= _MOST_BYTES and real_operations(workload) <= _MOST_OPERATIONS.get(real_type(dtype), 4e11):
            return workload
