"""Everything that decides a kernel's binary, and the key that stands for it."""

import msgspec
from msgspec import Struct

from hilt.cubins.binary import digest
from hilt.manifest.arguments import field_of
from hilt.manifest.schema import Constant, Operation, leaves
from hilt.manifest.vocabulary import TYPES, TypeName, is_narrow, real_type
from hilt.manifest.words import EXTRAS, GROUPS, STRIDES, WORDS

TRITON_VERSION = "3.9.0"
PTXAS_VERSION = "12.9"  # CUDA 12 drivers cannot load what 13 assembles
REVISION = 1  # raise it whenever the compiler would make something else of the same job


class Argument(Struct, frozen=True):
    word: str
    dtype: TypeName | None = None  # of a scalar, or of what a pointer points to
    multiple_of: int = 1  # in bytes for a pointer
    is_one: bool = False  # such as a stride that the layout fixes


class Job(Struct, frozen=True, omit_defaults=True):
    """Of a Python kernel."""

    entry: str | None
    architecture: str
    arguments: tuple[Argument | tuple[tuple[str, Argument], ...], ...]  # a group pairs each field with its argument
    constants: dict[str, Constant]
    offered: dict[str, Constant]  # facts of the entry, for a kernel that has a parameter of that name
    warps: int
    stages: int
    registers: int | None
    sources: dict[str, str]  # the hash of each module
    triton: str = TRITON_VERSION  # which must be this one for all that uses hilt's own device code
    activation: tuple[str, dict[str, str]] | None = None  # a user's function, and the hash of each of its modules

    @property
    def key(self) -> str:
        return _key(TRITON_VERSION, PTXAS_VERSION, REVISION, self)


class CudaJob(Struct, frozen=True):
    expression: str | None  # that names the kernel in C++
    architecture: str
    options: tuple[str, ...]
    sources: dict[str, str]  # the hash of each file
    nvrtc: str

    @property
    def key(self) -> str:
        return _key(REVISION, self)


def _key(*inputs: object) -> str:
    return digest(msgspec.json.encode(inputs, order="sorted"))[:32]


def cuda_job_for(operation: Operation, architecture: str, sources: dict[str, str], nvrtc: str) -> CudaJob:
    def in_c(value: Constant) -> str:
        return str(value).lower() if isinstance(value, bool) else str(value)

    kernel = operation.kernel
    expression = f"{kernel.entry}<{', '.join(map(in_c, kernel.template))}>" if kernel.template else kernel.entry
    defines = (f"-D{name}" + f"={in_c(value)}" * (value is not None) for name, value in kernel.defines.items())
    return CudaJob(expression, architecture, (*defines, *kernel.options), sources, nvrtc)


def job_for(operation: Operation, architecture: str, sources: dict[str, str]) -> Job:
    kernel = operation.kernel
    arguments = tuple(
        tuple((field, _argument(operation, word)) for field, word in GROUPS[name].items())
        if name in GROUPS
        else _argument(operation, field_of(name).word)
        for name in leaves(operation.arguments)
    )
    offered: dict[str, Constant] = {
        **dict(zip(("TILE_M", "TILE_N", "TILE_K"), operation.tile, strict=False)),
        **{f"LAYOUT_{matrix.upper()}": needs.order for matrix, needs in operation.needs.items()},
        **{f"TYPE_{matrix.upper()}": types[0] for matrix in "ab" if (types := operation.precision.of(matrix))},
        "OPCODE": operation.opcode,
        "STAGING": operation.staging,
        "DEPENDENT": operation.launch.dependent,
    }
    options = (kernel.warps, kernel.stages, kernel.registers)
    return Job(kernel.entry, architecture, arguments, kernel.constants, offered, *options, sources)


def _pointee(operation: Operation, word: str) -> TypeName:
    """Bytes, where only a code tells the type at run time."""
    matrix, _, field = word.partition(".")
    precision = operation.precision
    if matrix in ("flags", "cut", "gate") or field == "count":
        return "s32" if field == "count" else "f32"
    if word in EXTRAS or word in ("offsets", "table") or "d.blocks" in operation.arguments:
        return "u8"
    if operation.is_scaled and not (operation.kind == "reduce" and matrix == "a"):
        return "u8"
    if operation.split and operation.kind == "gemm" and matrix in ("a", "b"):
        return operation.split.type
    dtype = real_type(((matrix in ("a", "b") and precision.of(matrix)) or precision.outputs)[0])
    return "u8" if is_narrow(dtype) else dtype


def _argument(operation: Operation, word: str) -> Argument:
    precision = operation.precision
    matrix, _, field = word.removeprefix("ld").partition(".")
    needs = None if word in EXTRAS else operation.needs.get(matrix)
    if WORDS[word] == "scalar" or word in ("device_alpha", "device_beta"):
        return Argument(word, real_type(operation.scalar_type))
    if WORDS[word] == "pointer":
        return Argument(word, _pointee(operation, word), needs.alignment if needs and not needs.planes else 1)
    if word == "paired" and operation.is_complex:
        return Argument(word, is_one=True)
    if needs and (word.startswith("ld") or field in STRIDES):
        if field == {"row": "column_stride", "column": "row_stride"}.get(needs.order) and not needs.planes:
            return Argument(word, is_one=True)
        types = (matrix in ("a", "b") and precision.of(matrix)) or precision.outputs
        return Argument(word, multiple_of=needs.stride_unit(max(TYPES[name].bits for name in types)))
    sizes = {"m": 0, "a.rows": 0, "d.rows": 0, "n": 1, "d.columns": 1}
    sizes |= {"k": 2, "k.shift": 2, "a.columns": 2, "b.rows": 2} if operation.kind == "gemm" else {}
    return Argument(word, multiple_of=operation.granules[sizes[word]] if word in sizes else 1)
