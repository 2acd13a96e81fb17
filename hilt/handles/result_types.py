"""Which types make a product, and the type of its result."""

from collections.abc import Mapping

from hilt.errors import ArgumentError
from hilt.handles.adapters.base import Description
from hilt.manifest.vocabulary import (
    COMPLEX,
    FLOATS,
    HALVES,
    PACKED,
    TypeName,
    is_complex,
    is_narrow,
    output_types,
    real_type,
    type_name,
)

Kind = tuple[TypeName, bool]  # a type, and whether it is planar. Then the type is that of each plane

_PAIRS = "of one floating type, both integers of 8 or 4 bits, both b1, s32 or s64, both FP8, or f16 or bf16 by"
_PAIRS += " quantised weights; hilt.matmul converts any others"


def result_type(arrays: Mapping[str, Description], out_dtype: object) -> Kind:
    a, b = arrays["a"], arrays["b"]
    outputs, planar = _outputs(a, b), a.planar or b.planar
    allowed = [(name, False) for name in outputs]
    if a.is_complex or b.is_complex:
        interleaved = [(COMPLEX[name], False) for name in outputs if name in COMPLEX]
        planes = [(name, True) for name in outputs]
        allowed = planes + interleaved if planar else interleaved + planes

    kinds = {role: (arrays[role].dtype, arrays[role].planar) for role in ("out", "c", "bias") if role in arrays}
    if out_dtype is not None:
        name = type_name(out_dtype, "out_dtype")
        kinds["out_dtype"] = (name, (planar or kinds.get("out", allowed[0])[1]) and not is_complex(name))
        if kinds.get("out", kinds["out_dtype"]) != kinds["out_dtype"]:
            raise ArgumentError(f"out is {_spelt(kinds['out'])} and out_dtype is {name}: leave out_dtype out")
    for role, kind in kinds.items():
        own = [option for option in allowed if role.startswith("out") or option[0] not in PACKED]
        if kind not in own:
            given = (b if b.is_complex else a).kind
            raise ArgumentError(
                f"{role} is {_spelt(kind)}: beside {given} inputs it must be {' or '.join(map(_spelt, own))}"
            )
    return kinds.get("out") or kinds.get("out_dtype") or allowed[0]


def _outputs(a: Description, b: Description) -> tuple[TypeName, ...]:
    found = f"a is {a.kind} and b is {b.kind}"
    outputs = output_types(real_type(a.dtype), real_type(b.dtype))
    if not outputs and a.dtype in FLOATS and b.dtype in FLOATS:
        raise ArgumentError(f"{found}: convert one, so that both have one type")
    if not outputs and b.dtype in HALVES and output_types(b.dtype, a.dtype):
        raise ArgumentError(f"{found}: quantised weights must be b, so multiply b.T by a.T")
    if not outputs or (is_narrow(b.dtype) and (a.is_complex or b.is_complex)):
        raise ArgumentError(f"{found}, which hilt does not multiply: they must be {_PAIRS}")
    return outputs


def _spelt(kind: Kind) -> str:
    return "planar " * kind[1] + kind[0]
