"""Checks a call's arrays and options against each other, and states them as a problem."""

import math
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Allocate, Description
from hilt.handles.adapters.complexes import Planes
from hilt.handles.adapters.encoded import described
from hilt.handles.complexes import Planar
from hilt.handles.encodings import Encoding, Packed
from hilt.handles.memory import broadcasts_to, dense_strides, overlaps_itself
from hilt.handles.operands import operand_of
from hilt.handles.options import Options, check_options
from hilt.handles.result_types import result_type
from hilt.handles.scales import SCALES, Mode, modes_of
from hilt.manifest.vocabulary import (
    FLOAT8,
    FLOATS,
    HALVES,
    PACKED,
    TYPES,
    WRAPPING,
    TypeName,
    is_narrow,
)
from hilt.planner.problem import BEST_ALIGNMENT, Operand, Problem, varies_along_k

ROLES = ("a", "b", "out", "c", "bias", "alpha", "beta", *SCALES, "offsets")
NO_EPILOGUE = "a product of s32 or s64 wraps, and has no alpha, c, bias, activation or clamp"
USUAL_ROLES = 7  # a call's arrays have the order of ROLES, and end after these unless it has some of the rest


class Situation(NamedTuple):
    """What a plan learns only from the addresses and scalars of a call."""

    alignments: tuple[int, ...] = (BEST_ALIGNMENT,) * 5  # of a, b, out, c and bias
    alpha_is_zero: bool = False
    alpha_is_one: bool = True
    beta_is_zero: bool = False
    in_place: bool = False  # C is out
    aliased: bool = False


