"""Compiles Python kernels with Triton, and alone knows its conventions.

This runs as a process of its own, so that it sees the sources as they are on disk and the caller's Triton
keeps its settings. It reads one request on each line of its input, and answers each with a line.
"""

import collections
import importlib.util
import os
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import msgspec
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, code_generator
from triton.experimental.gluon import GluonASTSource

from hilt.cubins import store
from hilt.cubins.binary import Cubin, Parameter, ptx_places
from hilt.cubins.jobs import PTXAS_VERSION, Argument, Constant, Job, hash_sources
from hilt.errors import BuildError
from hilt.manifest.vocabulary import Architecture
from hilt.manifest.words import WORDS

_TYPE_NAMES = {"f16": "fp16", "bf16": "bf16", "f32": "fp32", "f64": "fp64", "s32": "i32", "u8": "u8"}
_TENSOR_MAP = "nvTmaDesc"
_SCRATCH_POINTERS = 2  # Triton appends these to every kernel
_PTX_VERSIONS = {70: 63, 80: 71}  # the lowest that compile, so that the oldest drivers read them


class _Signature:
    """A job's arguments in Triton's terms."""

    def __init__(self, function: Any, job: Job) -> None:
        self.types: dict[str, Any] = {}
        self.constants: dict[tuple[int, ...], Constant] = {}
        self.attributes: dict[tuple[int, ...], list[list[object]]] = {}
        self.words: list[str | None] = []
        if unknown := set(job.constants) - set(function.arg_names):
            raise BuildError(f"{job.entry} has no parameter named {', '.join(sorted(unknown))}")
        runtime = []
        for index, parameter in enumerate(function.params):
            if parameter.name not in job.constants and not parameter.is_constexpr:
                runtime.append((index, parameter))
                continue
            value = (job.offered | job.constants).get(parameter.name, parameter.default)
            if not (parameter.name in job.offered | job.constants or parameter.has_default):
                raise BuildError(f"kernel.constants has no value for {parameter.name}")
            self.types[parameter.name], self.constants[index,] = "constexpr", value
        if len(runtime) != len(job.arguments):
            names = ", ".join(parameter.name for _, parameter in runtime)
            raise BuildError(f"arguments lists {len(job.arguments)}, and {job.entry} takes {len(runtime)}: {names}")
        for (index, parameter), argument in zip(runtime, job.arguments, strict=True):
            if isinstance(argument, tuple):
                types = {name: self._add(member, (index, place), "") for place, (name, member) in enumerate(argument)}
                self.types[parameter.name] = collections.namedtuple("Group", types)(**types)  # noqa: PYI024
            else:
                self.types[parameter.name] = self._add(argument, (index,), parameter.annotation_type)

    def _add(self, argument: Argument, path: tuple[int, ...], annotation: str) -> str:
        if argument.is_one:
            self.constants[path] = 1
            return "constexpr"
        self.words.append(argument.word)
        kind = WORDS[argument.word]
        if kind == "map":
            self.attributes[path] = [["tt.nv_tma_desc", 1]]
            return _TENSOR_MAP
        if (power_of_two := argument.multiple_of & -argument.multiple_of) > 1:
            self.attributes[path] = [["tt.divisibility", power_of_two]]
        if argument.dtype:
            return "*" * (kind == "pointer") + _TYPE_NAMES[argument.dtype]
        return annotation or ("i64" if kind == "size" else "i32")


def _set_up_triton(cache: str) -> None:
    ptxas = triton.knobs.nvidia.ptxas
    if ptxas.version != PTXAS_VERSION:
        raise BuildError(f"compiling needs ptxas {PTXAS_VERSION}, and Triton has {ptxas.version}")
    os.environ |= {
        "TRITON_PTXAS_BLACKWELL_PATH": ptxas.path,  # which, despite its name, also assembles sm_90
        "TRITON_DISABLE_LINE_INFO": "1",
        "TRITON_CACHE_DIR": cache,
    }
    # Triton can pass a tensor map by value, as CUDA C++ does, but has no name for it in a signature.
    named_type = code_generator.str_to_ty
    tensor_map = triton.language.pointer_type(triton.language.int8, "descriptor")
    code_generator.str_to_ty = lambda name, value: tensor_map if name == _TENSOR_MAP else named_type(name, value)


def _function(path: Path, entry: str) -> Any:
    sys.path.insert(0, str(path.parent))
    spec = importlib.util.spec_from_file_location("hilt_kernel", path)
    if spec is None or spec.loader is None:
        raise BuildError(f"{path} is not a Python file")
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    function = getattr(module, entry, None)
    if not isinstance(function, triton.JITFunction):
        raise BuildError(f"{path} has no Triton or Gluon kernel named {entry}")
    return function


def _compile(function: Any, job: Job, path: Path, folder: Path) -> None:
    signature = _Signature(function, job)
    architecture = Architecture.parse(job.architecture)
    source = GluonASTSource if function.is_gluon() else ASTSource
    compiled = triton.compile(
        source(function, signature.types, signature.constants, signature.attributes),
        target=GPUTarget("cuda", architecture.capability, 32),
        options={
            "num_warps": job.warps,
            "num_stages": job.stages,
            "maxnreg": job.registers,
            "enable_fp_fusion": True,
            "ptx_version": _PTX_VERSIONS.get(architecture.capability) if architecture.virtual else None,
        },
    )
    facts, ptx = compiled.metadata, compiled.asm["ptx"]
    if facts.global_scratch_size:
        raise BuildError("the kernel needs Triton's global scratch memory, which hilt does not provide")
    if hash_sources(path) != job.sources:
        raise BuildError(f"{path}, or a file it imports, changed during the build")
    words = signature.words + [None] * _SCRATCH_POINTERS
    image, suffix = (ptx.encode(), ".ptx") if architecture.virtual else (compiled.asm["cubin"], ".cubin")
    places = ptx_places(ptx, facts.name) if architecture.virtual else Cubin(image).places(facts.name)
    parameters = tuple(Parameter(word, *place) for word, place in zip(words, places, strict=True))
    store.put(folder, job.key, image, suffix, facts.name, parameters, (32 * facts.num_warps,), facts.shared)


def main(path: Path, folder: Path) -> None:
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # a kernel's prints must not pass for answers
    functions: dict[str, Any] = {}
    with tempfile.TemporaryDirectory() as cache:
        sys.pycache_prefix = cache  # Python trusts old bytecode if the source kept its size and second
        for line in sys.stdin.buffer:
            job, fault = msgspec.json.decode(line, type=Job), None
            try:
                if not functions:
                    _set_up_triton(cache)
                if job.entry not in functions:
                    functions[job.entry] = _function(path, job.entry)
                _compile(functions[job.entry], job, path, folder)
            except (BuildError, OSError) as error:
                fault = str(error)
            except Exception as error:  # noqa: BLE001 - a kernel's code may raise anything
                while isinstance(error.__cause__, triton.CompilationError):  # the innermost names the line
                    error = error.__cause__
                fault = "".join(traceback.format_exception_only(error))
            answers.write(msgspec.json.encode(fault) + b"\n")


if __name__ == "__main__":
    main(Path(sys.argv[1]), Path(sys.argv[2]))
