"""The one conformance runner. It derives an operation's cases from its manifest entry alone."""

from collections.abc import Iterator
from typing import Any

import numpy as np
from msgspec import Struct

from hilt.handles.handle import Handle
from hilt.library.reference import HostArray, numpy_type
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import TypeName
from hilt.profiler.bounds import worst_error
from hilt.profiler.guarded import Guarded

_MANY_TILES = 450  # enough that every block of a persistent kernel takes at least three
_MANY_ROWS = 4200  # enough for an order of tiles in bands to turn twice


class Case(Struct, frozen=True):
    shape: tuple[int, int, int]
    output: TypeName
    manner: str = "aligned"  # how `Guarded` places the arrays
    turned: bool = False  # every matrix has the layout opposite to the kernel's
    batches: tuple[int, int] = (0, 0)  # of A and B; 0 for a plain matrix
    alpha: float = 1
    beta: float | None = None
    in_place: bool = False
    bias: bool = False
    activation: str | None = None
    clamp: tuple[float, float] | None = None
    device_scalars: bool = False
    extremes: bool = False  # some rows and columns lie outside the range that a split can hold

    def __str__(self) -> str:
        plain = Case(self.shape, self.output)
        changed = [name for name in self.__struct_fields__ if getattr(self, name) != getattr(plain, name)]
        return " ".join(["x".join(map(str, self.shape)), self.output, *(f"{n}={getattr(self, n)}" for n in changed)])


def failures(handle: Handle, operation: Operation) -> list[str]:
    """What the operation gets wrong on edge shapes: nothing, if it conforms."""
    if operation.kind == "pack":
        from hilt.profiler.packs import pack_failures

        return pack_failures(handle, operation)
    if operation.kind == "split":  # its parts mean something only to the operations that multiply them
        users = [o for o in handle.operations() if o.kind == "gemm" and o.split == operation.split]
        return failures(handle, users[0]) if users else ["no operation multiplies the parts that it makes"]
    return [f"{case}: {fault}" for case in cases(operation) if (fault := run_case(handle, operation, case))]


def cases(operation: Operation) -> Iterator[Case]:
    m, n, k = operation.tile
    x, y, _ = operation.cluster
    ragged, small = (2 * m + 3, n + 8, 2 * k + 5), (m + 1, n + 3, k + 1)
    first, *others = operation.precision.outputs
    words = operation.words

    for shape in ((1, 1, 1), (m, n, k), (max(m - 1, 1), 1, 3), (1, 2 * n + 1, k), ragged, (x * m + 1, 7, 21 * k + 1)):
        yield Case(shape, first)
    yield Case(small, first, manner="")
    yield Case(ragged, first, manner="odd")
    yield Case(small, first, manner="scattered")
    yield Case(ragged, first, turned=True)
    yield Case(small, first, batches=(3, 3))
    yield Case(small, first, batches=(0, 2), manner="odd")
    if operation.schedule == "persistent":
        yield Case((5, 8, 2 * k + 8), first, batches=(_MANY_TILES, _MANY_TILES), bias="bias" in words)
        yield Case((_MANY_ROWS, y * n + 8, 8), first)
    if operation.split:
        yield Case(ragged, first, batches=(2, 0), extremes=True)
        yield Case(small, first, batches=(3, 3), extremes=True, turned=True, manner="odd")
        yield Case(ragged, first, batches=(1, 1), extremes=True, beta=2.0**-140, in_place=True)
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
    if "clamp_low" in words:
        yield Case(small, first, clamp=(-3, 5))
    if {"device_alpha", "device_beta", "bias", "clamp_low"} <= words and operation.activations:
        everything: dict[str, Any] = {"bias": True, "activation": operation.activations[-1], "clamp": (0.25, 9)}
        yield Case(ragged, operation.precision.outputs[-1], alpha=0.5, beta=2, device_scalars=True, **everything)
        yield Case(small, first, alpha=0, beta=1, device_scalars=True)
        yield Case(small, first, alpha=2, beta=0, device_scalars=True)


def run_case(handle: Handle, operation: Operation, case: Case) -> str | None:
    """Inputs are small integers, so every sum is exact. What a zero scalar should hide is NaN."""
    random = np.random.default_rng(case.shape)
    inputs = operation.precision.a or case.output
    m, n, k = case.shape

    def draw(shape: tuple[int, ...], dtype: TypeName, hidden: bool = False) -> HostArray:
        values = np.full(shape, np.nan, np.float32) if hidden else random.integers(-3, 4, shape, np.int8)
        return values.astype(numpy_type(dtype))

    def place(values: HostArray, order: str | None) -> Guarded:
        return Guarded(handle, values, f"{'column' if (order == 'column') != case.turned else 'row'} {case.manner}")

    batch_a, batch_b, batch = ((count,) if count else () for count in (*case.batches, max(case.batches)))
    a, b = draw((*batch_a, m, k), inputs, case.alpha == 0), draw((*batch_b, k, n), inputs)
    if case.extremes:  # exact all the same, since a power of two scales a whole row or column
        a[..., -1, 1::5, :] *= np.float32(2.0**-140)
        a[..., 0, -1, :] *= np.float32(2.0**60)
        b[..., 2] *= np.float32(2.0**55)
    c = None if case.beta is None else draw((*batch, m, n), case.output, case.beta == 0)
    bias = draw((n,), case.output) if case.bias else None
    layout = operation.layout
    out = place(c if c is not None and case.in_place else draw((*batch, m, n), case.output, hidden=True), layout.d)

    scalars: dict[str, Any] = {"alpha": case.alpha} | ({} if c is None else {"beta": case.beta})
    options: dict[str, Any] = {"activation": case.activation, "clamp": case.clamp, "accuracy": operation.accuracy}
    resident = {name: handle.to_device(np.array(x, numpy_type(case.output))) for name, x in scalars.items()}
    handle.gemm(
        place(a, layout.a).array,
        place(b, layout.b).array,
        None if c is None else out.array if case.in_place else place(c, layout.c or layout.d).array,
        out=out.array,
        bias=None if bias is None else place(bias, "row").array,
        operation=operation.name,
        **(resident if case.device_scalars else scalars),
        **options,
    )
    result, strays = out.read()
    if strays:
        return f"{strays} bytes outside D were written"
    error = worst_error(result, a, b, (inputs, case.output), exact_sums=True, c=c, bias=bias, **scalars, **options)
    return f"an element is off by {error:.3g} times its bound" if error > 1 else None
