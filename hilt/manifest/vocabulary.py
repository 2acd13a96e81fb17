"""The names of types, layouts, opcodes and options, shared by manifests and calls."""

from typing import Literal, NamedTuple, get_args

from hilt.errors import ArgumentError, suggestion

TypeName = Literal["f16", "bf16", "f32", "f64", "c64", "c128"]
Order = Literal["row", "column", "any"]
Opcode = Literal["simt", "tensor_op", "wmma"]
Activation = Literal["relu", "gelu", "gelu_tanh", "silu", "sigmoid"]
Accuracy = Literal["full", "fast", "tf32"]  # from the most exact to the least
SplitMode = Literal["serial", "parallel"]

ORDERS: tuple[Order, ...] = get_args(Order)
OPCODES: tuple[Opcode, ...] = get_args(Opcode)
ACTIVATIONS: tuple[Activation, ...] = get_args(Activation)
ACCURACIES: tuple[Accuracy, ...] = get_args(Accuracy)
SPLIT_MODES: tuple[SplitMode, ...] = get_args(SplitMode)
MAX_SPLIT_K = 65536


class ElementType(NamedTuple):
    long_name: str  # as NumPy, PyTorch and CuPy spell it
    size: int  # in bytes
    digits: int  # bits in the significand
    code: int  # its cudaDataType
    accumulator: TypeName


TYPES: dict[TypeName, ElementType] = {
    "f16": ElementType("float16", 2, 11, 2, "f32"),
    "bf16": ElementType("bfloat16", 2, 8, 14, "f32"),
    "f32": ElementType("float32", 4, 24, 0, "f32"),
    "f64": ElementType("float64", 8, 53, 1, "f64"),
    "c64": ElementType("complex64", 8, 24, 4, "c64"),
    "c128": ElementType("complex128", 16, 53, 5, "c128"),
}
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


def real_type(name: TypeName) -> TypeName:
    return _REAL.get(name, name)


def is_complex(name: TypeName | None) -> bool:
    return name in _REAL


def output_types(inputs: TypeName) -> tuple[TypeName, ...]:
    """The types that D, C and the bias may have beside these inputs."""
    accumulator = TYPES[inputs].accumulator
    return (inputs,) if accumulator == inputs else (inputs, accumulator)


class Architecture(NamedTuple):
    """As nvcc writes it: `sm_90` is machine code, `compute_80` is PTX, and a final `a` binds either to one chip."""

    capability: int
    virtual: bool
    specific: bool

    @classmethod
    def parse(cls, name: str) -> "Architecture":
        kind, number = name.split("_")
        return cls(int(number.rstrip("a")), kind == "compute", number.endswith("a"))

    def runs_on(self, capability: int) -> bool:
        if self.specific:
            return capability == self.capability
        return capability >= self.capability and (self.virtual or capability // 10 == self.capability // 10)
