"""What an entry must satisfy beyond the types of its keys."""

import itertools
import math
from collections.abc import Iterator

from hilt.errors import suggestion
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import TYPES, Architecture, is_complex, output_types, real_type, sum_type
from hilt.manifest.words import GRID_WORDS, GROUPS, MATRICES, PAIRING, STRIDES, WORDS


def faults(operation: Operation) -> Iterator[str]:
    """In an order where each check may rely on those before it."""
    for check in (_kernel, _words, _precision, _split, _launch, _matrices, _tensor_maps):
        yield from check(operation)


def _kernel(operation: Operation) -> Iterator[str]:
    kernel = operation.kernel
    if (kernel.cubin is None) == (kernel.python is None):
        yield "kernel needs exactly one of `cubin` and `python`"
    if kernel.python and not operation.architectures:
        yield "a Python kernel needs `architectures` to compile for, such as [sm_90a] or [compute_80]"
    for name in operation.architectures if kernel.python else ():
        architecture = Architecture.parse(name)
        if architecture.specific != (architecture.capability >= 90) or (architecture.specific and architecture.virtual):
            yield f"Triton cannot compile for {name}: it makes sm_XXa from 90 on, and sm_XX or compute_XX below"
    if kernel.python and (operation.launch.block or operation.launch.shared_memory):
        yield "the compiler sets a Python kernel's block and shared memory: give `kernel.warps` instead"
    for name, value in kernel.constants.items():
        if isinstance(value, float) and not math.isfinite(value):
            yield f"kernel.constants.{name} is {value}, and a constant must be finite"
    if kernel.cubin and not operation.launch.block:
        yield "a cubin needs `launch.block`"


def _words(operation: Operation) -> Iterator[str]:
    for word in operation.arguments:
        if word not in WORDS and word not in GROUPS:
            yield f"`{word}` is not an argument word{suggestion(word, [*WORDS, *GROUPS])}"
    taken = operation.words
    for matrix in "abd" if operation.kind == "gemm" else "ad":
        if matrix not in operation.needs:
            yield f"arguments has neither `{matrix}` nor `{matrix}.map`"
    pairs = [("c", "beta"), ("clamp_low", "clamp_high"), ("clamp_high", "clamp_low")]
    pairs += [(f"ld{matrix}", matrix) for matrix in MATRICES]
    pairs += [
        ("bias.row_stride", "bias.column_stride"),
        ("k.shift", "k"),
        ("device_beta", "c"),
        ("c.type", "c"),
        ("bias.type", "bias"),
    ]
    for scalar in ("alpha", "beta"):
        pointer, code = f"device_{scalar}", f"device_{scalar}.type"
        pairs += [(pointer, scalar), (pointer, code), (code, pointer)]
        pairs += [(scalar, f"{scalar}.imag")] if operation.is_complex else []
    for matrix in "abd":
        pairs += [(f"{matrix}.imag", f"{matrix}.{field}") for field in PAIRING + STRIDES]
    pairs += [("edge.last_row", "edge.last_column"), ("edge.last_column", "edge.last_row")]
    for word, partner in pairs:
        if word in taken and partner not in taken:
            yield f"arguments has `{word}` without `{partner}`"
    if bool(operation.activations) != ("activation" in taken and not operation.is_complex):
        yield "`activations` and the argument `activation` go together, and complex types have none"
    if bool(operation.workspace.fixed or operation.workspace.per_tile) != ("workspace" in taken):
        yield "`workspace` and the argument `workspace` go together"
    if operation.schedule == "stream-k" and "cut" not in operation.arguments:
        yield "`schedule: stream-k` needs the argument `cut`"
    if "k.shift" in taken and not (operation.batched and operation.ragged and operation.needs["a"].broadcasts):
        yield "a kernel that takes `k.shift` must be `ragged`, and take batches that share A and B"
    boxed = operation.schedule in ("batched", "deep")
    if not (boxed == ("a.place" in operation.arguments) == bool(operation.staging)):
        yield "the schedules `batched` and `deep`, the key `staging` and the argument `a.place` go together"
    if operation.kind == "reduce" and not (
        _takes_views(operation) and "a.batches" in taken and (operation.is_scaled or "epilogue" in operation.arguments)
    ):
        yield "a reduce takes `a.view`, `d.view`, `a.batches`, and `epilogue` or `scaled_epilogue`"
    if operation.kind in ("pack", "count") and not (operation.ragged and _takes_views(operation)):
        yield f"a {operation.kind} must be `ragged`, and take `a.view` and `d.view`"
    for schedule, group in (("grouped", "groups"), ("listed", "members")):
        if operation.schedule == schedule and (group not in operation.arguments or operation.cluster != (1, 1, 1)):
            yield f"`schedule: {schedule}` needs the argument `{group}`, and has no clusters"


def _takes_views(operation: Operation) -> bool:
    return all({f"{x}.view", f"{x}.planes", f"{x}.blocks"} & {*operation.arguments} for x in "ad")


def _split(operation: Operation) -> Iterator[str]:
    if operation.kind == "split" and not (operation.split and _takes_views(operation)):
        yield "a split needs the key `split`, and takes `a.view` and `d.view`"
    if operation.kind == "split" and operation.split and operation.split.scaled and "measuring" not in operation.words:
        yield "a scaled split needs the argument `measuring`"
    if operation.split and not (operation.precision.a == "f32" and "flags" in operation.arguments):
        yield "`split` is for f32 inputs, and needs the argument `flags`"
    if operation.split and operation.kind == "gemm":
        a, b = operation.needs["a"], operation.needs["b"]
        if a.order != "row" or b != a._replace(order="column") or not a.broadcasts:
            yield "a split gemm takes a row-major A and a column-major B in one form, and either may be broadcast"


