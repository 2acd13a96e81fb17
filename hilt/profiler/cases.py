"""An operation's conformance cases, derived from its manifest entry alone."""

import itertools
import math
import operator
from collections.abc import Iterator
from typing import Any

from msgspec import Struct
from msgspec.structs import replace

from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import (
    ACTIVATIONS,
    COMPLEX,
    FLOAT8,
    FLOATS,
    HALVES,
    INTEGERS,
    TypeName,
    is_narrow,
    output_types,
    real_type,
)
from hilt.planner.problem import round_up

_MANY_TILES = 450  # enough that every block of a persistent kernel takes at least three
_CUT_TILES = 232  # three quarters of a second wave, on 132 multiprocessors
_MANY_ROWS = 4200  # enough for an order of tiles in bands to turn twice


class Case(Struct, frozen=True):
    shape: tuple[int, int, int]
    output: TypeName
    manner: str = "aligned"  # how `Guarded` places the arrays, or `random` for each in its own way and order
    turned: bool = False  # every matrix has the layout opposite to the kernel's
    batches: tuple[int, int] = (0, 0)  # of A and B; 0 for a plain matrix
    alpha: complex = 1
    beta: complex | None = None
    in_place: bool = False
    bias: bool = False
    activation: str | None = None
    clamp: tuple[float, float] | None = None
    device_scalars: bool = False
    extremes: bool = False  # some rows and columns lie outside the range that a split can hold
    complexes: str = ""  # which of A and B are complex
    conjugates: str = ""
    planar: bool = False
    split_k: int | None = None
    split_k_mode: str | None = None
    inputs: tuple[TypeName, TypeName] | None = None  # by default, the operation's first pair
    full_range: bool = False  # integers take every value of their type
    scales: str = ""  # the words that `Trial` has for their modes
    math: str | None = None
    offsets: tuple[int, ...] = ()
    seed: int = 0
    fine: str = ""  # the input, if any, whose values have every bit that their type can hold

    def __str__(self) -> str:
        plain = Case(self.shape, self.output)
        changed = [name for name in self.__struct_fields__ if getattr(self, name) != getattr(plain, name)]
        return " ".join(["x".join(map(str, self.shape)), self.output, *(f"{n}={getattr(self, n)}" for n in changed)])


def cases(operation: Operation) -> Iterator[Case]:
    """Only those within its limits."""
    limits = [operation.limits.get(size, math.inf) for size in ("m", "n", "k", "batch")]
    for case in _all_cases(operation):
        sizes = (*map(round_up, case.shape, operation.granules, strict=True), max(case.batches))
        if operation.needs_activation and not case.complexes:
            case = replace(case, activation=_own(case.activation, operation), extremes=False)
            case = replace(case, output="f32") if case.output == "s32" and case.activation != "relu" else case
        if all(map(operator.le, sizes, limits, strict=True)) and not (operation.needs_activation and case.complexes):
            yield case


def _own(activation: str | None, operation: Operation) -> str | None:
    return activation if activation in operation.activations else operation.activations[0]


