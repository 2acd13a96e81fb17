"""The words with which an entry lists its kernel's arguments and its grid."""

from typing import Literal

WordKind = Literal["pointer", "map", "scalar", "size", "code"]

MATRICES = ("a", "b", "c", "d")
GRID_WORDS = ("tiles", "tiles_m", "tiles_n", "batch")
SCALARS = ("alpha", "beta", "clamp_low", "clamp_high", "alpha.imag", "beta.imag")
BLOCKING = ("row_block", "row_inner", "column_block", "column_inner")
SCALING = ("batch_stride", "line_stride", "k_stride", "line_shift", "k_shift", "last")
# Small arrays that go with an operand. Each is named for that, and lies along its axes.
EXTRAS = (*(f"{matrix}.{kind}" for kind in ("scale", "zero", "factor", "count") for matrix in "ab"), "d.factor")
FLAGS = ("any", "rows", "columns")
EXTENTS = ("batches", "rows", "columns")
STRIDES = ("batch_stride", "row_stride", "column_stride")
PAIRING = ("paired_rows", "paired_columns", "conjugate")
CUT = ("rectangles", "units", "whole", "pieces", "head", "tail", "helpers")
EDGE = ("last_row", "last_column", "absent")
BOX = ("batches", "rows", "columns", "along", "sharing", "ahead")
PLACE = ("offset", "batch_step", "row_step", "column_step", "outer", "pitch", "stride", "shift", "hop")
CUT_MEMORY = ("counters", "partials")

WORDS: dict[str, WordKind] = {
    **dict.fromkeys((*MATRICES, "bias", "device_alpha", "device_beta", "workspace", "gate"), "pointer"),
    **{f"flags.{field}": "pointer" for field in FLAGS},
    **{f"{matrix}.map": "map" for matrix in ("a", "b", "d")},
    **dict.fromkeys(SCALARS, "scalar"),
    **dict.fromkeys(("m", "n", "k", "k.shift", *GRID_WORDS), "size"),
    **{f"ld{matrix}": "size" for matrix in MATRICES},
    **{f"{matrix}.{field}": "size" for matrix in MATRICES for field in EXTENTS + STRIDES},
    **dict.fromkeys(("bias.row_stride", "bias.column_stride"), "size"),
    **{f"{array}.type": "code" for array in (*MATRICES, "bias", "device_alpha", "device_beta")},
    **dict.fromkeys(("activation", "negate", "independent", "measuring", "paired"), "code"),
    **{f"{matrix}.imag": "pointer" for matrix in ("a", "b", "d")},
    **{f"{matrix}.{field}": "code" for matrix in ("a", "b", "d") for field in PAIRING},
    **{f"box.{field}": "code" for field in (*BOX, "depth")},
    **{f"{matrix}.place.{field}": "size" if field == "stride" else "code" for matrix in "abd" for field in PLACE},
    **{f"edge.{field}": "code" for field in EDGE},
    **{f"cut.{field}": "code" for field in CUT},
    **{f"cut.{field}": "pointer" for field in CUT_MEMORY},
    **{f"{matrix}.{field}": "size" for matrix in "ad" for field in BLOCKING},
    **dict.fromkeys((*EXTRAS, "offsets", "table"), "pointer"),
    **{f"{extra}.{field}": "code" for extra in EXTRAS for field in ("type", *SCALING)},
    **dict.fromkeys(("gain", "zero"), "scalar"),
    **dict.fromkeys(("xor", "offsets.type", "offsets.count"), "code"),
    **dict.fromkeys(("offsets.stride", "bias.batch_stride", "table.stride", "table.count"), "size"),
}


def _array(name: str, *fields: str) -> dict[str, str]:
    """Triton's tuples have a `type` already."""
    return {"pointer": name, "type_code": f"{name}.type"} | {field: f"{name}.{field}" for field in fields}


def _view(matrix: str, *others: str) -> dict[str, str]:
    return _array(matrix, "rows", "columns", *STRIDES, *others)


def _named(*words: str) -> dict[str, str]:
    return {word.replace(".", "_"): word for word in words}


_EPILOGUE = (
    *SCALARS,
    *("activation", "paired"),
    *("device_alpha", "device_alpha.type", "device_beta", "device_beta.type"),
    *("c", "c.type", "c.batch_stride", "c.row_stride", "c.column_stride"),
    *("bias", "bias.type", "bias.row_stride", "bias.column_stride"),
)

# A group stands for several words in a row. A Python kernel gets it as one named tuple, with these fields.
GROUPS: dict[str, dict[str, str]] = {
    **{f"{matrix}.view": _view(matrix) for matrix in MATRICES},
    **{f"{matrix}.planes": _view(matrix, "imag", *PAIRING) for matrix in ("a", "b", "d")},
    **{f"{matrix}.place": {field: f"{matrix}.place.{field}" for field in PLACE} for matrix in "abd"},
    "box": {field: f"box.{field}" for field in BOX},
    "cut": {field: f"cut.{field}" for field in CUT + CUT_MEMORY},
    "edge": {field: f"edge.{field}" for field in EDGE},
    "flags": {field: f"flags.{field}" for field in FLAGS},
    "epilogue": _named(*_EPILOGUE),
    "scaled_epilogue": _named(
        *_EPILOGUE,
        *("gain", "d.factor", "d.factor.type"),
        *(f"{matrix}.factor{field}" for matrix in "ab" for field in ("", ".type", ".batch_stride", ".line_stride")),
        *(f"{matrix}.count{field}" for matrix in "ab" for field in ("", ".batch_stride")),
    ),
    **{f"{matrix}.blocks": _view(matrix, *BLOCKING) for matrix in "ad"},
    **{f"{extra}s": _array(extra, *SCALING) for extra in EXTRAS[:4]},
    "groups": _array("offsets", "count", "stride") | {"bias_stride": "bias.batch_stride"},
    "members": {"pointer": "table", "stride": "table.stride", "count": "table.count"},
}