class Request(Struct, frozen=True):
    arrays: Mapping[str, Description]  # by role; a scalar is here only if it is an array
    options: Options
    shape: tuple[int, ...]  # of the result
    dtype: TypeName
    planar: bool
    numbers: frozenset[str] = frozenset()  # the scales that are given, and are not arrays
    modes: Mapping[str, Mode] = {}  # of the others

    @classmethod
    def checked(
        cls,
        arrays: Mapping[str, Description],
        options: Options,
        complex_number: bool = False,
        numbers: frozenset[str] = frozenset(),
    ) -> Request:
        """`complex_number` says that alpha or beta is one."""
        check_options(options)
        shape = _result_shape(arrays["a"].shape, arrays["b"].shape)
        if "offsets" in arrays:
            _check_groups(arrays, options)
            shape = shape[1:]
        request = cls(arrays, options, shape, *result_type(arrays, options.out_dtype), numbers)
        request._check_shapes()
        request._check_epilogue(complex_number)
        request._check_narrow_types()
        return replace(request, modes=modes_of(arrays, numbers, request.batch, request.sizes))

    @property
    def sizes(self) -> tuple[int, int, int]:
        """m, n and k."""
        (*_, m, k), b = (1, *self.arrays["a"].shape), self.arrays["b"].shape
        return m, b[-1] if len(b) > 1 else 1, k

    @property
    def batch(self) -> tuple[int, ...]:
        """With offsets, the groups."""
        return np.broadcast_shapes(self.arrays["a"].shape[:-2], self.arrays["b"].shape[:-2])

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
        if "out" in self.arrays:
            return self.arrays["out"]
        shape, dtype = self.stored
        new = Description(dtype, shape, dense_strides(shape, TYPES[dtype].size), self.device, planar=self.planar)
        return described(Encoding(self.dtype, self.shape, -1), new, "out") if self.dtype in PACKED else new

    @property
    def stored(self) -> tuple[tuple[int, ...], TypeName]:
        """The shape and type of the array that a new result lies in. A packed one has its last axis packed."""
        if self.dtype not in PACKED:
            return self.shape, self.dtype
        return (*self.shape[:-1], TYPES[self.dtype].bytes_of(self.shape[-1])), "u8"

    def wrapping(self, allocate: Allocate) -> Allocate:
        """What makes the result, from what makes an array of its `stored` form."""

        def allocate_planes(stream: int) -> tuple[Any, Any]:
            planes, addresses = zip(allocate(stream), allocate(stream), strict=True)
            return Planar(*planes), Planes(*addresses)

        def allocate_packed(stream: int) -> tuple[Any, Any]:
            data, address = allocate(stream)
            return Packed(data, self.dtype, self.shape), address

        return allocate_planes if self.planar else allocate_packed if self.dtype in PACKED else allocate

    def _check_narrow_types(self) -> None:
        a, activation = self.arrays["a"].dtype, self.options.activation
        if self.options.math and a != "b1":
            raise ArgumentError(f"math is for b1, and a is {a}")
        if a in WRAPPING and (activation or self.options.clamp or {"c", "bias", "alpha"} & self.arrays.keys()):
            raise ArgumentError(NO_EPILOGUE)
        if self.dtype == "s32" and activation not in (None, "relu"):
            raise ArgumentError(f"an s32 result takes only relu, not {activation}: give a floating out_dtype")
        if self.dtype in PACKED and not self.shape:
            raise ArgumentError(f"the product is a single number, which has no axis along which to pack {self.dtype}")
        for role, array in self.arrays.items():
            if array.negate and array.device is not None and array.dtype not in FLOATS:
                raise ArgumentError(f"{role} is a lazily negated view of {array.dtype}: pass {role}.resolve_neg()")

    def _check_epilogue(self, complex_number: bool) -> None:
        scalars = [self.arrays[role] for role in ("alpha", "beta") if role in self.arrays]
        if not self.result.is_complex and (complex_number or any(scalar.is_complex for scalar in scalars)):
            raise ArgumentError("alpha or beta is complex, and a and b are real: make one of those complex too")
        if self.result.is_complex and self.options.batch_invariant:
            raise ArgumentError("batch_invariant is for real types, and this product is complex")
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
        if c and not broadcasts_to(c.shape, self.shape):
            raise ArgumentError(f"c is {c.shape}, which does not broadcast to the product's {self.shape}")
        n = self.sizes[1]
        if bias and (bias.storage or bias.shape not in [(n,), *[(*self.batch, n)] * ("offsets" in self.arrays)]):
            raise ArgumentError(f"bias is {bias.shape}, and must be ({n},), one for each column; c takes other shapes")
        for role in ("alpha", "beta"):
            if role in self.arrays and math.prod(self.arrays[role].shape) != 1:
                raise ArgumentError(f"{role} is {self.arrays[role].shape}, and must be a single number")
            if role in self.arrays and self.arrays[role].device is not None and self.arrays[role].dtype not in FLOATS:
                raise ArgumentError(
                    f"{role} is {self.arrays[role].dtype}, and on a GPU it must be a float of 16 bits or more"
                )
            if role in self.arrays and self.arrays[role].negate:
                raise ArgumentError(f"{role} is a lazily negated view: pass {role}.resolve_neg()")
            if role in self.arrays and (
                self.arrays[role].conjugate or self.arrays[role].planar or self.arrays[role].storage
            ):
                raise ArgumentError(f"{role} is planar or lazily conjugated: pass a number, or a plain array of one")

    def problem(self, situation: Situation) -> Problem:
        arrays, options, (m, n, k) = self.arrays, self.options, self.sizes
        no_rows, no_columns = len(arrays["a"].shape) == 1, len(arrays["b"].shape) == 1
        batch, k = self.batch or (1,), 0 if situation.alpha_is_zero else k
        shapes = {"a": (*batch, m, k), "b": (*batch, k, n), "d": (*batch, m, n)}

        def operand(place: int, array: Description, side: str, lacks: tuple[bool, bool]) -> Operand:
            buffer = "d" if place == 3 and situation.in_place else ("a", "b", "d", "c", "bias")[place]
            return operand_of(ROLES[place], buffer, array, shapes[side], situation.alignments[place], lacks)

        def small(role: str, shape: tuple[int, ...]) -> Operand:
            return operand_of(role, role, arrays[role], shape, BEST_ALIGNMENT)

        extras = tuple(
            (word, replace(small(role, shapes[word[0]]), grain=grain))
            for role, (word, grain) in self.modes.items()
            if k or not varies_along_k(word)
        )
        # Numbers that scale the inputs join alpha, which only the epilogue with a gain can do beside one on the device.
        joins_alpha = bool(self.numbers & {"scale_a", "scale_b"})
        words = {
            "gain": "scale_d" in self.numbers or (joins_alpha and "alpha" in arrays),
            "zero": "zero_b" in self.numbers,
        }
        c, bias, alpha, beta, offsets = map(arrays.get, (*ROLES[3:7], "offsets"))
        return Problem(
            a=operand(0, arrays["a"], "a", (no_rows, False)),
            b=operand(1, arrays["b"], "b", (False, no_columns)),
            d=operand(2, self.result, "d", (no_rows, no_columns)),
            c=operand(3, c, "d", (no_rows, no_columns)) if c and not situation.beta_is_zero else None,
            bias=operand(4, bias, "d", (True, False)) if bias else None,
            extras=extras,
            numbers=frozenset(word for word, is_given in words.items() if is_given),
            xor=options.math == "xor_popc",
            offsets=small("offsets", offsets.shape) if offsets else None,
            scaled=joins_alpha or not situation.alpha_is_one,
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


def _check_groups(arrays: Mapping[str, Description], options: Options) -> None:
    a, b, offsets = arrays["a"], arrays["b"], arrays["offsets"]
    if len(a.shape) != 2 or len(b.shape) != 3 or not b.shape[0]:
        raise ArgumentError(
            f"a is {a.shape} and b is {b.shape}: offsets need (rows, k), and (groups, k, n) with a group"
        )
    if offsets.shape != b.shape[:1] or offsets.dtype not in ("s32", "s64") or offsets.storage:
        found = f"{offsets.dtype} {offsets.shape}"
        raise ArgumentError(f"offsets is {found}, and must be {b.shape[:1]} of s32 or s64: each group's end row")
    if a.is_complex or b.is_complex or a.dtype not in HALVES + FLOAT8 or is_narrow(a.dtype) != is_narrow(b.dtype):
        raise ArgumentError(f"a is {a.kind} and b is {b.kind}, and offsets are for f16, bf16 and FP8: pass lists")
    if options.split_k not in (None, 1):
        raise ArgumentError("K cannot be split within groups: leave split_k out")
