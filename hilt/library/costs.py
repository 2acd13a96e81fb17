"""Where the coefficients of the cost model are kept."""

import functools
from pathlib import Path

from hilt.library.device import Device
from hilt.library.records import Records
from hilt.manifest.schema import Cost

SHIPPED = Path(__file__).parent.parent / "manifest" / "costs.json"


@functools.cache
def shipped_costs() -> dict[str, Cost]:
    """Those of the H100, which stand in for any GPU that has not been calibrated."""
    return Records(SHIPPED, Cost).read()


def calibration_of(device: Device) -> Records[Cost]:
    return Records.in_cache("calibration", device, Cost)
