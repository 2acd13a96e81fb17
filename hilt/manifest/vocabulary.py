"""The names of types, layouts, opcodes and options, shared by manifests and calls."""

from typing import Literal, NamedTuple, get_args

from hilt.errors import ArgumentError, suggestion

TypeName = Literal[
    "f16", "bf16", "f32", "f64", "c64", "c128", "e4m3", "e5m2", "s8", "u8", "s4", "u4", "b1", "s32", "s64", "bool",
    "s16", "u16", "u32", "u64",
]  # fmt: skip
Order = Literal["row", "column", "any"]
Opcode = Literal["simt", "tensor_op", "wmma"]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "sigmoid"]
Accuracy = Literal["full", "fast", "tf32"]  # from the most exact to the least
SplitMode = Literal["serial", "parallel"]
Math = Literal["xor_popc", "and_popc"]

ORDERS: tuple[Order, ...] = get_args(Order)
OPCODES: tuple[Opcode, ...] = get_args(Opcode)
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)
ACCURACIES: tuple[Accuracy, ...] = get_args(Accuracy)
SPLIT_MODES: tuple[SplitMode, ...] = get_args(SplitMode)
MATHS: tuple[Math, ...] = get_args(Math)
MAX_SPLIT_K = 65536


class ElementType(NamedTuple):
    long_name: str  # as NumPy, PyTorch and CuPy spell it
    size: int  # in bytes, rounded up
    bits: int
    digits: int  # bits in the significand, or 0 for an integer
    code: int  # its cudaDataType, which has none for a bit or a bool
    accumulator: TypeName

    def bytes_of(self, count: int) -> int:
        """That so many elements fill, the last perhaps in part."""
        return -(-count * self.bits // 8)


TYPES: dict[TypeName, ElementType] = {
    "f16": ElementType("float16", 2, 16, 11, 2, "f32"),
    "bf16": ElementType("bfloat16", 2, 16, 8, 14, "f32"),
    "f32": ElementType("float32", 4, 32, 24, 0, "f32"),
    "f64": ElementType("float64", 8, 64, 53, 1, "f64"),
    "c64": ElementType("complex64", 8, 64, 24, 4, "c64"),
    "c128": ElementType("complex128", 16, 128, 53, 5, "c128"),
    "e4m3": ElementType("float8_e4m3fn", 1, 8, 4, 28, "f32"),
    "e5m2": ElementType("float8_e5m2", 1, 8, 3, 29, "f32"),
    "s8": ElementType("int8", 1, 8, 0, 3, "s32"),
    "u8": ElementType("uint8", 1, 8, 0, 8, "s32"),
    "s4": ElementType("int4", 1, 4, 0, 16, "s32"),
    "u4": ElementType("uint4", 1, 4, 0, 18, "s32"),
    "b1": ElementType("bit", 1, 1, 0, 64, "s32"),
    "s32": ElementType("int32", 4, 32, 0, 10, "s32"),
    "s64": ElementType("int64", 8, 64, 0, 24, "s64"),
    # These are converted before they are multiplied.
    "bool": ElementType("bool", 1, 8, 0, 65, "s32"),
    "s16": ElementType("int16", 2, 16, 0, 20, "s32"),
    "u16": ElementType("uint16", 2, 16, 0, 22, "s32"),
    "u32": ElementType("uint32", 4, 32, 0, 12, "s32"),
    "u64": ElementType("uint64", 8, 64, 0, 26, "s64"),
}
FLOATS: tuple[TypeName, ...] = ("f16", "bf16", "f32", "f64", "c64", "c128")
FLOAT8: tuple[TypeName, ...] = ("e4m3", "e5m2")
INTEGERS: tuple[TypeName, ...] = ("s8", "u8", "s4", "u4")
WRAPPING: tuple[TypeName, ...] = ("s32", "s64")  # inputs whose products wrap, and have no epilogue
PACKED: tuple[TypeName, ...] = ("s4", "u4", "b1")
HALVES: tuple[TypeName, ...] = ("f16", "bf16")
COMPLEX: dict[TypeName, TypeName] = {"f32": "c64", "f64": "c128"}  # by the type of their two parts
_REAL = {pair: part for part, pair in COMPLEX.items()}

_SPELLINGS: dict[str, TypeName] = {
    **{name: name for name in TYPES},
    **{element.long_name: name for name, element in TYPES.items()},
    "half": "f16",
    "double": "f64",
}


def type_name(dtype: object, role: str = "dtype") -> TypeName:
    """hilt's name for a short name, a long name, or a framework's dtype object."""
    spelling = getattr(dtype, "__name__", None) or str(dtype).removeprefix("torch.")
    try:
        return _SPELLINGS[spelling.lower()]
    except KeyError:
        raise ArgumentError(
            f"{role} is {spelling}, which hilt does not multiply{suggestion(spelling, TYPES)}"
        ) from None


def array_type(dtype: object, role: str = "dtype") -> TypeName:
    """Of an array with an address for each element."""
    if (name := type_name(dtype, role)) in PACKED:
        raise ArgumentError(f"{role} is {name}, which hilt takes only packed: use hilt.pack, or hilt.Packed for bytes")
    return name


def real_type(name: TypeName) -> TypeName:
    return _REAL.get(name, name)


def is_complex(name: TypeName | None) -> bool:
    return name in _REAL


def is_narrow(name: TypeName) -> bool:
    return TYPES[name].bits <= 8


def integer_range(name: TypeName) -> tuple[int, int]:
    bits = TYPES[name].bits
    low = -(1 << bits - 1) if name[0] == "s" else 0
    return low, low + (1 << bits) - 1


def output_types(a: TypeName, b: TypeName) -> tuple[TypeName, ...]:
    """The types that D may have beside these inputs, with the default first. Empty if they have no product."""
    if a == b and a in FLOATS + WRAPPING:
        return tuple(dict.fromkeys((a, TYPES[a].accumulator)))
    if a == b == "b1" or (a in INTEGERS and b in INTEGERS):
        return ("s32", *INTEGERS, *HALVES, "f32")
    if a in FLOAT8 and b in FLOAT8:
        return ("bf16", "f16", "f32", *FLOAT8)
    return (a, "f32") if a in HALVES and b in INTEGERS + FLOAT8 else ()


def sum_type(a: TypeName, b: TypeName) -> TypeName:
    """In which the products of real inputs are added. One of them may be quantised weights."""
    return TYPES[a if TYPES[a].digits else b].accumulator


class Architecture(NamedTuple):
    """As nvcc writes it: `sm_90` is machine code, `compute_80` is PTX, and a final `a` binds either to one chip."""

    capability: int
    virtual: bool
    specific: bool

    @classmethod
    def parse(cls, name: str) -> Architecture:
        kind, number = name.split("_")
        return cls(int(number.rstrip("a")), kind == "compute", number.endswith("a"))

    @staticmethod
    def native(capability: int) -> str:
        return f"sm_{capability}" + "a" * (capability >= 90)

    def runs_on(self, capability: int) -> bool:
        if self.specific:
            return capability == self.capability
        return capability >= self.capability and (self.virtual or capability // 10 == self.capability // 10)
