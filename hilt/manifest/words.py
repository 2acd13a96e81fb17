"""The words with which an entry lists its kernel's arguments and its grid."""

from collections.abc import Iterable
from typing import Literal

WordKind = Literal["pointer", "map", "scalar", "size", "code"]

MATRICES = ("a", "b", "c", "d")
GRID_WORDS = ("tiles", "tiles_m", "tiles_n", "batch")
SCALARS = ("alpha", "beta", "clamp_low", "clamp_high")
FLAGS = ("any", "rows", "columns")
EXTENTS = ("batches", "rows", "columns")
STRIDES = ("batch_stride", "row_stride", "column_stride")

WORDS: dict[str, WordKind] = {
    **dict.fromkeys((*MATRICES, "bias", "device_alpha", "device_beta", "workspace"), "pointer"),
    **{f"flags.{field}": "pointer" for field in FLAGS},
    **{f"{matrix}.map": "map" for matrix in ("a", "b", "d")},
    **dict.fromkeys(SCALARS, "scalar"),
    **dict.fromkeys(("m", "n", "k", *GRID_WORDS), "size"),
    **{f"ld{matrix}": "size" for matrix in MATRICES},
    **{f"{matrix}.{field}": "size" for matrix in MATRICES for field in EXTENTS + STRIDES},
    **dict.fromkeys(("bias.row_stride", "bias.column_stride"), "size"),
    **{f"{array}.type": "code" for array in (*MATRICES, "bias", "device_alpha", "device_beta")},
    **dict.fromkeys(("activation", "negate", "independent"), "code"),
}

# A group stands for several words in a row. A Python kernel gets it as one named tuple, with these fields.
GROUPS: dict[str, dict[str, str]] = {
    **{
        f"{matrix}.view": {"pointer": matrix, "type_code": f"{matrix}.type"}  # Triton's tuples have a `type` already
        | {field: f"{matrix}.{field}" for field in ("rows", "columns", *STRIDES)}
        for matrix in MATRICES
    },
    "flags": {field: f"flags.{field}" for field in FLAGS},
    "epilogue": {
        word.replace(".", "_"): word
        for word in (
            *SCALARS,
            "activation",
            *("device_alpha", "device_alpha.type", "device_beta", "device_beta.type"),
            *("c", "c.type", "c.batch_stride", "c.row_stride", "c.column_stride"),
            *("bias", "bias.type", "bias.row_stride", "bias.column_stride"),
        )
    },
}


def flatten(arguments: Iterable[str]) -> list[str]:
    return [word for argument in arguments for word in GROUPS.get(argument, {"": argument}).values()]
