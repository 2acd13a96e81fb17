"""Compiles CUDA C++ with NVRTC."""

import codecs
import functools
import os
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

lazy from cuda.bindings import nvrtc
lazy from cuda.pathfinder import find_nvidia_header_directory

from hilt.cubins.elf import Cubin
from hilt.cubins.entries import entry_among
from hilt.cubins.jobs import CudaJob
from hilt.cubins.sources import read_source
from hilt.errors import BuildError

_LOG_CHARACTERS = 3000
_INTEGERS = "".join(
    f"typedef signed {kind} int{bits}_t; typedef unsigned {kind} uint{bits}_t;"
    for kind, bits in (("char", 8), ("short", 16), ("int", 32), ("long", 64))
)
_NAMES = ("size_t", "ptrdiff_t", "uintptr_t", *(f"{sign}int{bits}_t" for sign in ("", "u") for bits in (8, 16, 32, 64)))
# NVRTC has none of the host's headers. It has printf, assert and the mathematics built in, so these need only types.
_TYPES = f"""#pragma once
{_INTEGERS} typedef unsigned long uintptr_t; typedef long ptrdiff_t; typedef unsigned int uint;
namespace std {{ {"".join(f"using ::{name};" for name in _NAMES)} }}
"""
_STAND_INS = {"hilt_types.h": _TYPES} | {
    header: '#include "hilt_types.h"\n'
    for name in ("assert", "math", "stddef", "stdint", "stdio", "stdlib")
    for header in (f"{name}.h", f"c{name}")
}


@functools.cache
def version() -> str:
    """Or `none`."""
    try:
        return ".".join(map(str, nvrtc.nvrtcVersion()[1:]))
    except ImportError, RuntimeError:  # the second is cuda-python's way to say that it finds no library
        return "none"


def compile_source(name: str, path: Path, folders: Sequence[str], job: CudaJob) -> tuple[bytes, str]:
    """The cubin, and the symbol of its kernel."""
    if job.nvrtc == "none":
        raise BuildError(
            f"{name} is CUDA source, and NVRTC is not installed: install hilt's extra `cuda`, or use a folder from"
            " `hilt build --output`"
        )

    def checked(result: tuple[Any, ...]) -> Any:
        if result[0]:
            log = _output(program, nvrtc.nvrtcGetProgramLogSize, nvrtc.nvrtcGetProgramLog).decode(errors="replace")
            raise BuildError(f"cannot compile {name} for {job.architecture}: {_explained(log) or result[0].name}")
        return result[-1]

    names, headers = ([text.encode() for text in texts] for texts in (_STAND_INS, _STAND_INS.values()))
    source = read_source(path).removeprefix(codecs.BOM_UTF8)
    program = nvrtc.nvrtcCreateProgram(source, os.fsencode(path), len(names), headers, names)[1]
    try:
        includes = (f"-I{folder}" for folder in (path.parent, *folders, *_toolkit_headers()))
        # With -default-device, a header's host functions are declared and do no harm unless they are called.
        options = list(map(os.fsencode, (f"-arch={job.architecture}", "-default-device", *includes, *job.options)))
        # A mangled name or a whole signature is no expression, and is looked up afterwards.
        expression = job.expression.encode() if job.expression and not re.match(r"_Z|.*\)$", job.expression) else None
        if expression:
            checked(nvrtc.nvrtcAddNameExpression(program, expression))
        checked(nvrtc.nvrtcCompileProgram(program, len(options), options))
        image = _output(program, nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN)
        wanted = checked(nvrtc.nvrtcGetLoweredName(program, expression)).decode() if expression else job.expression
        return image, entry_among(Cubin(image).entries, wanted)
    except ValueError as error:
        raise BuildError(f"{name}: {path}: {error}" + "; a template needs `entry`" * (not job.expression)) from None
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _output(program: Any, measure: Any, read: Any) -> bytes:
    buffer = bytearray(measure(program)[1])
    read(program, buffer)
    return bytes(buffer)


def _toolkit_headers() -> list[str]:
    return list(dict.fromkeys(filter(None, map(find_nvidia_header_directory, ("cudart", "cccl", "nvcc")))))


def _explained(log: str) -> str:
    text = log.strip("\0\n ")[:_LOG_CHARACTERS]
    if "cannot open source file" in log or "host" in log:
        text += (
            "\nNVRTC compiles only device code. Put host code and its headers inside `#ifndef __CUDACC_RTC__`, and"
            " name the folders of your own headers in `kernel.include`. CUDA's come with hilt's extra `cuda`."
        )
    return text
