"""What an entry must satisfy beyond the types of its keys."""

import itertools
import math
from collections.abc import Iterator

from hilt.errors import suggestion
from hilt.manifest.kernel_rules import kernel_faults
from hilt.manifest.schema import Operation
from hilt.manifest.spelling import KeyPath
from hilt.manifest.vocabulary import TYPES, WRAPPING, is_complex, output_types, real_type, sum_type
from hilt.manifest.words import GRID_WORDS, MATRICES, PAIRING, STRIDES

Faults = Iterator[tuple[str, str]]  # each a dotted key, and what is wrong with it


def faults(operation: Operation) -> Iterator[tuple[KeyPath, str]]:
    """Each with its key, in an order where each check may rely on those before it."""
    yield from kernel_faults(operation)
    for check in (_words, _precision, _split, _launch, _matrices, _tensor_maps):
        for key, message in check(operation):
            yield tuple(key.split(".")), message


def _words(operation: Operation) -> Faults:
    taken = operation.words
    for matrix in "abd" if operation.kind == "gemm" else "ad":
        if matrix not in operation.needs:
            yield "arguments", f"it has neither `{matrix}` nor `{matrix}.map`" + ", for the output" * (matrix == "d")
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
            yield "arguments", f"it has `{word}` without `{partner}`"
    is_fixed = operation.needs_activation and len(operation.activations) == 1 and "k.shift" not in taken
    if operation.needs_activation and not operation.activations:
        yield "needs_activation", "it needs `activations`"
    if bool(operation.activations) != (("activation" in taken or is_fixed) and not operation.is_complex):
        yield "activations", "`activations` and the argument `activation` go together, and complex types have none"
    if bool(operation.workspace.fixed or operation.workspace.per_tile) != ("workspace" in taken):
        yield "workspace", "`workspace` and the argument `workspace` go together"
    if operation.schedule == "stream-k" and "cut" not in operation.arguments:
        yield "schedule", "`schedule: stream-k` needs the argument `cut`"
    if "k.shift" in taken and not (operation.batched and operation.ragged and operation.needs["a"].broadcasts):
        yield "arguments", "a kernel that takes `k.shift` must be `ragged`, and take batches that share A and B"
    boxed = operation.schedule in ("batched", "deep")
    if not (boxed == ("a.place" in operation.arguments) == bool(operation.staging)):
        yield "schedule", "the schedules `batched` and `deep`, the key `staging` and the argument `a.place` go together"
    has_epilogue = operation.is_scaled or "epilogue" in operation.arguments or operation.precision.d in WRAPPING
    if operation.kind == "reduce" and not (_takes_views(operation) and "a.batches" in taken and has_epilogue):
        yield "arguments", "a reduce takes `a.view`, `d.view`, `a.batches`, and `epilogue` or `scaled_epilogue`"
    if operation.kind in ("pack", "count", "cast") and not (operation.ragged and _takes_views(operation)):
        yield "kind", f"a {operation.kind} must be `ragged`, and take `a.view` and `d.view`"
    for schedule, group in (("grouped", "groups"), ("listed", "members")):
        if operation.schedule == schedule and (group not in operation.arguments or operation.cluster != (1, 1, 1)):
            yield "schedule", f"`schedule: {schedule}` needs the argument `{group}`, and has no clusters"


def _takes_views(operation: Operation) -> bool:
    return all({f"{x}.view", f"{x}.planes", f"{x}.blocks"} & {*operation.arguments} for x in "ad")


def _split(operation: Operation) -> Faults:
    if operation.kind == "split" and not (operation.split and _takes_views(operation)):
        yield "split", "a split needs the key `split`, and takes `a.view` and `d.view`"
    if operation.kind == "split" and operation.split and operation.split.scaled and "measuring" not in operation.words:
        yield "split", "a scaled split needs the argument `measuring`"
    if operation.split and not (operation.precision.a == "f32" and "flags" in operation.arguments):
        yield "split", "`split` is for f32 inputs, and needs the argument `flags`"
    if operation.split and operation.kind == "gemm":
        a, b = operation.needs["a"], operation.needs["b"]
        if a.order != "row" or b != a._replace(order="column") or not a.broadcasts:
            yield (
                "layout",
                "a split gemm takes a row-major A and a column-major B in one form, and either may be broadcast",
            )


def _precision(operation: Operation) -> Faults:
    precision = operation.precision
    if operation.kind == "reduce":
        if precision.a not in ("f32", "f64", *WRAPPING) or not precision.accumulator:
            yield (
                "precision",
                "a reduce needs `precision` for a, which is f32, f64, s32 or s64, and for accumulator and d",
            )
    elif operation.kind == "cast":
        if not (precision.a and "d.blocks" in operation.arguments):
            yield "precision", "a cast needs `precision` for a and d, and takes `a.blocks` and `d.blocks`"
    elif operation.kind != "gemm":
        if len({TYPES[name].size for name in precision.outputs}) > 1 and "d.blocks" not in operation.arguments:
            yield "precision", "a pack's types must all have one size, unless it takes `d.blocks`"
        if any(map(is_complex, precision.outputs)):
            yield "precision", "a pack's types must be real: it copies complex matrices if it takes `a.planes`"
    elif not (precision.a and precision.b and precision.accumulator and operation.layout.b):
        yield "precision", "a gemm needs `layout` for a, b and d, and `precision` for a, b, accumulator and d"
    else:
        yield from _product(operation)
    if len(operation.tile) != (3 if operation.kind in ("gemm", "reduce") else 2):
        yield "tile", "`tile` is [m, n, k] for a gemm or a reduce, and [m, n] otherwise"


