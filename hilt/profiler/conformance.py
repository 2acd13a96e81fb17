"""The one conformance runner. It derives an operation's cases from its manifest entry alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from hilt.handles.complexes import Planar, conj, planes_of, with_planes
from hilt.handles.handle import Handle
from hilt.library.reference import HostArray, joined, numpy_type
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import COMPLEX, TypeName, real_type
from hilt.profiler.bounds import worst_error
from hilt.profiler.guarded import Guarded

_MANY_TILES = 450  # enough that every block of a persistent kernel takes at least three
_CUT_TILES = 232  # three quarters of a second wave, on 132 multiprocessors
_MANY_ROWS = 4200  # enough for an order of tiles in bands to turn twice


class Case(Struct, frozen=True):
    shape: tuple[int, int, int]
    output: TypeName
    manner: str = "aligned"  # how `Guarded` places the arrays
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

    def __str__(self) -> str:
        plain = Case(self.shape, self.output)
        changed = [name for name in self.__struct_fields__ if getattr(self, name) != getattr(plain, name)]
        return " ".join(["x".join(map(str, self.shape)), self.output, *(f"{n}={getattr(self, n)}" for n in changed)])


def failures(handle: Handle, operation: Operation) -> list[str]:
    """What the operation gets wrong on edge shapes: nothing, if it conforms."""
    if operation.kind == "pack":
        from hilt.profiler.packs import pack_failures

        return pack_failures(handle, operation)
    if operation.kind == "reduce":
        from hilt.profiler.reduces import reduce_failures

        return reduce_failures(handle, operation)
    if operation.kind == "split":  # its parts mean something only to the operations that multiply them
        users = [o for o in handle.operations() if o.kind == "gemm" and o.split == operation.split]
        return failures(handle, users[0]) if users else ["no operation multiplies the parts that it makes"]
    return [f"{case}: {fault}" for case in cases(operation) if (fault := run_case(handle, operation, case))]


def cases(operation: Operation) -> Iterator[Case]:
    real = _real_cases(operation)
    yield from (replace(case, complexes="ab") for case in real) if operation.is_complex else real
    if operation.is_complex or "epilogue" in operation.arguments:
        yield from _complex_cases(operation)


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
    modes = ["serial"] * (operation.schedule in ("stream-k", "split-k")) + ["parallel"] * ("k.shift" in words)
    for mode in modes:
        long = Case((m + 1, n + 3, 11 * k + 1), first, split_k=3, split_k_mode=mode)
        yield replace(long, beta=-1, in_place=True, bias=True) if "epilogue" in operation.arguments else long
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
    if "clamp_low" in words and not operation.is_complex:
        yield Case(small, first, clamp=(-3, 5))
    if {"device_alpha", "device_beta", "bias", "clamp_low"} <= words and operation.activations:
        everything: dict[str, Any] = {"bias": True, "activation": operation.activations[-1], "clamp": (0.25, 9)}
        yield Case(ragged, operation.precision.outputs[-1], alpha=0.5, beta=2, device_scalars=True, **everything)
        yield Case(small, first, alpha=0, beta=1, device_scalars=True)
        yield Case(small, first, alpha=2, beta=0, device_scalars=True)


def run_case(handle: Handle, operation: Operation, case: Case) -> str | None:
    """Inputs are small integers, so every sum is exact. What a zero scalar should hide is NaN."""
    random = np.random.default_rng(case.shape)
    inputs, output = real_type(operation.precision.a or case.output), real_type(case.output)
    m, n, k = case.shape

    def draw(name: str, shape: tuple[int, ...], hidden: bool = False) -> HostArray:
        """In float64 or complex128."""
        parts = np.full((2, *shape), np.nan) if hidden else random.integers(-3, 4, (2, *shape), np.int8)
        is_complex = name in case.complexes if name in "ab" else case.complexes
        return joined(*parts) if is_complex else np.asarray(parts[0], float)

    def place(name: str, values: HostArray, order: str | None) -> Any:
        """Guarded planes, which give these values once they have been conjugated as the case says."""
        dtype, placement = inputs if name in "ab" else output, "column" if (order == "column") != case.turned else "row"
        stored: Any = values.conj() if name in case.conjugates else values
        if np.iscomplexobj(values):
            stored, dtype = (Planar(stored.real, stored.imag), dtype) if case.planar else (stored, COMPLEX[dtype])
        placed = with_planes(
            lambda x: Guarded(handle, x.astype(numpy_type(dtype)), f"{placement} {case.manner}"), stored
        )
        return conj(placed) if name in case.conjugates else placed

    batch_a, batch_b, batch = ((count,) if count else () for count in (*case.batches, max(case.batches)))
    a, b = draw("a", (*batch_a, m, k), case.alpha == 0), draw("b", (*batch_b, k, n))
    if case.extremes:  # exact all the same, since a power of two scales a whole row or column
        a[..., -1, 1::5, :] *= 2.0**-140
        a[..., 0, -1, :] *= 2.0**60
        b[..., 2] *= 2.0**55
    c = None if case.beta is None else draw("c", (*batch, m, n), case.beta == 0)
    bias = draw("bias", (n,)) if case.bias else None
    layout = operation.layout
    placed = {"a": place("a", a, layout.a), "b": place("b", b, layout.b)}
    placed["out"] = place("d", c if c is not None and case.in_place else draw("d", (*batch, m, n), True), layout.d)
    if c is not None:
        placed["c"] = placed["out"] if case.in_place else place("c", c, layout.c or layout.d)
    if bias is not None:
        placed["bias"] = place("bias", bias, "row")

    scalars: dict[str, Any] = {"alpha": case.alpha} | ({} if c is None else {"beta": case.beta})
    options: dict[str, Any] = {"activation": case.activation, "clamp": case.clamp, "accuracy": operation.accuracy}
    scalar_type = numpy_type(COMPLEX.get(output, "c64") if case.complexes else output)
    resident = {name: handle.to_device(np.array(x, scalar_type)) for name, x in scalars.items() if case.device_scalars}
    arrays = {role: with_planes(lambda guarded: guarded.array, x) for role, x in placed.items()}
    splitting: dict[str, Any] = {"split_k": case.split_k, "split_k_mode": case.split_k_mode}
    handle.gemm(**arrays, **(resident or scalars), **options, **splitting, operation=operation.name)
    planes, strays = zip(*(guarded.read() for guarded in planes_of(placed["out"])), strict=True)
    if any(strays):
        return f"{sum(strays)} bytes outside D were written"
    result = joined(*planes) if case.planar else planes[0]
    error = worst_error(result, a, b, (inputs, output), exact_sums=True, c=c, bias=bias, **scalars, **options)
    return f"an element is off by {error:.3g} times its bound" if error > 1 else None
