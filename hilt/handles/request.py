"""Checks a call's arrays and options against each other, and states them as a problem."""

import math
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from msgspec import Struct

from hilt.errors import ArgumentError, suggestion
from hilt.handles.adapters import real_number
from hilt.handles.adapters.base import Allocate, Description, DeviceAdapter
from hilt.handles.adapters.complexes import Planes
from hilt.handles.complexes import Planar
from hilt.handles.memory import dense_strides, overlaps_itself
from hilt.manifest.vocabulary import (
    ACCURACIES,
    ACTIVATIONS,
    COMPLEX,
    MAX_SPLIT_K,
    SPLIT_MODES,
    TYPES,
    TypeName,
    is_complex,
    output_types,
    real_type,
    type_name,
)
from hilt.planner.problem import BEST_ALIGNMENT, Operand, Plane, Problem

if TYPE_CHECKING:
    from hilt.library.driver import Context

ROLES = ("a", "b", "out", "c", "bias", "alpha", "beta")  # the order of a call's arrays, everywhere


class Options(NamedTuple):
    out_dtype: Any
    activation: Any
    clamp: tuple[float, float] | None
    accuracy: Any
    operation: Any
    split_k: Any = None
    split_k_mode: Any = None
    batch_invariant: Any = False


class Situation(NamedTuple):
    """What a plan learns only from the addresses and scalars of a call."""

    alignments: tuple[int, ...] = (BEST_ALIGNMENT,) * 5  # of a, b, out, c and bias
    alpha_is_zero: bool = False
    alpha_is_one: bool = True
    beta_is_zero: bool = False
    in_place: bool = False  # C is out
    aliased: bool = False


def clamp_bounds(clamp: Any) -> tuple[float, float]:
    try:
        low, high = clamp
    except (TypeError, ValueError):
        raise ArgumentError(f"clamp is {clamp!r}: give (low, high), where either may be None") from None
    bounds = -math.inf if low is None else real_number(low), math.inf if high is None else real_number(high)
    if not bounds[0] <= bounds[1]:
        raise ArgumentError(f"clamp is {clamp!r}: low must not exceed high, and neither may be NaN")
    return bounds