def _product(operation: Operation) -> Faults:
    """Quantised weights may be either input, since the planner can swap them."""
    precision = operation.precision
    pairs = list(itertools.product(precision.of("a"), precision.of("b")))
    outputs = {name for a, b in pairs for name in output_types(a, b) + output_types(b, a)}
    if not set(precision.outputs) <= outputs:
        yield (
            "precision",
            f"no call has the precision {precision}: those inputs give {', '.join(sorted(outputs)) or 'no product'}",
        )
    least = sum_type(real_type(pairs[0][0]), real_type(pairs[0][1]))
    (sums,) = precision.of("accumulator")
    if real_type(sums) not in (least, "f64" if least == "f32" else least) or is_complex(sums) != operation.is_complex:
        yield "precision.accumulator", f"{pairs[0][0]} products cannot accumulate in {sums}"
    for matrix in "abd":
        if len(precision.of(matrix)) > 1 and f"{matrix}.type" not in operation.words:
            yield "precision", f"a kernel with several types for {matrix} must take `{matrix}.type`"


def _launch(operation: Operation) -> Faults:
    launch = operation.launch
    if (launch.grid is None) == (operation.schedule in ("tiled", "deep", "split-k")):
        yield "launch.grid", "the schedules tiled, deep and split-k need `launch.grid`, and the others set their own"
    for word in launch.grid or ():
        if isinstance(word, str) and word not in GRID_WORDS:
            yield "launch.grid", f"`{word}` is not a grid word{suggestion(word, GRID_WORDS)}"
    if (
        operation.batched
        and not {"batch", "cut.units", "offsets", "table"} & operation.words
        and not {"batch", "tiles"} & {*(launch.grid or ())}
    ):
        yield "arguments", "a kernel that takes `d.batch_stride` needs `batch` among its arguments, or in its grid"
    for word, blocks in zip(launch.grid or ("tiles_m", "tiles_n", "z"), operation.cluster, strict=False):
        if blocks > 1 and word in ("tiles", "batch", "z"):
            yield "launch.cluster", f"a cluster can span only tiles_m and tiles_n, not {word}"
    if math.prod(launch.block or ()) > 1024:
        yield "launch.block", f"it has {math.prod(launch.block or ())} threads, and CUDA allows 1024"
    if (*(launch.block or ()), 1, 1, 1)[2] > 64:
        yield "launch.block", "CUDA allows 64 threads along z"
    if math.prod(launch.cluster) > 8:
        yield "launch.cluster", f"it has {math.prod(launch.cluster)} blocks, and CUDA allows 8"


def _matrices(operation: Operation) -> Faults:
    for matrix, needs in operation.needs.items():
        strides = {f"{matrix}.row_stride", f"{matrix}.column_stride"}
        if needs.order == "any" and (needs.mapped or not strides <= operation.words):
            yield (
                "layout",
                f"layout `any` needs the arguments `{matrix}.row_stride` and `{matrix}.column_stride`, and no map",
            )
        if operation.batched and not needs.mapped and f"{matrix}.batch_stride" not in operation.words:
            yield "arguments", f"a kernel that takes batches needs the argument `{matrix}.batch_stride`"
        if needs.mapped and matrix not in operation.tensor_maps:
            yield "tensor_maps", f"arguments has `{matrix}.map`, so tensor_maps needs `{matrix}`"
        if needs.mapped and needs.alignment < 16:
            yield "alignment", f"a tensor map needs an alignment of 16 bytes, and `{matrix}` has {needs.alignment}"


def _tensor_maps(operation: Operation) -> Faults:
    for matrix, tensor_map in operation.tensor_maps.items():
        precision = operation.precision
        types = (operation.split.type,) if operation.split and matrix != "d" else precision.of(matrix)
        sizes = [TYPES[name].size for name in types]
        if tensor_map.shrinks and (matrix == "d" or "edge.absent" not in operation.words):
            yield "tensor_maps", f"{matrix}.shrinks is for inputs, and needs the argument `edge.absent`"
        for size in sizes:
            element = tensor_map.element_bytes or size
            width = tensor_map.box[1] * element
            if tensor_map.round_to_tf32 and (matrix == "d" or element != 4 or operation.accuracy != "tf32"):
                yield "tensor_maps", f"{matrix}.round_to_tf32 is for f32 inputs, and needs `accuracy: tf32`"
            if element > min(max(sizes) if matrix == "d" else size, 8):
                yield "tensor_maps", f"{matrix} needs `element_bytes` of at most {min(size, 8)}"
            if width % 16 or width > (tensor_map.swizzle or width):
                yield (
                    "tensor_maps",
                    f"{matrix}.box is {width} bytes wide: it must be a multiple of 16 within the swizzle",
                )
