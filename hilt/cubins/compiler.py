"""Compiles Python kernels with Triton, and alone knows its conventions.

This runs as a process of its own, so that it sees the sources as they are on disk and the caller's Triton
keeps its settings. It reads one request on each line of its input, and answers each with a line.
"""

import collections
import importlib
import os
import re
import sys
import tempfile
import traceback
from pathlib import Path
from typing import Any

import msgspec
import triton
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, code_generator

from hilt.cubins import store
from hilt.cubins.binary import Parameter, ptx_places
from hilt.cubins.elf import Cubin
from hilt.cubins.functions import load_function, run_file
from hilt.cubins.jobs import PTXAS_VERSION, TRITON_VERSION, Argument, Job
from hilt.cubins.sources import hash_sources
from hilt.errors import BuildError, suggestion
from hilt.manifest.schema import Constant, Function
from hilt.manifest.vocabulary import Architecture
from hilt.manifest.words import WORDS
lazy from hilt.kernels import own_activation

_TYPE_NAMES = {"f16": "fp16", "bf16": "bf16", "f32": "fp32", "f64": "fp64", "s32": "i32", "s64": "i64", "u8": "u8"}
_TENSOR_MAP = "nvTmaDesc"
_SCRATCH_POINTERS = 2  # Triton appends up to so many to every kernel, by its version
_PTX_VERSIONS = {70: 63, 80: 71}  # the lowest that compile, so that the oldest drivers read them