def _all_cases(operation: Operation) -> Iterator[Case]:
    real = _real_cases(operation)
    if operation.is_scaled:
        real = (_fitted(case, operation) for case in itertools.chain(real, _narrow_cases(operation)))
    if operation.schedule in ("grouped", "listed"):
        real = (replace(case, batches=(0, 0)) for case in real)
    if operation.schedule == "listed":  # a member that would need a pack runs alone
        yield from (case for case in real if case.manner == "aligned" and not case.turned)
    elif operation.schedule == "grouped":
        yield from (replace(case, offsets=(case.shape[0] // 3, case.shape[0])) for case in real)
    else:
        yield from (replace(case, complexes="ab") for case in real) if operation.is_complex else real
        if operation.is_complex or "epilogue" in operation.arguments:
            yield from (x for x in _complex_cases(operation) if x.beta is None or not operation.refuses_complex_c)
    if "offsets" in operation.words:
        yield from _grouped_cases(operation)


def input_pairs(operation: Operation) -> list[tuple[TypeName, TypeName]]:
    """The types of a call's A and B that it takes as they are."""
    pairs = itertools.product(*(map(real_type, operation.precision.of(side)) for side in "ab"))
    turned = ((a, b) if output_types(a, b) else (b, a) for a, b in pairs)
    return [(a, b) for a, b in turned if output_types(a, b)]


def _fitted(case: Case, operation: Operation) -> Case:
    """With inputs that can have its output, and turned so that quantised weights get the shape of the kernel's A."""
    a, b = case.inputs or next(pair for pair in input_pairs(operation) if case.output in output_types(*pair))
    if case.output == "s32" and case.activation not in (None, "relu"):
        case = replace(case, output="f32")
    m, n, k = case.shape
    is_turned = a not in operation.precision.of("a") and a in HALVES
    return replace(case, shape=(n, m, k) if is_turned else (m, n, k), inputs=(a, b))


def _narrow_cases(operation: Operation) -> Iterator[Case]:
    (m, n, k), words, pairs = operation.tile, operation.words, input_pairs(operation)
    kinds = {(a in HALVES, is_narrow(b), a == "b1"): (a, b) for a, b in reversed(pairs)}
    widened: list[tuple[TypeName, TypeName]] = [("s4", "u4"), ("u4", "s8")] if pairs == [("s8", "s8")] else []
    for a, b in pairs + widened:
        output, ragged = output_types(a, b)[0], (2 * m + 3, 2 * n + 16, 2 * max(k, 128) + 5)
        case = Case(ragged, output if output == "s32" else "f32", inputs=(a, b), full_range=True)
        yield case
        yield replace(case, turned=True, manner="odd", batches=(2, 2))
        if a in HALVES and is_narrow(b):
            yield replace(case, scales="group128" + " zeros" * (b in INTEGERS), output=output)
        if (a, b) not in kinds.values() or not is_narrow(b):
            continue
        for output in output_types(a, b):
            case = Case(ragged, output, inputs=(a, b), scales="rows columns d", bias=output not in ("s4", "u4"))
            yield case
            yield replace(case, scales="numbers", activation="relu", clamp=(1, 40), batches=(2, 0))
            yield replace(case, shape=(m + 1, n + 3, k + 1), scales="scalars halves", turned=True, batches=(2, 2))
        case = Case(ragged, output_types(a, b)[0], inputs=(a, b))
        yield replace(case, bias=True, activation="relu", clamp=(-5, 30.5))
        case = replace(case, output="f32")
        yield replace(case, scales="numbers", alpha=0.5, beta=2, device_scalars=True)
        variants = [replace(case, scales="rows columns", bias=True)]
        if a == "b1":
            variants += [replace(case, output=x, math="xor_popc", batches=(2, 0)) for x in ("s32", "bf16")]
        if a in FLOAT8 and "a.scale" in words:
            variants += [replace(case, scales=x, output="bf16") for x in ("blocks_a blocks_b", "blocks_a columns")]
            variants += [replace(case, scales="rows blocks_b", batches=(2, 2), turned=True)]
        if a in HALVES:
            zeros = " zeros" * (b in INTEGERS)
            variants += [replace(case, scales=x + zeros) for x in ("group32 halves", "group64", "columns", "numbers")]
        yield from variants
        for mode, variant in itertools.product(_split_modes(operation), variants):
            yield replace(variant, shape=(m + 1, n + 3, 11 * k + 1), split_k=3, split_k_mode=mode)


def _grouped_cases(operation: Operation) -> Iterator[Case]:
    """Empty groups, more of them than a warp has lanes, rows past the last, and offsets that no caller should give."""
    (m, n, k), pairs = operation.tile, [(a, b) for a, b in input_pairs(operation) if a == b or a in FLOAT8]
    for a, b in [pair for pair in pairs if pair[0] in HALVES + FLOAT8][:1]:
        case = Case((5 * m + 3, 3 * n + 8, 2 * k + 8), output_types(a, b)[0], inputs=(a, b), bias=True)
        yield replace(case, offsets=(0, 1, 1, m + 1, 3 * m + 2, 3 * m + 2, 4 * m))
        yield replace(case, offsets=tuple(x * x // 20 for x in range(100) if x * x < 100 * m), beta=2, in_place=True)
        yield replace(case, offsets=(-5, 2 * m, m, 2**31 - 1, 7))
        yield replace(case, shape=(_MANY_ROWS, 5 * n, 8), offsets=(20 * m, _MANY_ROWS))
        for scales in ("rows columns d", "blocks_a blocks_b") if a in FLOAT8 else ():
            yield replace(case, offsets=(7, 2 * m + 9, 5 * m + 3), scales=scales)


def _split_modes(operation: Operation) -> list[str]:
    return ["serial"] * (operation.schedule in ("stream-k", "split-k")) + ["parallel"] * ("k.shift" in operation.words)


def _complex_cases(operation: Operation) -> Iterator[Case]:
    m, n, k = operation.tile
    words, output = operation.words, operation.precision.outputs[0]
    ragged = Case((m + 3, n // 2 + 4, k + 5), output, complexes="ab", planar=real_type(output) not in COMPLEX)
    small = replace(ragged, shape=(5, 3, 7))
    yield replace(ragged, conjugates="a", alpha=0.5 - 2j if "alpha" in words else 1, bias="bias" in words)
    yield replace(ragged, conjugates="b", turned=True, bias="bias" in words, batches=(2, 0))
    yield replace(small, conjugates="ab", planar=True, manner="scattered")
    if "beta" in words:
        yield replace(ragged, output=operation.precision.outputs[-1], beta=-1j, in_place=True)
        yield replace(small, beta=2 + 1j, conjugates="c", manner="odd", bias="bias" in words)
    if "device_beta" in words:
        yield replace(small, alpha=1j, beta=1 - 1j, device_scalars=True)
    if "k.shift" in words:
        yield replace(ragged, shape=(5, 3, 4 * k), split_k=3, split_k_mode="parallel", alpha=1j, conjugates="b")
    if operation.split:
        yield replace(ragged, batches=(1, 1), extremes=True, conjugates="b")
    if not operation.is_complex:
        yield replace(ragged, complexes="b", alpha=1j, bias=True)
        yield replace(ragged, complexes="a", conjugates="a", beta=1j, bias=True)


def _real_cases(operation: Operation) -> Iterator[Case]:
    m, n, k = operation.tile
    x, y, _ = operation.cluster
    ragged, small = (2 * m + 3, n + 8, 2 * k + 5), (m + 1, n + 3, k + 1)
    first, *others = operation.precision.outputs
    words = operation.words
    keeps_range = bool(operation.split) or (operation.precision.a == "f32" and operation.accuracy == "full")

    for shape in ((1, 1, 1), (m, n, k), (max(m - 1, 1), 1, 3), (1, 2 * n + 1, k), ragged, (x * m + 1, 7, 21 * k + 1)):
        yield Case(shape, first)
    yield Case(small, first, manner="")
    # Sizes that it takes as they are, so that it writes between the guard bands and not to a copy.
    rows, columns, depth = map(round_up, (2 * m + 3, 3 * n - 1, 2 * k + 5), operation.granules, strict=True)
    yield from (Case((rows, columns, depth), first, manner=manner) for manner in ("", "aligned"))
    if {*operation.precision.of("a"), *operation.precision.of("b")} <= {*FLOATS}:
        yield from (Case((*small[:2], size), first, fine=side) for side, size in (("a", 5), ("b", 5), ("a", 100)))
    yield Case(ragged, first, manner="odd")
    yield Case(small, first, manner="scattered")
    yield Case(ragged, first, turned=True)
    yield Case(small, first, batches=(3, 3))
    yield Case(small, first, batches=(0, 2), manner="odd")
    if operation.schedule in ("persistent", "stream-k", "batched"):
        yield Case((5, 8, 2 * k + 8), first, batches=(_MANY_TILES, _MANY_TILES), bias="bias" in words)
        yield Case((_MANY_ROWS, y * n + 8, 8), first)
    if operation.schedule == "stream-k":  # K is cut in many pieces, and in a last wave that is nearly full
        yield Case((m + 1, n - 4, 150 * k + 3), first, beta=2 if "beta" in words else None, in_place=True)
        yield Case((3, 4, 120 * k + 8), first, batches=(_CUT_TILES, _CUT_TILES))
    if operation.schedule == "batched":
        yield Case((3, 3, 3), first, batches=(40_001, 40_001), manner="")
        yield Case((32, 16, 32), first, batches=(700, 700), manner="", beta=1 if "beta" in words else None)
        yield Case((5, 70_001, 3), first, manner="", bias="bias" in words)
        yield Case((70_001, 5, 3), first, manner="", turned=True, bias="bias" in words)
        yield Case((301, 203, 40), first, manner="odd", batches=(2, 2))
    if "edge" in operation.arguments:  # deep enough for the last tiles to move back, unless there is a C
        edged = Case((2 * m + 3, 2 * n + 40, 9 * k + 1), first)
        yield replace(edged, bias="bias" in words, batches=(2, 2))
        yield replace(edged, output=operation.precision.outputs[-1], bias="bias" in words, turned=True)
        yield replace(edged, beta=1 if "beta" in words else None, in_place=True)
        yield replace(edged, shape=(m // 2 + 1, n // 2 + 4, 30 * k))
    if operation.schedule == "deep":
        yield Case((m, n, 20_011), first, manner="", split_k=1)
        yield Case((m, n, 20_011), first, manner="", split_k=1, turned=True)
    for mode in _split_modes(operation):
        long = Case((m + 1, n + 3, 11 * k + 1), first, split_k=3, split_k_mode=mode)
        yield replace(long, beta=-1, in_place=True, bias=True) if {"c", "bias"} <= words else long
        yield replace(long, output=operation.precision.outputs[-1], split_k=8, batches=(2, 2), extremes=keeps_range)
    if keeps_range:
        yield Case(ragged, first, batches=(2, 0), extremes=True)
        yield Case(small, first, batches=(3, 3), extremes=True, turned=True, manner="odd")
        yield Case(
            ragged, first, batches=(1, 1), extremes=True, beta=2.0**-140 if "beta" in words else None, in_place=True
        )
    for output in others:
        yield Case(ragged, output)
        yield Case(small, output, manner="odd")

    if "alpha" in words:
        yield Case(ragged, first, alpha=-0.5)
    for output in operation.precision.outputs:
        if "beta" in words:
            yield Case(ragged, output, beta=2, batches=(2, 0))
            yield Case(small, output, beta=-1, in_place=True, manner="odd")
            yield Case(ragged, output, beta=-1, in_place=True)
            yield Case(small, output, beta=0)
        if "bias" in words:
            yield Case(ragged, output, bias=True)
            yield Case(small, output, bias=True, turned=True)
    for activation in operation.activations:
        yield Case(small, first, alpha=0.125 if "alpha" in words else 1, activation=activation)
        if activation not in ACTIVATIONS and "alpha" in words:  # far enough out for exp to overflow
            yield Case(small, operation.precision.outputs[-1], alpha=8, activation=activation)
    if "clamp_low" in words and not operation.is_complex:
        yield Case(small, first, clamp=(-3, 5))
    if {"device_alpha", "device_beta", "bias", "clamp_low"} <= words and operation.activations:
        everything: dict[str, Any] = {"bias": True, "activation": operation.activations[-1], "clamp": (0.25, 9)}
        yield Case(ragged, operation.precision.outputs[-1], alpha=0.5, beta=2, device_scalars=True, **everything)
        yield Case(small, first, alpha=0, beta=1, device_scalars=True)
        yield Case(small, first, alpha=2, beta=0, device_scalars=True)
