"""A step is one launch. This gives each of its argument words a value, and checks that the values fit."""

import math

from msgspec import Struct

from hilt.cubins.binary import Binary
from hilt.library.calls import Address, Call, Scalar, TiledMap, Value
from hilt.library.device import Device
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import TYPES
from hilt.manifest.words import BLOCKING, EXTENTS, EXTRAS, GRID_WORDS, PAIRING, SCALARS, STRIDES, WORDS
from hilt.planner.problem import Operand, Problem, Unfit, round_up
from hilt.planner.schedules import SCHEDULES
from hilt.planner.schedules.base import GRID_LIMITS, steps_of, tile_counts
from hilt.planner.schedules.edges import absent_lines, edge_argument
from hilt.planner.schedules.persistent import cut_argument

ABSENT = -1  # the type code of an array that the call does not have
INT32_LIMIT = 2**31
_ALL_OF_K = 30  # the shift of a scale that does not vary along K
_IDLE_SHARE = 0.15  # of a pack's time, which its blocks take to start and find no work
_STREAMED_BYTES = 200 * 2**20  # four times L2
_NEUTRAL = {"alpha": 1.0, "gain": 1.0, "clamp_low": -math.inf, "clamp_high": math.inf}


class Step(Struct, frozen=True):
    operation: Operation
    problem: Problem  # with one batch axis, and operands as the kernel takes them; a pack copies a to d
    independent: bool = False  # of the step before it
    workspace: int = 0  # the offset of the kernel's own
    measuring: bool = False  # the first launch of a scaled split

    def call(self, device: Device) -> Call:
        operation, schedule = self.operation, SCHEDULES[self.operation.schedule]
        grid, cluster = schedule.grid(operation, self.problem, device), schedule.cluster(operation, self.problem)
        return Call(operation, grid, cluster, {word: self.value(word) for word in operation.words})

    def time(self, device: Device) -> float:
        """As estimated, in microseconds."""
        operation, problem = self.operation, self.problem
        if operation.kind == "gemm" and problem.flags and not operation.split:  # a redo seldom has any work
            return cost.launch if (cost := device.cost_of(operation)) else 0
        traffic = problem.a.stored_bytes + problem.d.stored_bytes * (not self.measuring)
        if operation.kind == "gemm":
            traffic = problem.traffic
        time = SCHEDULES[operation.schedule].time(operation, problem, device, traffic)
        return time * _IDLE_SHARE if self.is_gated else time

    @property
    def is_gated(self) -> bool:
        """Whether it is a pack that only a redo needs."""
        return self.problem.flags is not None and "gate" in self.operation.words

    def value(self, word: str) -> Value:
        operation, problem = self.operation, self.problem
        name, _, field = word.partition(".")
        is_complex = problem.paired or operation.is_complex
        if (word in SCALARS or word == "gain") and problem.sliced:  # the reduce has the epilogue
            return _NEUTRAL.get(word, 0.0)
        if word in SCALARS:
            return Scalar(word) if is_complex or not field else 0
        if word in ("gain", "zero"):
            return Scalar(word)
        if word == "xor":
            return int(problem.xor)
        if (extra := word.rpartition(".")[0] if field.count(".") else word) in EXTRAS:
            return _extra_field(problem.operands.get(extra), name, word.removeprefix(extra).lstrip("."))
        if name == "table":
            return table_row_bytes(operation) if field == "stride" else Address(word, 0)
        if name == "offsets" and field in ("count", "stride"):
            return (problem.offsets.shape if field == "count" else problem.offsets.strides)[0] if problem.offsets else 0
        if name == "cut":
            return cut_argument(operation, problem, field)
        if name == "edge":
            return edge_argument(operation, problem, field)
        if name == "box":
            return int(getattr(problem.boxes, field))
        if field.startswith("place.") and problem.boxes:
            return int(getattr(problem.boxes.places["abd".index(name)], field.removeprefix("place.")))
        if name == "k" and (field or problem.sliced):
            return steps_of(operation, problem) * operation.depth * problem.sliced
        if word in GRID_WORDS:
            return tile_counts(operation, problem)[word]
        if word in ("m", "n", "k"):
            return problem.sizes["bmnk".index(word)]
        if word == "activation":
            return operation.activations.index(problem.activation) + 1 if problem.activation else 0
        if word == "negate":
            return int(problem.a.negate != problem.d.negate)
        if word in ("independent", "measuring", "paired"):
            return int(is_complex if word == "paired" else getattr(self, word))
        if word == "workspace":
            return Address(word, self.workspace)
        if name in ("flags", "gate"):
            address: Address | None = getattr(problem.flags, field or "any", None)
            return address or 0
        if name.startswith("device_"):
            dtype = getattr(problem, name)
            return (TYPES[dtype].code if dtype else ABSENT) if field else Address(name, 0)
        if word.startswith("ld"):
            name = word[2:]
            field = "column_stride" if operation.needs[name].order == "column" else "row_stride"
        operand: Operand | None = getattr(problem, name)
        if operand is None:
            return ABSENT if field == "type" else 0
        return self._map(name, operand) if field == "map" else _field(operand, field)

    def _map(self, name: str, operand: Operand) -> TiledMap:
        matrix, wanted = next(item for item in self.operation.tensor_maps.items() if item[0] == name)
        absent = 0 if matrix == "d" else absent_lines(self.operation, self.problem, matrix)
        if self.operation.needs[name].order == "column":
            operand = operand.transposed()
        size = operand.element_bytes
        element = wanted.element_bytes or size
        (batches, lines, length), (between, across, _) = operand.shape, operand.strides
        sizes = (-(-operand.bytes_of(length) // element), lines, batches if between else 1)
        # The stride of a lone batch is never used, but the driver checks it all the same.
        strides = (operand.bytes_of(across), operand.bytes_of(between) or round_up(operand.bytes_of(across), 16))
        rank = 3 if self.operation.batched else 2
        narrowing = max(element // size, 1)  # a box keeps its columns where they are narrower than the map's elements
        address, box = Address(operand.buffer, operand.offset), (wanted.box[1] // narrowing, wanted.box[0] - absent, 1)
        swizzle = wanted.swizzle // narrowing
        # Where the next step reads the next line of a huge matrix, fetching both gains up to 3%. Elsewhere it loses.
        is_k_major = (name, self.operation.needs[name].order) in (("a", "row"), ("b", "column"))
        fetched = 256 if is_k_major and operand.stored_bytes > _STREAMED_BYTES else 128
        form = (sizes[:rank], strides[: rank - 1], box[:rank], swizzle)
        return TiledMap(address, element, *form, wanted.round_to_tf32, fetched)

    def _map_units(self, name: str, operand: Operand) -> int:
        """Of its tensor map in one element."""
        unit = next(x.element_bytes for matrix, x in self.operation.tensor_maps.items() if matrix == name)
        return max(operand.element_bytes // (unit or operand.element_bytes), 1)

    def check_limits(self, device: Device) -> None:
        operation, problem = self.operation, self.problem
        _, m, n, k = problem.sizes
        sizes = tile_counts(operation, problem) | {"m": m, "n": n, "k": k}
        for name, limit in operation.limits.items():
            if sizes[name] > limit:
                raise Unfit(f"{name} is {sizes[name]}, and its limit is {limit}")
        grid = SCHEDULES[operation.schedule].grid(operation, problem, device)
        for axis, size, limit in zip("xyz", grid, GRID_LIMITS, strict=True):
            if size > limit:
                raise Unfit(f"its grid would have {size} blocks along {axis}, and CUDA allows {limit}")

    def check_widths(self, binary: Binary) -> None:
        """Refuses what would overflow a 32-bit argument, or the 32-bit offsets that such arguments imply."""
        parameters = [*binary.parameters, *(x for filled in binary.filled for x in filled.parameters)]
        widest_first = sorted(parameters, key=lambda parameter: -parameter.size)  # a word may come twice
        widths = {word: size for word, _, size in widest_first if word and WORDS[word] == "size"}
        for word, size in widths.items():
            value = self.value(word)
            if size == 4 and isinstance(value, int) and abs(value) >= INT32_LIMIT:
                raise Unfit(f"{word} is {value}, and its parameter has 32 bits")
        for name, needs in self.operation.needs.items():
            operand: Operand | None = getattr(self.problem, name)
            strides = [
                size for word, size in widths.items() if word in (f"ld{name}", *(f"{name}.{s}" for s in STRIDES))
            ]
            if operand and needs.mapped and max(operand.shape) * self._map_units(name, operand) >= INT32_LIMIT:
                raise Unfit(f"{name} is {max(operand.shape)} long, and a tensor map has 32-bit coordinates")
            if operand and not needs.mapped and operand.span >= INT32_LIMIT and 4 in (strides or widths.values()):
                raise Unfit(f"{name} spans {operand.span} elements, and it indexes with 32 bits")


def table_row_bytes(operation: Operation) -> int:
    """Of a list's table: each tensor map, and eight bytes for each other argument, up to where a map may start."""
    return round_up(sum(128 if WORDS[word] == "map" else 8 for word in operation.words), 128)


def _extra_field(operand: Operand | None, side: str, field: str) -> Value:
    """A line is a row of A or a column of B."""
    if operand is None:
        return {"type": ABSENT, "k_shift": _ALL_OF_K}.get(field, 0)
    x = operand.transposed() if side == "b" else operand
    shift = x.grain[1] if x.strides[2] else _ALL_OF_K
    fields = {"line_stride": x.strides[1], "k_stride": x.strides[2], "line_shift": x.grain[0], "k_shift": shift}
    fields["last"] = min(max(x.shape[2] - 1, 0) >> shift, INT32_LIMIT - 1)
    return fields[field] if field in fields else _field(x, field)


def _field(operand: Operand, field: str) -> Value:
    if field in BLOCKING:
        axis, place = divmod(BLOCKING.index(field), 2)
        return (operand.blocks[axis] if operand.blocks else (1, 0))[place]
    if field in STRIDES:
        return operand.strides[STRIDES.index(field)]
    if field in PAIRING:
        return int((*operand.pairs, operand.conjugate)[PAIRING.index(field)])
    if field == "imag":
        return Address(operand.imag.buffer, operand.offset + operand.imag.distance) if operand.imag else 0
    if field in EXTENTS:
        return operand.stored_shape[0] if field == "batches" else operand.shape[EXTENTS.index(field)]
    return TYPES[operand.dtype].code if field == "type" else Address(operand.buffer, operand.offset)
