"""NumPy's rules for the type of a product, and the types in which hilt then multiplies."""

import functools

import numpy as np

from hilt.errors import ArgumentError
from hilt.library.reference import numpy_type
from hilt.manifest.vocabulary import COMPLEX, FLOAT8, PACKED, TYPES, TypeName, is_complex, real_type, type_name

# ml_dtypes has no rules for some pairs, so each of its types is promoted as the least of NumPy's that holds it.
_HOLDERS: dict[TypeName, TypeName] = {"bf16": "f32", "e4m3": "f32", "e5m2": "f32"}


def _usual(name: TypeName) -> np.dtype[np.generic]:
    return numpy_type(_HOLDERS.get(name, name))


def can_cast(source: TypeName, target: TypeName) -> bool:
    return np.can_cast(_usual(source), _usual(target), "same_kind")


@functools.cache
def result_of(a: TypeName, b: TypeName, wanted: TypeName | None) -> TypeName:
    if refused := {a, b, wanted} & {*PACKED} or {wanted} & {*FLOAT8}:
        raise ArgumentError(f"NumPy has no product in {refused.pop()}: use Handle.gemm")
    if wanted and not (can_cast(a, wanted) and can_cast(b, wanted)):
        raise ArgumentError(f"a is {a} and b is {b}, and dtype is {wanted}, which is of a narrower kind")
    return wanted or (a if a == b == "bf16" else type_name(np.promote_types(_usual(a), _usual(b))))


@functools.cache
def input_type(own: TypeName, other: TypeName, result: TypeName, is_long: bool = False) -> TypeName:
    """Of one operand. An integer result keeps only the low bits, which neither a sign nor a wider sum changes.

    `is_long` says that K is 2^32 or more.
    """
    if TYPES[result].digits:
        return real_type(result) if is_complex(other) and not is_complex(own) and result in COMPLEX.values() else result
    if result == "bool":  # the count of true terms must not wrap to zero
        return "s64" if is_long else "u8"
    if TYPES[result].size <= 4 and all(TYPES[name].size == 1 for name in (own, other)):
        return "u8" if own == "bool" else own
    return "s8" if TYPES[result].size == 1 else "s32" if TYPES[result].size <= 4 else "s64"