class Request(Struct, frozen=True):
    arrays: Mapping[str, Description]  # by role; a scalar is here only if it is an array
    options: Options
    shape: tuple[int, ...]  # of the result
    dtype: TypeName
    planar: bool

    @classmethod
    def checked(cls, arrays: Mapping[str, Description], options: Options, complex_number: bool = False) -> "Request":
        """`complex_number` says that alpha or beta is one."""
        _check_options(options)
        shape = _result_shape(arrays["a"].shape, arrays["b"].shape)
        request = cls(arrays, options, shape, *_result_type(arrays, options))
        request._check_shapes()
        request._check_epilogue(complex_number)
        return request

    @property
    def device(self) -> int | None:
        """Where the device arrays are, if there are any."""
        places = {role: array.device for role, array in self.arrays.items() if array.device is not None}
        if len(set(places.values())) > 1:
            found = ", ".join(f"{role} on device {device}" for role, device in places.items())
            raise ArgumentError(f"the arrays must be on one GPU, and there are {found}")
        return next(iter(places.values()), None)

    @property
    def result(self) -> Description:
        strides = dense_strides(self.shape, TYPES[self.dtype].size)
        return self.arrays.get("out") or Description(self.dtype, self.shape, strides, self.device, planar=self.planar)

    def allocator(self, library: DeviceAdapter, context: "Context") -> Allocate:
        """Of the result."""
        allocate = library.allocator(self.shape, self.dtype, context)

        def allocate_planes(stream: int) -> tuple[Any, Any]:
            planes, addresses = zip(allocate(stream), allocate(stream), strict=True)
            return Planar(*planes), Planes(*addresses)

        return allocate_planes if self.planar else allocate

    def _check_epilogue(self, complex_number: bool) -> None:
        scalars = [self.arrays[role] for role in ("alpha", "beta") if role in self.arrays]
        if not self.result.is_complex and (complex_number or any(scalar.is_complex for scalar in scalars)):
            raise ArgumentError("alpha or beta is complex, and a and b are real: make one of those complex too")
        if self.result.is_complex and self.options.batch_invariant:
            raise ArgumentError("batch_invariant is for f16, bf16, f32 and f64, and this product is complex")
        if self.result.is_complex and (self.options.activation or self.options.clamp):
            name = self.options.activation or "clamp"
            raise ArgumentError(f"{name} has no meaning for complex numbers: apply it to their parts afterwards")

    def _check_shapes(self) -> None:
        out, c, bias = map(self.arrays.get, ("out", "c", "bias"))
        if out and out.shape != self.shape:
            raise ArgumentError(f"out is {out.shape}, and the product is {self.shape}")
        if out and out.read_only:
            raise ArgumentError("out is read-only: pass a writable array, or none")
        if out and overlaps_itself(out):
            raise ArgumentError("out has elements that share memory, as a broadcast array does: pass a real copy")
        if c and not (len(c.shape) <= len(self.shape) and _broadcast(c.shape, self.shape) == self.shape):
            raise ArgumentError(f"c is {c.shape}, which does not broadcast to the product's {self.shape}")
        n = self.arrays["b"].shape[-1] if len(self.arrays["b"].shape) > 1 else 1
        if bias and bias.shape != (n,):
            raise ArgumentError(f"bias is {bias.shape}, and must be ({n},), one for each column; c takes other shapes")
        for role in ("alpha", "beta"):
            if role in self.arrays and math.prod(self.arrays[role].shape) != 1:
                raise ArgumentError(f"{role} is {self.arrays[role].shape}, and must be a single number")
            if role in self.arrays and self.arrays[role].negate:
                raise ArgumentError(f"{role} is a lazily negated view: pass {role}.resolve_neg()")
            if role in self.arrays and (self.arrays[role].conjugate or self.arrays[role].planar):
                raise ArgumentError(f"{role} is planar or lazily conjugated: pass a number, or a plain array of one")

    def problem(self, situation: Situation) -> Problem:
        arrays, options = self.arrays, self.options
        no_rows, no_columns = len(arrays["a"].shape) == 1, len(arrays["b"].shape) == 1
        shape = _with_axes(self.shape, 1, no_rows, no_columns)
        batch = shape[:-2] or (1,)
        k = 0 if situation.alpha_is_zero else arrays["a"].shape[-1]
        full = (*batch, *shape[-2:])

        def operand(place: int, array: Description, target: tuple[int, ...], rows: bool, columns: bool) -> Operand:
            """Broadcast to `target`. `rows` and `columns` say which of those axes the array lacks."""
            padded = (0,) * len(target) + element_strides(ROLES[place], array, situation.alignments[place])
            strides = _with_axes(padded, 0, rows, columns)[-len(target) :]
            buffer = "d" if place == 3 and situation.in_place else ("a", "b", "d", "c", "bias")[place]
            imag = Plane(f"{buffer}.imag") if array.planar else None
            flags = (array.negate, array.parts, array.conjugate, imag)
            return Operand(buffer, array.dtype, target, strides, situation.alignments[place], 0, *flags)

        c, bias, alpha, beta = map(arrays.get, ROLES[3:])
        return Problem(
            a=operand(0, arrays["a"], (*batch, full[-2], k), no_rows, False),
            b=operand(1, arrays["b"], (*batch, k, full[-1]), False, no_columns),
            d=operand(2, self.result, full, no_rows, no_columns),
            c=operand(3, c, full, no_rows, no_columns) if c and not situation.beta_is_zero else None,
            bias=operand(4, bias, full, False, False) if bias else None,
            scaled=not situation.alpha_is_one,
            device_alpha=alpha.dtype if alpha else None,
            device_beta=beta.dtype if beta else None,
            activation=options.activation,
            clamped=options.clamp is not None,
            accuracy=options.accuracy,
            aliased=situation.aliased,
            split_k=options.split_k and int(options.split_k),
            split_k_mode=options.split_k_mode,
            batch_invariant=bool(options.batch_invariant),
        )


