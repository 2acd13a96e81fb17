"""The least time that a GPU's memory and arithmetic allow a product."""

from hilt.library.device import Device
from hilt.manifest.vocabulary import is_complex, real_type
from hilt.profiler.workload import Workload

# Operations in one cycle of one multiprocessor's tensor cores, by compute capability.
_RATES = {
    80: {"16": 2048, "f64": 128, "s8": 4096, "s4": 8192, "b1": 32768},
    90: {"16": 4096, "f64": 256, "s8": 8192, "s4": 8192, "b1": 65536, "e4m3": 8192},
}
_ALIKE = {"f16": "16", "bf16": "16", "f32": "16", "u8": "s8", "u4": "s4", "e5m2": "e4m3"}
_PRODUCTS = {"full": 6, "fast": 3, "tf32": 2}  # of 16 bits, as the cheapest way to one of f32


def real_operations(workload: Workload) -> int:
    return workload.operations * (4 if is_complex(workload.dtype) else 1)


def least_microseconds(workload: Workload, device: Device) -> float | None:
    """None where the arithmetic's rate is not known."""
    dtype = real_type(workload.dtype)
    rate = _RATES.get(device.capability, {}).get(_ALIKE.get(dtype, dtype), 0) * device.multiprocessors * device.clock
    operations = real_operations(workload) * (_PRODUCTS[workload.accuracy] if dtype == "f32" else 1)
    return max(operations / rate, workload.bytes / device.bandwidth) if rate else None
