"""Finds the kernel that an entry means, among the mangled names of a cubin."""

import contextlib
import ctypes
import re
from collections.abc import Sequence

from hilt.errors import suggestion


def entry_among(symbols: Sequence[str], wanted: str | None) -> str:
    """`wanted` may leave out the return type, the parameters, the template's arguments and the namespaces."""
    if wanted and wanted in symbols:
        return wanted
    names = {symbol: _demangled(symbol) for symbol in symbols}
    found = list(symbols)
    if wanted:
        exact, inner = ([x for x in symbols if _plain(wanted) in _forms(names[x], bare)] for bare in (False, True))
        found = exact or inner
    if len(found) == 1:
        return found[0]
    if found:
        raise ValueError(f"it has several kernels, so `entry` must name one of: {'; '.join(names[x] for x in found)}")
    short = [_without_parameters(name).removeprefix("void ") for name in names.values()]
    raise ValueError(f"it has no kernel named {wanted}{suggestion(wanted, short)}" if wanted else "it has no kernel")


def parameter_types(symbol: str) -> list[str]:
    """As C++ spells them, or none for an `extern "C"` kernel."""
    name, depth, types = _demangled(symbol), 0, [""]
    for letter in name[len(_without_parameters(name)) + 1 : -1]:
        depth += (letter in "<(") - (letter in ">)")
        types[-1:] = [types[-1], ""] if letter == "," and not depth else [types[-1] + letter]
    return [kind.strip() for kind in types if kind]


def _demangled(symbol: str) -> str:
    if not symbol.startswith("_Z"):
        return symbol
    with contextlib.suppress(OSError):  # only Linux has the library
        library = ctypes.CDLL("libstdc++.so.6")
        demangle = library["__cxa_demangle"]
        demangle.restype = ctypes.c_void_p
        if text := demangle(symbol.encode(), None, None, None):
            name = ctypes.string_at(text).decode()
            library.free(ctypes.c_void_p(text))
            return name
    # It refuses a symbol of over 1024 characters, as CUTLASS's are. The name itself is words after their lengths.
    words, rest = list[str](), symbol[2:].lstrip("NL")
    while length := re.match(r"\d+", rest):
        end = length.end() + int(length[0])
        words, rest = [*words, rest[length.end() : end]], rest[end:]
    return "::".join(words) + f"<{symbol}>" * rest.startswith("I")


def _without_parameters(name: str) -> str:
    depth = 0
    for place in reversed(range(len(name) * name.endswith(")"))):
        if (depth := depth + (name[place] == ")") - (name[place] == "(")) == 0:
            return name[:place]
    return name


def _forms(name: str, without_namespaces: bool) -> tuple[str, ...]:
    whole = re.sub(r"^(\w+::)+", "", _plain(name)) if without_namespaces else _plain(name)
    return whole, _without_parameters(whole), re.split(r"[<(]", whole)[0]


def _plain(name: str) -> str:
    """c++filt writes a template's argument as `32u`, and cu++filt as `(unsigned int)32`."""
    name = re.sub(r"\(bool\)([01])", lambda match: ("false", "true")[int(match[1])], name.strip().removeprefix("void "))
    name = re.sub(r"\([\w :]+\)(?=-?\d)|\b(\d+)[uUlL]+\b", lambda match: match[1] or "", name)
    return "".join(name.replace("(anonymous namespace)::", "").split())
