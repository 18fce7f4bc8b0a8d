"""Time zones. Times are held in UTC, and their zone says what a time without one means."""

import datetime
from typing import Any

import numpy as np

from fastbatch.system.extras import require

Zone = datetime.tzinfo | None


def zone_of(times: Any) -> Zone:
    """The zone of one series of times, or of an Arrow or Polars column of such series."""
    kind = getattr(times, "type", None) or getattr(times, "dtype", None)
    kind = getattr(kind, "pyarrow_dtype", kind)
    kind = getattr(kind, "value_type", None) or getattr(kind, "inner", kind)  # of a list
    zone = getattr(kind, "tz", None) or getattr(kind, "time_zone", None)
    if isinstance(zone, str):
        pa = require("pyarrow", "corpus")
        zone = pa.scalar(0, pa.timestamp("s", zone)).as_py().tzinfo
    if zone is None and isinstance(times, (list, tuple, np.ndarray)):
        first = next(iter(times), None)
        zone = first.tzinfo if isinstance(first, datetime.datetime) else None
    return zone


def has_zone(instant: Any) -> bool:
    return getattr(instant, "tzinfo", None) is not None


def in_utc(local: Any, zone: Any) -> Any:
    """The instant at which clocks in `zone` show `local`, a datetime64."""
    clock: Any = local.astype("M8[s]").item()
    if zone is None or not isinstance(clock, datetime.datetime):  # NaT, or past the year 9999
        return local
    # A zone from pytz gives a wrong offset unless it is attached by its own method.
    aware: Any = zone.localize(clock) if hasattr(zone, "localize") else clock.replace(tzinfo=zone)
    return local - np.timedelta64(int(aware.utcoffset().total_seconds()), "s")
