"""The JSON Schema of a manifest, for editors."""

import re
from typing import Any

import msgspec

from hilt.manifest.schema import Contents, Operation
from hilt.manifest.spelling import ALIASES
from hilt.manifest.words import GRID_WORDS, GROUPS, WORDS

_VARIABLE = {"type": "string", "pattern": r"\$"}


def json_schema() -> dict[str, Any]:
    """It offers the usual spellings and their aliases. The loader also forgives letter case."""
    _, records = msgspec.json.schema_components([Contents, Operation], ref_template="#/definitions/{name}")
    root, entry = records.pop("Contents"), records["Operation"]["properties"]
    typed = {"type": "string", "pattern": r"[ *]"}
    entry["arguments"]["items"] = {"anyOf": [{"enum": [*WORDS, *GROUPS]}, typed, {"$ref": "#/definitions/Compound"}]}
    axis = {"anyOf": [{"enum": list(GRID_WORDS)}, {"type": "integer", "minimum": 1}]}
    records["Launch"]["properties"]["grid"] = {"type": "array", "items": axis, "minItems": 1, "maxItems": 3}
    for record in records.values():
        record["properties"] = {key: _loosened(value) for key, value in record["properties"].items()}
    axes = {"type": "object", "additionalProperties": {"type": "array", "minItems": 1}}
    records["Operation"]["properties"]["for_each"] = axes
    root["properties"]["operations"]["items"] = {"$ref": "#/definitions/Operation"}
    root |= {"title": "hilt manifest", "patternProperties": {r"^(x-|\$schema$)": {}}, "definitions": records}
    del root["description"]
    return {"$schema": "http://json-schema.org/draft-07/schema#", **root}


def _loosened(schema: dict[str, Any]) -> dict[str, Any]:
    """So that any value in it may be a template's variable."""
    schema = dict(schema)
    if "prefixItems" in schema:  # which that draft lacks. Every such list has items of one kind
        schema["items"] = schema.pop("prefixItems")[0]
    for key in ("items", "additionalProperties"):
        if isinstance(schema.get(key), dict):
            schema[key] = _loosened(schema[key])
    if "enum" in schema:
        schema["enum"] = [*schema["enum"], *(alias for alias, word in ALIASES.items() if word in schema["enum"])]
    if "pattern" in schema:
        schema["pattern"] = re.sub(r"\(\?!\\n\)$", "", schema["pattern"])
    options = [option for inner in schema.pop("anyOf", ()) for option in _loosened(inner)["anyOf"][:-1]]
    return schema | {"anyOf": [*options, _VARIABLE]} if options else {"anyOf": [schema, _VARIABLE]}
