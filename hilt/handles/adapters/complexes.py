"""`hilt.Planar` and `hilt.conj`, around the arrays of any other adapter."""

from collections.abc import Hashable
from typing import Any, NamedTuple

from msgspec.structs import replace

from hilt.errors import ArgumentError
from hilt.handles.adapters import PROBES, adapter_for
from hilt.handles.adapters.base import Adapter, Description
from hilt.handles.complexes import Conjugated, Planar, with_planes


class Planes(NamedTuple):
    """The address of a planar array. Its fields are named as a number's, so that one code reads either."""

    real: int
    imag: int


class ComplexAdapter(Adapter):
    @staticmethod
    def probe(array: Any) -> tuple[Any, Hashable]:
        inner = (array.array,) if isinstance(array, Conjugated) else array
        addresses, forms = zip(*(PROBES[type(x)](x) for x in inner), strict=True)
        return addresses[0] if len(inner) == 1 else Planes(*addresses), (tuple(map(type, inner)), forms)

    def describe(self, form: Any, role: str) -> Description:
        kinds, forms = form
        if any(inner in (None, complex) for inner in forms):
            raise ArgumentError(f"{role} holds a {' and a '.join(kind.__name__ for kind in kinds)}, and needs arrays")
        first, *others = (adapter_for(kind).describe(inner, role) for kind, inner in zip(kinds, forms, strict=True))
        if not others:
            return replace(first, conjugate=first.is_complex and not first.conjugate, read_only=True)
        (second,) = others
        if first.is_complex or first.storage or second.storage or {Planar, Conjugated} & {*kinds}:
            raise ArgumentError(f"{role} is planar, so each of its planes must be a plain, real array")
        if adapter_for(kinds[0]) is not adapter_for(kinds[1]) or str(first) != str(second):
            raise ArgumentError(
                f"{role}.re is a {kinds[0].__name__} of {first}, and {role}.im is a {kinds[1].__name__} of {second}:"
                " copy one, so that they agree"
            )
        read_only = first.read_only or second.read_only
        return replace(first, planar=True, conjugate=first.negate != second.negate, read_only=read_only, parts=None)

    def adopt(self, array: Any) -> Any:
        return with_planes(lambda plane: adapter_for(type(plane)).adopt(plane), array)


ADAPTER = ComplexAdapter()
