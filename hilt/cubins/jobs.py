"""Everything that decides a Python kernel's binary, and the key that stands for it."""

import ast
from pathlib import Path

import msgspec
from msgspec import Struct

from hilt.cubins.binary import digest
from hilt.errors import BuildError
from hilt.manifest.schema import Operation
from hilt.manifest.vocabulary import TYPES, TypeName, is_narrow, real_type
from hilt.manifest.words import EXTRAS, GROUPS, STRIDES, WORDS

TRITON_VERSION = "3.9.0"
PTXAS_VERSION = "12.9"  # CUDA 12 drivers cannot load what 13 assembles
REVISION = 1  # raise it whenever the compiler would make something else of the same job

Constant = bool | int | float | str | None
_PACKAGES = Path(__file__).absolute().parents[2]


class Argument(Struct, frozen=True):
    word: str
    dtype: TypeName | None = None  # of a scalar, or of what a pointer points to
    multiple_of: int = 1  # in bytes for a pointer
    is_one: bool = False  # such as a stride that the layout fixes


class Job(Struct, frozen=True):
    entry: str
    architecture: str
    arguments: tuple[Argument | tuple[tuple[str, Argument], ...], ...]  # a group pairs each field with its argument
    constants: dict[str, Constant]
    offered: dict[str, Constant]  # facts of the entry, for a kernel that has a parameter of that name
    warps: int
    stages: int
    registers: int | None
    sources: dict[str, str]  # the hash of each module

    @property
    def key(self) -> str:
        inputs = (TRITON_VERSION, PTXAS_VERSION, REVISION, self)
        return digest(msgspec.json.encode(inputs, order="sorted"))[:32]


def job_for(operation: Operation, architecture: str, sources: dict[str, str]) -> Job:
    kernel = operation.kernel
    arguments = tuple(
        tuple((field, _argument(operation, word)) for field, word in GROUPS[name].items())
        if name in GROUPS
        else _argument(operation, name)
        for name in operation.arguments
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
    if matrix in ("flags", "cut") or field == "count":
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


def hash_sources(path: Path) -> dict[str, str]:
    """A kernel's file, and all that it imports from its own folder or from hilt."""
    hashes: dict[str, str] = {}
    pending = [("", path)]
    while pending:
        name, file = pending.pop()
        if name in hashes:
            continue
        try:
            source = file.read_bytes()
            tree = ast.parse(source, file)
        except (OSError, SyntaxError, ValueError) as error:
            raise BuildError(f"cannot read the kernel {file}: {error}") from None
        hashes[name] = digest(source)
        for module in _imports(tree, name, file):
            stem = (_PACKAGES if module.split(".")[0] == "hilt" else path.parent).joinpath(*module.split("."))
            pending += [(module, found) for found in (stem.with_suffix(".py"), stem / "__init__.py") if found.is_file()]
    return hashes


def _imports(tree: ast.Module, name: str, file: Path) -> set[str]:
    """Every dotted name that the module's imports may load, parent packages included."""
    package = name.split(".") if file.stem == "__init__" else name.split(".")[:-1]
    paths: list[list[str]] = []
    for node in ast.walk(tree):
        if isinstance(node, ast.Import):
            paths += [alias.name.split(".") for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            base = package[: len(package) + 1 - node.level] if node.level else []
            paths += [[*base, *filter(None, (node.module or "").split(".")), alias.name] for alias in node.names]
    # hilt's own __init__ files hold nothing that a kernel uses, and would tie its key to the whole package.
    return {".".join(path[:end]) for path in paths for end in range(3 if path[0] == "hilt" else 1, len(path) + 1)}
