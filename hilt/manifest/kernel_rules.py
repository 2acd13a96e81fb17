"""What an entry's `kernel` and `arguments` must satisfy, by the kind of its code."""

import math
from collections.abc import Iterator

from hilt.manifest.arguments import Field, field_of
from hilt.manifest.schema import Argument, Compound, Kernel, Operation
from hilt.manifest.spelling import KeyPath
from hilt.manifest.vocabulary import TYPES, Architecture
from hilt.manifest.words import GROUPS, STRIDES, WORDS

Faults = Iterator[tuple[KeyPath, str]]

_OWN_KEYS = {
    "cuda": ("template", "defines", "include", "options"),
    "python": ("activation", "constants", "stages"),
}
# Their files, or their choice of GPU, would be no part of the binary's key.
_HIDDEN_INPUTS = ("-I", "--include-path", "-include", "--pre-include", "-arch", "--gpu-architecture")


def kernel_faults(operation: Operation) -> Faults:
    yield from _source(operation)
    for index, argument in enumerate(operation.arguments):
        yield from _argument(operation, argument, ("arguments", index))


def sizes_for(operation: Operation, word: str) -> tuple[int, ...]:
    """The bytes that a compiled kernel's parameter may have."""
    scalar = TYPES[operation.scalar_type].size
    return {"pointer": (8,), "map": (128,), "scalar": (scalar,), "size": (4, 8), "code": (4, 8)}[WORDS[word]]


def _source(operation: Operation) -> Faults:
    kernel, launch = operation.kernel, operation.launch
    if sum(map(bool, (kernel.cubin, kernel.cuda, kernel.python, kernel.built))) != 1:
        yield ("kernel",), "it needs exactly one of `cubin`, `cuda` and `python`"
    for kind, keys in _OWN_KEYS.items():
        for key in keys:
            if not getattr(kernel, kind) and getattr(kernel, key) != getattr(Kernel(), key):
                yield ("kernel", key), f"it is for a `{kind}` kernel"
    if kernel.template and (not kernel.entry or "<" in kernel.entry):
        yield ("kernel", "template"), "it needs an `entry` that is the template's bare name"
    for index, option in enumerate(kernel.options):
        if option.strip().startswith(_HIDDEN_INPUTS):
            yield ("kernel", "options", index), "give folders in `include`, and GPUs in `architectures`"
    for name in operation.architectures:
        capability, is_virtual, is_specific = Architecture.parse(name)
        if kernel.python and (is_specific != (capability >= 90) or (is_specific and is_virtual)):
            made = "sm_XXa from 90 on, and sm_XX or compute_XX below"
            yield ("architectures",), f"Triton cannot compile for {name}: it makes {made}"
        if kernel.cuda and is_virtual:
            yield ("architectures",), f"CUDA source becomes a cubin: give sm_{capability} in place of {name}"
    if kernel.python and (launch.block or launch.shared_memory):
        yield ("launch",), "the compiler sets a Python kernel's block and shared memory: give `kernel.warps` instead"
    for name, value in kernel.constants.items():
        if isinstance(value, float) and not math.isfinite(value):
            yield ("kernel", "constants", name), f"it is {value}, and a constant must be finite"
    if (kernel.cubin or kernel.cuda) and not launch.block:
        yield ("launch",), "a CUDA kernel needs `launch.block`"


def _argument(operation: Operation, argument: Argument, path: KeyPath) -> Faults:
    if isinstance(argument, Compound):
        yield from _compound(operation, argument, path)
        return
    try:
        field = field_of(argument)
    except ValueError as error:
        yield path, str(error)
        return
    if operation.kernel.python and field.type:
        yield path, "a Python kernel gives its parameters their types, and takes numbers from `kernel.constants`"
    elif field.word in GROUPS and (len(path) > 2 or field.word != argument):
        yield path, f"the group `{field.word}` must be an argument of its own, in lower case"
    elif "struct" in path and not field.type:
        yield path, f"a struct's field needs its type, as in `int m` or `float* a`, and this is just `{argument}`"
    elif "takes" in path and not field.word:
        yield path, "a function takes only argument words"
    elif field.type and field.word and (reason := _mismatch(operation, field)):
        yield path, f"`{argument}` cannot hold `{field.word}`, which needs {reason}"


def _mismatch(operation: Operation, field: Field) -> str | None:
    assert field.type
    kind, sizes = WORDS[field.word].replace("code", "size"), sizes_for(operation, field.word)
    if field.type.kind != kind or field.type.size not in sizes:
        what = {"size": "an integer", "scalar": operation.scalar_type, "map": "a CUtensorMap"}.get(kind, "a pointer")
        return f"{what} of {' or '.join(map(str, sizes))} bytes"
    if kind == "scalar" and field.type.code.startswith("2") != operation.is_complex:
        return operation.scalar_type
    return "a sign" if field.word.endswith(STRIDES) and field.type.code.isupper() else None


def _compound(operation: Operation, argument: Compound, path: KeyPath) -> Faults:
    if operation.kernel.python:
        yield path, "a Python kernel takes only words and groups"
    if bool(argument.struct) == bool(argument.function) or (argument.struct and argument.takes):
        yield path, "it needs either `struct`, or `function` and the words that it `takes`"
    if argument.function and len(path) > 2:
        yield path, "a function makes a whole argument, and cannot be a struct's field"
    for key, members in (("struct", argument.struct), ("takes", argument.takes)):
        for index, member in enumerate(members):
            yield from _argument(operation, member, (*path, key, index))
