"""Lays an entry's arguments over the parameters of a CUDA kernel, and checks that they agree."""

import math
from collections.abc import Iterator

from msgspec.structs import replace

from hilt.cubins.binary import Binary, Filled, Parameter
from hilt.cubins.elf import Cubin
from hilt.cubins.entries import parameter_types
from hilt.manifest.arguments import C_TYPES, Field, field_of
from hilt.manifest.kernel_rules import sizes_for
from hilt.manifest.schema import Argument, Compound, Operation, leaves
from hilt.manifest.words import GROUPS, WORDS

Placed = list[tuple[Field, int, int]]  # each with its offset and size


def laid_out(operation: Operation, binary: Binary, cubin: Cubin) -> Binary:
    """Raises `ValueError` with the reason."""
    arguments, places = list(_ungrouped(operation)), cubin.places(binary.entry)
    if len(arguments) != len(places):
        sizes = ", ".join(str(size) for _, size in places)
        raise ValueError(f"arguments lists {len(arguments)}, and the kernel takes {len(places)}, of {sizes} bytes")
    block, threads = operation.launch.block or (), cubin.threads(binary.entry)
    if math.prod(block) not in threads:
        raise ValueError(f"launch.block has {math.prod(block)} threads, and the kernel was compiled for {threads[-1]}")

    placed: Placed = []
    filled, types = [], parameter_types(binary.entry)
    for number, (argument, (offset, size)) in enumerate(zip(arguments, places, strict=True), 1):
        allowed: tuple[int, ...] = (size,)
        if isinstance(argument, str):
            field, name = field_of(argument), f"`{argument}`"
            allowed = (field.type.size,) if field.type else sizes_for(operation, field.word)
            placed.append((field, offset, size))
            if size in allowed and len(types) == len(places) and not _suits(types[number - 1], field):
                raise ValueError(f"parameter {number} of the kernel is a {types[number - 1]}, which cannot be {name}")
        elif argument.function:
            words = _parameters(operation, _members(operation, argument)[0])
            filled.append(Filled(argument.function, offset, size, words))
        else:
            members, end, _ = _members(operation, argument)
            allowed, name = (end,), "the struct"
            placed += [(field, offset + inside, length) for field, inside, length in members]
        if size not in allowed:
            needs = " or ".join(map(str, allowed))
            raise ValueError(f"parameter {number} of the kernel has {size} bytes, and {name} needs {needs}")

    blank = bytearray(max(map(sum, places)))
    for field, offset, _ in placed:
        blank[offset : offset + len(field.constant)] = field.constant
    parameters, shared_memory = _parameters(operation, placed), operation.launch.shared_memory
    return replace(
        binary, parameters=parameters, block=block, shared_memory=shared_memory, blank=bytes(blank), filled=(*filled,)
    )


def _suits(declared: str, field: Field) -> bool:
    """Whether a parameter of this C++ type may take it. One that hilt does not know may take anything."""
    kind = field.type.kind if field.type else WORDS[field.word].replace("code", "size")
    if "*" in declared:
        return kind == "pointer" and not (field.word == "d" and "const*" in declared)
    known = C_TYPES.get(declared)
    return known is None or known.kind == kind or (known.kind, kind) == ("size", "pointer")


def _ungrouped(operation: Operation) -> Iterator[Argument]:
    for argument in operation.arguments:
        yield from GROUPS[argument].values() if isinstance(argument, str) and argument in GROUPS else [argument]


def _members(operation: Operation, compound: Compound) -> tuple[Placed, int, int]:
    """As a C compiler places them. Also the size and the alignment of the whole."""
    placed: Placed = []
    end, widest = 0, 1
    for member in (*compound.struct, *leaves(compound.takes)):
        if isinstance(member, str):
            field = field_of(member)
            size = alignment = field.type.size if field.type else min(sizes_for(operation, field.word))
            inner: Placed = [(field, 0, size)]
        else:
            inner, size, alignment = _members(operation, member)
        start = end + -end % alignment
        placed += [(field, start + offset, length) for field, offset, length in inner]
        end, widest = start + size, max(widest, alignment)
    return placed, end + -end % widest, widest


def _parameters(operation: Operation, placed: Placed) -> tuple[Parameter, ...]:
    parameters = []
    for (_, word, _), offset, size in placed:
        if operation.is_complex and word in ("alpha", "beta"):
            parameters += [Parameter(word, offset, size // 2), Parameter(f"{word}.imag", offset + size // 2, size // 2)]
        elif word:
            parameters.append(Parameter(word, offset, size))
    return tuple(parameters)
