"""One operation for each main loop. `python -m tests.families` runs each on edge shapes, for compute-sanitizer."""

import sys

import numpy as np

import hilt
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import TYPES
from hilt.profiler.cases import input_pairs

NAMES = [
    "hopper_bf16_rc_128x256_2x1",
    "hopper_f16_cr_128x128_1x2",
    "hopper_bf16_rr_64x128_unaligned",
    "hopper_tf32_rc_128x192_1x2",
    "hopper_tf32_ccc_128x256_2x1",
    "triple_f32_128x128_2x1",
    "halves_f32_128x128",
    "dmma_f64_rc_128x128",
    "dmma_c128_rr_32x32",
    "spread_f32_cc_32x16",
    "spread_f32_rc_32x8",
    "spread_c128_rr_32x16",
    "thin_bf16_rc_64x16",
    "thin_f32_rr_64x32",
    "thin_e4m3_e4m3_64x32",
    "vector_f32_cc_8x2",
    "little_f16_4x4",
    "little_bf16_16x8",
    "little_f32_16x8",
    "deep_bf16_4x4",
    "deep_f64_32x32",
    "narrow_s8_s8_64x64",
    "narrow_e4m3_e4m3_64x64_blocks",
    "weights_4_f16_128x16",
    "grouped_bf16_rr_64x128",
    "listed_f16_cr_128x128",
    "general_f32_64x64_sm_90a",
    "general_bf16_compute_80",
    "mixed_s32_sm_90a",
    "wrapping_s64_sm_90a",
]
OPERATIONS = [operation for name in NAMES for operation in hilt.operations(name=name)]


def inputs(operation, m, n, k, is_exact=True):
    """NumPy arrays of its types, in its layouts. Where it takes 4-bit weights, they are still to be packed."""
    random, arrays = np.random.default_rng([m, n, k]), []
    for dtype, shape, order in zip(
        input_pairs(operation)[0], ((m, k), (k, n)), str(operation.layout).split(","), strict=False
    ):
        values = random.integers(-3, 4, shape) if is_exact or not TYPES[dtype].digits else random.standard_normal(shape)
        dtype = "c128" if operation.is_complex else dtype
        arrays.append(values.astype(numpy_type(dtype), order="F" if order == "column" else "C"))
    return arrays


def multiplier(handle, operation, a, b):
    """What multiplies these, from the device, with any further keywords."""
    a, b = handle.to_device(a), handle.to_device(b[None] if operation.schedule == "grouped" else b)
    b = hilt.pack(b, "s4", axis=0) if operation.kernel.entry == "weights" else b
    named = {"operation": operation, "accuracy": operation.accuracy}
    if operation.schedule == "grouped":
        offsets = handle.to_device(np.array(a.shape[:1]))
        return lambda **others: handle.grouped_gemm(a, b, offsets, **named, **others)
    if operation.schedule == "listed":
        return lambda out=None, **others: handle.grouped_gemm([a], [b], out=out and [out], **named, **others)[0]
    return lambda **others: handle.gemm(a, b, **named, **others)


def splits_of(operation):
    modes = ["serial"] * (operation.schedule in ("stream-k", "split-k")) + ["parallel"] * ("k.shift" in operation.words)
    return [{}, *({"split_k": 3, "split_k_mode": mode} for mode in modes)]


if __name__ == "__main__":
    handle = hilt.Handle(device=0)
    first, step = map(int, sys.argv[1:] or (0, 1))
    for operation in OPERATIONS[first::step]:
        (m, n, k), count = operation.tile, 0
        # Each array has an allocation of just its size, so that a read past its edge is seen.
        for shape in (
            (m + 16, n + 16, 3 * k + 16),
            *[(m + 3, 2 * n + 1, 3 * k + 5)] * (operation.schedule != "listed"),
        ):
            for options in splits_of(operation):
                multiplier(handle, operation, *inputs(operation, *shape))(**options).numpy()
                count += 1
        print(operation.name, count, flush=True)
    if first == 0:
        a, b = (handle.to_device(np.ones((rows, 4096), numpy_type("e4m3"))) for rows in (8352, 1536))
        scales = [handle.to_device(np.ones(shape, np.float32)) for shape in ((8352, 1), (1, 1536))]
        assert (handle.gemm(a, b.T, scale_a=scales[0], scale_b=scales[1]).numpy() == 4096).all()
        print(handle.last_operation.name, "with scales for rows and columns")
