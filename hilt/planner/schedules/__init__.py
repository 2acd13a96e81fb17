"""How an operation spreads its tiles over the device: its grid, its workspace and its cost."""

from hilt.planner.schedules.base import Schedule
from hilt.planner.schedules.boxed import Batched, Deep
from hilt.planner.schedules.grouped import Grouped
from hilt.planner.schedules.persistent import Persistent, StreamK
from hilt.planner.schedules.tiled import SplitK, Tiled

SCHEDULES: dict[str, Schedule] = {
    "tiled": Tiled(),
    "split-k": SplitK(),
    "persistent": Persistent(),
    "stream-k": StreamK(),
    "batched": Batched(),
    "deep": Deep(),
    "grouped": Grouped(),
    "listed": Grouped(),
}
