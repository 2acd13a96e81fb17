"""All that planning needs to know about a GPU."""

from msgspec import Struct

from hilt.manifest.schema import Cost, Operation


class Device(Struct, frozen=True):
    name: str
    capability: int  # 90 for 9.0
    multiprocessors: int
    shared_memory: int  # the most that one block can have, in bytes
    cache: int  # bytes of L2
    bandwidth: float  # of device memory at its peak, in bytes a microsecond
    clock: float = 0  # at its highest, in cycles a microsecond
    costs: dict[str, Cost] = {}  # as calibrated, by name

    def cost_of(self, operation: Operation) -> Cost | None:
        return self.costs.get(operation.cost_name) or (None if isinstance(operation.cost, str) else operation.cost)


H100 = Device("NVIDIA H100 80GB HBM3", 90, 132, 232448, 52428800, 3352320.0, 1980)
