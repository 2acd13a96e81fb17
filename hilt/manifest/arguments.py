"""The grammar of an argument: a word or a number, which a type may precede as it does in C."""

import functools
import re
import struct
from typing import NamedTuple

from hilt.errors import suggestion
from hilt.manifest.words import GROUPS, WORDS, WordKind


class CType(NamedTuple):
    size: int
    kind: WordKind  # of the words that it can hold; an integer is a `size`
    code: str  # for the struct module


POINTER = CType(8, "pointer", "Q")
_SPELLINGS = {
    "?": "bool",
    "b": "char, signed char, int8_t",
    "B": "unsigned char, uint8_t",
    "h": "short, int16_t",
    "H": "unsigned short, uint16_t",
    "i": "int, int32_t",
    "I": "unsigned, unsigned int, uint, uint32_t",
    "q": "long, long long, int64_t, ptrdiff_t",
    "Q": "unsigned long, unsigned long long, uint64_t, size_t",
    "e": "half, __half",
    "f": "float",
    "d": "double",
    "2f": "float2, cuComplex, cuFloatComplex",
    "2d": "double2, cuDoubleComplex",
    "128s": "CUtensorMap",
}
# Each is aligned to its size.
C_TYPES = {
    name: CType(struct.calcsize(code), "map" if "s" in code else "scalar" if code[-1] in "efd" else "size", code)
    for code, names in _SPELLINGS.items()
    for name in names.split(", ")
}
_QUALIFIERS = re.compile(r"\b(const|volatile|__grid_constant__|cuda::|std::)")


class Field(NamedTuple):
    type: CType | None
    word: str  # or a group, or empty for a number
    constant: bytes = b""


@functools.lru_cache(4096)
def field_of(text: str) -> Field:
    """Raises `ValueError` with the reason."""
    *qualified, value = text.rstrip("; ").replace("*", " * ").split() or [""]
    spelling = " ".join(_QUALIFIERS.sub("", " ".join(qualified)).split())
    if "*" not in spelling and spelling and spelling not in C_TYPES:
        raise ValueError(f"`{spelling}` is not a type{suggestion(spelling, C_TYPES)}")
    kind, word = POINTER if "*" in spelling else C_TYPES.get(spelling), value.lower()
    if word in WORDS or (word in GROUPS and not kind):
        return Field(kind, word)
    number = {"true": "1", "false": "0", "nullptr": "0"}.get(word, word)
    if not re.fullmatch(r"[-+]?\.?\d.*", number):
        raise ValueError(f"`{value}` is not an argument word{suggestion(word, [*WORDS, *GROUPS])}")
    if kind is None:
        raise ValueError(f"the number {value} needs its type, as in `int {value}`")
    try:
        parsed = float(number.removesuffix("f")) if kind.kind == "scalar" else int(number, 0)
        return Field(kind, "", struct.pack(f"<{kind.code}", *(parsed, 0)[: 1 + kind.code.startswith("2")]))
    except ValueError, OverflowError, struct.error:
        raise ValueError(f"{value} does not fit the type `{spelling}`") from None
