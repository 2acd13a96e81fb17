"""Turns what people type into the schema's records, or says which key is wrong and what would be right."""

import functools
import re
import types
from typing import Annotated, Any, Literal, Union, get_args, get_origin

import msgspec

from hilt.errors import suggestion
from hilt.manifest.schema import ArchitectureName
from hilt.manifest.vocabulary import TYPES

KeyPath = tuple[str | int, ...]

# Letter case, underscores, hyphens and spaces do not count.
ALIASES = {
    **{element.long_name: name for name, element in TYPES.items()},
    **{f"fp{bits}": f"f{bits}" for bits in (16, 32, 64)},
    **{f"i{bits}": f"s{bits}" for bits in (4, 8, 32)},
    "half": "f16",
    "float": "f32",
    "double": "f64",
    "int": "s32",
    "row_major": "row",
    "r": "row",
    "column_major": "column",
    "col_major": "column",
    "col": "column",
    "c": "column",
}


class Fault(Exception):  # noqa: N818 - the loader makes it an error, with the file and the line
    def __init__(self, path: KeyPath, message: str) -> None:
        self.path, self.message = path, message


def folded(word: object) -> str:
    return re.sub(r"[-_ ]", "", str(word).lower())


def converted[Kind](value: Any, kind: type[Kind], path: KeyPath = ()) -> Kind:
    try:
        return msgspec.convert(value, kind)
    except msgspec.ValidationError:  # the slow way is only for other spellings, and for mistakes
        found: Kind = _mended(value, kind, path)
        return found


def _mended(value: Any, kind: Any, path: KeyPath) -> Any:
    while get_origin(kind) is Union:
        if any(type(value) is option for option in get_args(kind)):
            return value
        options = [option for option in get_args(kind) if option is not types.NoneType]
        shape = dict if isinstance(value, dict) else tuple if isinstance(value, list) else None
        kind = next((option for option in options if _shape(option) is shape), options[0])
    bare = _bare(kind)
    if get_origin(bare) is Literal:
        return _word(value, get_args(bare), path)
    if _shape(kind) is dict and isinstance(value, dict):
        if get_origin(bare) is not dict:
            return _record(value, bare, path)
        key_kind, item_kind = get_args(bare)
        keys = _keys(value, path, lambda key: _mended(key, key_kind, (*path, key)))
        value = {name: _mended(value[key], item_kind, (*path, key)) for name, key in keys.items()}
    elif _shape(kind) is tuple:
        items = value if isinstance(value, list) else [] if value is None else [value]
        value = [_mended(item, get_args(bare)[0], (*path, index)) for index, item in enumerate(items)]
    elif bare is str and type(value) in (int, float) and bare is kind:
        value = str(value)
    elif kind is ArchitectureName:
        value = str(value).lower()
    try:
        return value if kind is Any else msgspec.convert(value, kind, strict=False)
    except msgspec.ValidationError as error:
        wanted = (
            str(error).replace("`array`", "a list").replace("`object`", "a mapping").replace("Expected", "expected")
        )
        if "regex" in wanted and (description := get_args(kind)[1].description):
            wanted = f"expected a name, {description}"
        raise Fault(path, wanted if isinstance(value, list | dict) else f"it is {value!r}: {wanted}") from None


def _bare(kind: Any) -> Any:
    return get_args(kind)[0] if get_origin(kind) is Annotated else kind


def _shape(kind: Any) -> type | None:
    """`dict` for what is written as a mapping, and `tuple` for a list."""
    origin = get_origin(_bare(kind)) or _bare(kind)
    if origin is tuple:
        return tuple
    return dict if origin is dict or (isinstance(origin, type) and issubclass(origin, msgspec.Struct)) else None


@functools.cache
def _spellings(words: tuple[Any, ...]) -> dict[str, Any]:
    return {folded(alias): word for alias, word in ALIASES.items() if word in words} | {folded(x): x for x in words}


def _word(value: Any, words: tuple[Any, ...], path: KeyPath) -> Any:
    if isinstance(value, list | dict) or folded(value) not in _spellings(words) or str(value).startswith("-"):
        raise Fault(
            path, f"it cannot be {'empty' if value is None else f'`{value}`'}{suggestion(value, map(str, words))}"
        )
    return _spellings(words)[folded(value)]


def _keys(given: dict[Any, Any], path: KeyPath, mend: Any) -> dict[str, Any]:
    """Each key as it was typed, by its proper spelling."""
    keys: dict[str, Any] = {}
    for key in given:
        if keys.setdefault(name := mend(key), key) is not key:
            raise Fault((*path, key), f"the key {name} is given twice")
    return keys


_fields = functools.cache(lambda kind: {folded(field.name): field for field in msgspec.structs.fields(kind)})


def _record(given: dict[Any, Any], kind: Any, path: KeyPath) -> Any:
    fields = _fields(kind)

    def known(key: Any) -> str:
        if folded(key) not in fields:
            raise Fault((*path, key), f"there is no such key{suggestion(key, kind.__struct_fields__)}")
        return folded(key)

    keys = _keys(given, path, known)
    for name, field in fields.items():
        if field.required and name not in keys:
            raise Fault(path, f"the key `{field.name}` is missing")
    return kind(**{fields[x].name: _mended(given[key], fields[x].type, (*path, key)) for x, key in keys.items()})
