"""Peak memory, as the operating system counts it."""

import ctypes
import gc
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

_PROCESS = Path("/proc/self")


def status_bytes(field: str) -> int:
    """A memory figure of this process on Linux, such as "VmRSS" or "RssAnon"."""
    found = re.search(rf"{field}:\s+(\d+) kB", (_PROCESS / "status").read_text())
    if found is None:
        raise KeyError(field)
    return int(found[1]) * 1024


def with_peak(run: Callable[[], Any]) -> tuple[Any, int | None]:
    """The result of `run`, and the most that the resident size grew by meanwhile, on Linux."""
    gc.collect()
    try:
        # Memory that the allocator kept from earlier work would hide this call's.
        ctypes.CDLL(None).malloc_trim(0)
        (_PROCESS / "clear_refs").write_text("5")
    except (AttributeError, OSError):
        return run(), None
    before = status_bytes("VmRSS")
    result = run()
    return result, max(0, status_bytes("VmHWM") - before)