def element_strides(role: str, array: Description, alignment: int) -> tuple[int, ...]:
    """With 0 along each axis of length 1."""
    size = TYPES[array.dtype].size
    moving = [stride if length > 1 else 0 for length, stride in zip(array.shape, array.strides, strict=True)]
    if alignment < TYPES[real_type(array.dtype)].size or any(stride % size for stride in moving):
        raise ArgumentError(f"{role} has elements that are not aligned to their {size} bytes")
    return tuple(stride // size for stride in moving)


def _with_axes(axes: tuple[int, ...], filler: int, rows: bool, columns: bool) -> tuple[int, ...]:
    """Puts back the axes that a 1-D operand takes away."""
    axes = (*axes, filler) if columns else axes
    return (*axes[:-1], filler, axes[-1]) if rows else axes


def _broadcast(first: tuple[int, ...], second: tuple[int, ...]) -> tuple[int, ...] | None:
    try:
        return np.broadcast_shapes(first, second)
    except ValueError:
        return None


def _result_shape(a: tuple[int, ...], b: tuple[int, ...]) -> tuple[int, ...]:
    shapes = f"a is {a} and b is {b}"
    if not a or not b:
        raise ArgumentError(f"{shapes}: each needs at least one axis; alpha takes a number")
    inner = b[-2] if len(b) > 1 else b[0]
    if a[-1] != inner:
        raise ArgumentError(f"{shapes}: the inner sizes {a[-1]} and {inner} differ")
    batch = _broadcast(a[:-2], b[:-2])
    if batch is None:
        raise ArgumentError(f"{shapes}: the batches {a[:-2]} and {b[:-2]} do not broadcast")
    return (*batch, *a[-2:-1], *(b[-1:] if len(b) > 1 else ()))


def _result_type(arrays: Mapping[str, Description], options: Options) -> tuple[TypeName, bool]:
    """Also whether the result is planar. Then the type is that of each plane."""
    a, b = arrays["a"], arrays["b"]
    inputs, planar = real_type(a.dtype), a.planar or b.planar
    if real_type(b.dtype) != inputs:
        raise ArgumentError(f"a is {a.kind} and b is {b.kind}: convert one, so that both have one type")
    allowed = [(name, False) for name in output_types(inputs)]
    if a.is_complex or b.is_complex:
        interleaved = [(COMPLEX[name], False) for name, _ in allowed if name in COMPLEX]
        planes = [(name, True) for name, _ in allowed]
        allowed = planes + interleaved if planar else interleaved + planes

    def spelt(kind: tuple[TypeName, bool]) -> str:
        return "planar " * kind[1] + kind[0]

    kinds = {role: (arrays[role].dtype, arrays[role].planar) for role in ("out", "c", "bias") if role in arrays}
    if options.out_dtype is not None:
        name = type_name(options.out_dtype, "out_dtype")
        kinds["out_dtype"] = (name, (planar or kinds.get("out", allowed[0])[1]) and not is_complex(name))
        if kinds.get("out", kinds["out_dtype"]) != kinds["out_dtype"]:
            raise ArgumentError(f"out is {spelt(kinds['out'])} and out_dtype is {name}: leave out_dtype out")
    for role, kind in kinds.items():
        if kind not in allowed:
            given = (a if a.is_complex else b).kind
            raise ArgumentError(
                f"{role} is {spelt(kind)}: beside {given} inputs it must be {' or '.join(map(spelt, allowed))}"
            )
    return kinds.get("out") or kinds.get("out_dtype") or allowed[0]


def _check_options(options: Options) -> None:
    if options.activation is not None and options.activation not in ACTIVATIONS:
        raise ArgumentError(f"activation is {options.activation!r}{suggestion(options.activation, ACTIVATIONS)}")
    if options.accuracy not in ACCURACIES:
        raise ArgumentError(f"accuracy is {options.accuracy!r}{suggestion(options.accuracy, ACCURACIES)}")
    count, mode = options.split_k, options.split_k_mode
    if count is not None and not (
        isinstance(count, int | np.integer) and count is not True and 0 < count <= MAX_SPLIT_K
    ):
        raise ArgumentError(f"split_k is {count!r}, and must be a whole number from 1 to {MAX_SPLIT_K}, or None")
    if mode is not None and mode not in SPLIT_MODES:
        raise ArgumentError(f"split_k_mode is {mode!r}{suggestion(mode, SPLIT_MODES)}")
    if not isinstance(options.batch_invariant, bool | np.bool_):
        raise ArgumentError(f"batch_invariant is {options.batch_invariant!r}, and must be True or False")
    if options.batch_invariant and (count or mode):
        raise ArgumentError("batch_invariant decides how K is split: leave out split_k and split_k_mode")