def _precision(operation: Operation) -> Iterator[str]:
    precision = operation.precision
    if operation.kind == "reduce":
        if precision.a not in ("f32", "f64", "s32") or not precision.accumulator:
            yield "a reduce needs `precision` for a, which is f32, f64 or s32, and for accumulator and d"
    elif operation.kind != "gemm":
        if len({TYPES[name].size for name in precision.outputs}) > 1 and "d.blocks" not in operation.arguments:
            yield "a pack's types must all have one size, unless it takes `d.blocks`"
        if any(map(is_complex, precision.outputs)):
            yield "a pack's types must be real: it copies complex matrices if it takes `a.planes`"
    elif not (precision.a and precision.b and precision.accumulator and operation.layout.b):
        yield "a gemm needs `layout` for a, b and d, and `precision` for a, b, accumulator and d"
    else:
        yield from _product(operation)
    if len(operation.tile) != (3 if operation.kind in ("gemm", "reduce") else 2):
        yield "`tile` is [m, n, k] for a gemm or a reduce, and [m, n] otherwise"


def _product(operation: Operation) -> Iterator[str]:
    """Quantised weights may be either input, since the planner can swap them."""
    precision = operation.precision
    pairs = list(itertools.product(precision.of("a"), precision.of("b")))
    outputs = {name for a, b in pairs for name in output_types(a, b) + output_types(b, a)}
    if not set(precision.outputs) <= outputs:
        yield f"no call has the precision {precision}: those inputs give {', '.join(sorted(outputs)) or 'no product'}"
    least = sum_type(real_type(pairs[0][0]), real_type(pairs[0][1]))
    (sums,) = precision.of("accumulator")
    if real_type(sums) not in (least, "f64" if least == "f32" else least) or is_complex(sums) != operation.is_complex:
        yield f"{pairs[0][0]} products cannot accumulate in {sums}"
    for matrix in "abd":
        if len(precision.of(matrix)) > 1 and f"{matrix}.type" not in operation.words:
            yield f"a kernel with several types for {matrix} must take `{matrix}.type`"


def _launch(operation: Operation) -> Iterator[str]:
    launch = operation.launch
    if (launch.grid is None) == (operation.schedule in ("tiled", "deep", "split-k")):
        yield "the schedules tiled, deep and split-k need `launch.grid`, and the others set their own"
    for word in launch.grid or ():
        if isinstance(word, str) and word not in GRID_WORDS:
            yield f"`{word}` is not a grid word{suggestion(word, GRID_WORDS)}"
    if (
        operation.batched
        and not {"batch", "cut.units", "offsets", "table"} & operation.words
        and not {"batch", "tiles"} & {*(launch.grid or ())}
    ):
        yield "a kernel that takes `d.batch_stride` needs `batch` among its arguments, or in its grid"
    for word, blocks in zip(launch.grid or ("tiles_m", "tiles_n", "z"), operation.cluster, strict=False):
        if blocks > 1 and word in ("tiles", "batch", "z"):
            yield f"a cluster can span only tiles_m and tiles_n, not {word}"
    if math.prod(launch.block or ()) > 1024:
        yield f"launch.block has {math.prod(launch.block or ())} threads, and CUDA allows 1024"
    if math.prod(launch.cluster) > 8:
        yield f"launch.cluster has {math.prod(launch.cluster)} blocks, and CUDA allows 8"


def _matrices(operation: Operation) -> Iterator[str]:
    for matrix, needs in operation.needs.items():
        strides = {f"{matrix}.row_stride", f"{matrix}.column_stride"}
        if needs.order == "any" and (needs.mapped or not strides <= operation.words):
            yield f"layout `any` needs the arguments `{matrix}.row_stride` and `{matrix}.column_stride`, and no map"
        if operation.batched and not needs.mapped and f"{matrix}.batch_stride" not in operation.words:
            yield f"a kernel that takes batches needs the argument `{matrix}.batch_stride`"
        if needs.mapped and matrix not in operation.tensor_maps:
            yield f"arguments has `{matrix}.map`, so tensor_maps needs `{matrix}`"
        if needs.mapped and needs.alignment < 16:
            yield f"a tensor map needs an alignment of 16 bytes, and `{matrix}` has {needs.alignment}"


def _tensor_maps(operation: Operation) -> Iterator[str]:
    for matrix, tensor_map in operation.tensor_maps.items():
        precision = operation.precision
        types = (operation.split.type,) if operation.split and matrix != "d" else precision.of(matrix)
        sizes = [TYPES[name].size for name in types]
        if tensor_map.shrinks and (matrix == "d" or "edge.absent" not in operation.words):
            yield f"tensor_maps.{matrix}.shrinks is for inputs, and needs the argument `edge.absent`"
        for size in sizes:
            element = tensor_map.element_bytes or size
            width = tensor_map.box[1] * element
            if tensor_map.round_to_tf32 and (matrix == "d" or element != 4 or operation.accuracy != "tf32"):
                yield f"tensor_maps.{matrix}.round_to_tf32 is for f32 inputs, and needs `accuracy: tf32`"
            if element > min(max(sizes) if matrix == "d" else size, 8):
                yield f"tensor_maps.{matrix} needs `element_bytes` of at most {min(size, 8)}"
            if width % 16 or width > (tensor_map.swizzle or width):
                yield f"tensor_maps.{matrix}.box is {width} bytes wide: it must be a multiple of 16 within the swizzle"