class _Signature:
    """A job's arguments in Triton's terms."""

    def __init__(self, function: Any, job: Job) -> None:
        self.types: dict[str, Any] = {}
        self.constants: dict[tuple[int, ...], Constant] = {}
        self.attributes: dict[tuple[int, ...], list[list[object]]] = {}
        self.words: list[str | None] = []
        self.sizes: list[int] = []  # that each parameter must have in the binary
        name = function.__name__
        if unknown := set(job.constants) - set(function.arg_names):
            raise BuildError(f"{name} has no parameter {min(unknown)}{suggestion(min(unknown), function.arg_names)}")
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
            raise BuildError(f"arguments lists {len(job.arguments)}, and {name} takes {len(runtime)}: {names}")
        for (index, parameter), argument in zip(runtime, job.arguments, strict=True):
            if isinstance(argument, tuple):
                types = {key: self._add(member, (index, place), "") for place, (key, member) in enumerate(argument)}
                self.types[parameter.name] = collections.namedtuple("Group", types)(**types)  # noqa: PYI024
            else:
                self.types[parameter.name] = self._add(argument, (index,), parameter.annotation_type)

    def _add(self, argument: Argument, path: tuple[int, ...], annotation: str) -> str:
        if argument.is_one:
            self.constants[path] = 1
            return "constexpr"
        kind = WORDS[argument.word]
        name = self._type_of(argument, path, annotation)
        self.words.append(argument.word)
        self.sizes.append({"map": 128, "pointer": 8}.get(kind) or int(name.lstrip("fpbiu")) // 8)
        return name

    def _type_of(self, argument: Argument, path: tuple[int, ...], annotation: str) -> str:
        kind = WORDS[argument.word]
        if kind == "map":
            self.attributes[path] = [["tt.nv_tma_desc", 1]]
            return _TENSOR_MAP
        if (power_of_two := argument.multiple_of & -argument.multiple_of) > 1:
            self.attributes[path] = [["tt.divisibility", power_of_two]]
        if argument.dtype:
            return "*" * (kind == "pointer") + _TYPE_NAMES[argument.dtype]
        if annotation not in ("", "i32", "i64"):
            raise BuildError(f"the parameter for `{argument.word}` is annotated {annotation}: use tl.int32 or tl.int64")
        return annotation or ("i64" if kind == "size" else "i32")


def _set_up_triton(cache: str) -> None:
    os.environ |= {"TRITON_DISABLE_LINE_INFO": "1", "TRITON_CACHE_DIR": cache}
    # Triton can pass a tensor map by value, as CUDA C++ does, but has no name for it in a signature.
    named_type = code_generator.str_to_ty
    code_generator.str_to_ty = lambda name, *rest: _map_type() if name == _TENSOR_MAP else named_type(name, *rest)


def _map_type() -> Any:
    return triton.language.pointer_type(triton.language.int8, "descriptor")


def _use_pinned_ptxas() -> None:
    ptxas = triton.knobs.nvidia.ptxas
    if ptxas.version != PTXAS_VERSION:
        raise BuildError(f"compiling needs ptxas {PTXAS_VERSION}, and Triton has {ptxas.version}")
    os.environ["TRITON_PTXAS_BLACKWELL_PATH"] = ptxas.path  # which, despite its name, also assembles sm_90


def _fuse(function: Function) -> None:
    """Before any kernel imports the epilogue."""
    own_activation.install(load_function(function))


def _kernel(module: Any, entry: str | None) -> Any:
    kernels = {}
    for name, value in vars(module).items():
        while isinstance(value, triton.runtime.Autotuner | triton.runtime.Heuristics):  # the manifest has the constants
            value = value.fn
        if isinstance(value, triton.JITFunction):
            kernels[name] = value
    if entry and entry not in kernels:
        raise BuildError(f"{module.__file__} has no Triton or Gluon kernel named {entry}{suggestion(entry, kernels)}")
    own = {name: kernel for name, kernel in kernels.items() if kernel.fn.__module__ == module.__name__}
    uncalled = [name for name in own if not any(re.search(rf"(?<!def )\b{name}\(", x.src) for x in own.values())]
    if not entry and len(uncalled) != 1:
        raise BuildError(f"{module.__file__} has {len(uncalled)} kernels, so `entry` must name one: {uncalled}")
    return kernels[entry or uncalled[0]]


def _compile(function: Any, job: Job, files: list[Path], folder: Path) -> None:
    signature = _Signature(function, job)
    architecture, source = Architecture.parse(job.architecture), ASTSource
    if type(function) is not triton.JITFunction and function.is_gluon():
        source = importlib.import_module("triton.experimental.gluon._runtime").GluonASTSource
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
    if facts.global_scratch_size or getattr(facts, "profile_scratch_size", 0):
        raise BuildError("the kernel needs Triton's global scratch memory, which hilt does not provide")
    hashes = [job.sources, *([job.activation[1]] if job.activation else [])]
    if not all(hash_sources(file).items() <= known.items() for file, known in zip(files, hashes, strict=True)):
        raise BuildError(f"{files[-1]}, or a file it imports, changed during the build")
    image, suffix = (ptx.encode(), ".ptx") if architecture.virtual else (compiled.asm["cubin"], ".cubin")
    places = ptx_places(ptx, facts.name) if architecture.virtual else Cubin(image).places(facts.name)
    sizes, extra = [size for _, size in places], min(len(places) - len(signature.words), _SCRATCH_POINTERS)
    if sizes != signature.sizes + [8] * extra:
        raise BuildError(f"Triton {job.triton} gave it parameters of {sizes} bytes, and hilt expects {signature.sizes}")
    parameters = tuple(Parameter(x, *place) for x, place in zip(signature.words + [None] * extra, places, strict=True))
    store.put(folder, job.key, image, suffix, facts.name, parameters, (32 * facts.num_warps,), facts.shared)


def main(folder: Path, *files: Path) -> None:
    """`files` are the kernels', and any activation's."""
    answers = os.fdopen(os.dup(1), "wb", buffering=0)
    os.dup2(2, 1)  # a kernel's prints must not pass for answers
    module = None
    with tempfile.TemporaryDirectory() as cache:
        sys.pycache_prefix = cache  # Python trusts old bytecode if the source kept its size and second
        for line in sys.stdin.buffer:
            job, fault = msgspec.json.decode(line, type=Job), None
            try:
                if module is None:
                    _set_up_triton(cache)
                    if job.triton == TRITON_VERSION and Architecture.parse(job.architecture).capability <= 90:
                        _use_pinned_ptxas()
                    if job.activation:
                        _fuse(Function(str(files[1]), job.activation[0]))
                    sys.path.insert(0, str(files[0].parent))
                    module = run_file(files[0])
                _compile(_kernel(module, job.entry), job, list(files), folder)
            except BuildError as error:
                fault = str(error)
            except Exception as error:  # noqa: BLE001 - a kernel's code may raise anything
                while isinstance(error.__cause__, triton.CompilationError):  # the innermost names the line
                    error = error.__cause__
                is_own = isinstance(error.__cause__, BuildError)  # from a user's activation
                fault = str(error.__cause__) if is_own else "".join(traceback.format_exception_only(error))
            answers.write(msgspec.json.encode(fault) + b"\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
