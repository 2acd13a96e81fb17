"""A kernel launch with everything decided but the addresses and the scalars."""

from msgspec import Struct

from hilt.manifest.schema import Operation

# What a call supplies, in this order. A scalar on the device has its address in the slot with `device_`.
SLOTS = (
    *("a", "b", "d", "c", "bias", "device_alpha", "device_beta"),
    *("alpha", "beta", "clamp_low", "clamp_high", "workspace"),
    *("a.imag", "b.imag", "d.imag", "c.imag", "bias.imag", "alpha.imag", "beta.imag"),
    *("scale_a", "scale_b", "zero_b", "scale_d", "offsets", "gain", "zero"),
    *("table", "table.count"),
)


class Address(Struct, frozen=True):
    buffer: str
    offset: int


class Scalar(Struct, frozen=True):
    name: str


class TiledMap(Struct, frozen=True):
    """The arguments of cuTensorMapEncodeTiled: the contiguous axis first, and strides in bytes for the others."""

    address: Address
    element_bytes: int
    sizes: tuple[int, ...]
    strides: tuple[int, ...]
    box: tuple[int, ...]
    swizzle: int
    round_to_tf32: bool = False
    fetched_bytes: int = 128  # that a miss brings into L2


Value = int | float | Address | Scalar | TiledMap


class Call(Struct, frozen=True):
    operation: Operation
    grid: tuple[int, int, int]
    cluster: tuple[int, int, int]
    arguments: dict[str, Value]  # by word
