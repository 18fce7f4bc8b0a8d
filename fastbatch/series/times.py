"""The times of steps, and intervals and instants in the unit of those times.

Times are held in UTC, and their zone says what a time without one means.
"""

import datetime
import math
import numbers
import re
from typing import Any

import numpy as np

from fastbatch._core import steps_before
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Int64Array
from fastbatch.series.arguments import as_series, check_lines_up, list_series, without_zone
from fastbatch.system.extras import require

Zone = datetime.tzinfo | None

# Units are converted in Python's integers, since NumPy's own conversion wraps around silently.
_MONTHS = {"Y": 12, "M": 1}
_SECONDS = {"W": 604800, "D": 86400, "h": 3600, "m": 60, "s": 1}
_ATTOSECONDS = {unit: seconds * 10**18 for unit, seconds in _SECONDS.items()} | {
    unit: 1000**power for power, unit in enumerate(("as", "fs", "ps", "ns", "us", "ms"))
}


def as_times(
    times: Any, lengths: Int64Array, future_lengths: Int64Array
) -> tuple[Ragged, list[Zone]]:
    """`times` in a dtype that the kernels read, and the zone of all series, or of each.

    There is a time for each step of the series, or for each step of their `future`.
    """
    items, zones = list_series(times, "times", scalar_steps=True), [zone_of(times)]
    if isinstance(items, list):
        if zones == [None]:
            zones = [zone_of(row) for row in items]
            usual = next(filter(None, zones), None)  # for the empty series, which show none
            zones = [zone if length else usual for zone, length in zip(zones, future_lengths)]
        items = [_from_objects(without_zone(row)) for row in items]
    rows = as_series(items, "times")
    if future_lengths is lengths or not np.array_equal(rows.lengths, future_lengths):
        check_lines_up(rows, "times", lengths)
    return _in_kernel_dtype(rows), zones if len(set(map(str, zones))) > 1 else zones[:1]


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


def _in_kernel_dtype(rows: Ragged) -> Ragged:
    dtype = rows.dtype
    if dtype.kind not in "iufMm" or dtype.itemsize > 8:
        raise TypeError(f"times must hold numbers or datetimes, not {dtype}")
    if rows.step_shape:
        raise ValueError(f"times must have one value a step, not shape {rows.step_shape}")
    if dtype.kind != "u" and dtype.itemsize >= 4:
        return rows
    values = rows.values
    if dtype == np.uint64 and int(values.max(initial=0)) >= 2**63:
        raise ValueError(f"times must be below 2**63, not {values.max()}; subtract the first")
    return Ragged.from_lengths(values.astype("f4" if dtype.kind == "f" else "i8"), rows.lengths)


def _from_objects(row: Any) -> Any:
    """A row of Python's dates or durations as an array; any other row as it is."""
    if hasattr(row, "__array__") and np.asarray(row).dtype != object:
        return row
    first = next(iter(row), None) if hasattr(row, "__len__") else None
    if isinstance(first, (datetime.date, datetime.timedelta, np.datetime64, np.timedelta64)):
        return np.array([_as_numpy(time) for time in row])
    return row


def _as_numpy(value: Any) -> Any:
    """Python's and pandas' instants (in UTC) and durations as NumPy's; anything else as it is."""
    if isinstance(value, (datetime.date, datetime.timedelta)) and hasattr(value, "to_numpy"):
        return value.to_numpy()
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        return np.datetime64(value.astimezone(datetime.timezone.utc).replace(tzinfo=None))
    if isinstance(value, datetime.date):
        return np.datetime64(value)
    if isinstance(value, datetime.timedelta):
        if value.microseconds == 0:
            return np.timedelta64(value.days * 86400 + value.seconds, "s")
        return np.timedelta64(value // datetime.timedelta(microseconds=1), "us")
    return value


def _in_units(value: Any, dtype: np.dtype[Any], name: str) -> tuple[int, int]:
    """A datetime64 or timedelta64 in the unit of `dtype`, as a numerator and a denominator."""
    if np.isnat(value):
        raise ValueError(f"{name} must not be NaT")
    unit, multiple = np.datetime_data(dtype)
    if value.dtype.kind == "M" and unit in _MONTHS:
        month = value.astype("M8[M]")
        return int(month.astype("i8")) + bool(value > month), _MONTHS[unit] * multiple
    if value.dtype.kind == "M" and np.datetime_data(value.dtype)[0] in _MONTHS:
        value = value.astype("M8[D]")
    own_unit, own_multiple = np.datetime_data(value.dtype)
    scale = _MONTHS if unit in _MONTHS else _ATTOSECONDS
    if unit not in scale or own_unit not in scale:
        raise ValueError(
            f"{name}={value!r} has no fixed length in the unit of the times, {dtype}; "
            "give both in months, or the longest month as 31 days"
        )
    return int(value.astype("i8")) * own_multiple * scale[own_unit], scale[unit] * multiple


def _as_ratio(value: Any, dtype: np.dtype[Any], name: str, kind: type) -> tuple[int, int]:
    """`value` exactly, in the unit of `dtype`. For datetimes it must be of NumPy's type `kind`."""
    value = _as_numpy(value)
    if dtype.kind in "Mm":
        if not isinstance(value, kind):
            raise TypeError(
                f"{name} must be a {kind.__name__.removesuffix('64')} for times of {dtype}, "
                f"not {type(value).__name__}"
            )
        return _in_units(value, dtype, name)
    if not isinstance(value, numbers.Real) or isinstance(value, (bool, np.timedelta64)):
        raise TypeError(f"{name} must be a number for times of {dtype}, not {type(value).__name__}")
    if isinstance(value, numbers.Integral):
        return int(value), 1
    if not math.isfinite(value):
        raise ValueError(f"{name} must be finite, not {value}")
    return float(value).as_integer_ratio()


def _as_float(numerator: int, denominator: int, name: str) -> float:
    try:
        return numerator / denominator
    except OverflowError:
        raise ValueError(f"{name} is too large for a float") from None


def as_step(step: Any, times: Ragged, *, is_exact: bool = False) -> float:
    """The longest interval that is no gap: a float for float times, else an int in their unit."""
    numerator, denominator = _as_ratio(step, times.dtype, "step", np.timedelta64)
    if numerator <= 0:
        raise ValueError("step must be positive")
    if times.dtype.kind == "f":
        return _as_float(numerator, denominator, "step")
    if is_exact and (numerator % denominator or numerator // denominator >= 2**63):
        raise ValueError(
            f"step={step!r} makes no grid for times of {times.dtype}: it must be a whole number "
            "of their unit, below 2**63"
        )
    return min(numerator // denominator, 2**64 - 1)


def in_periods(instant: Any, time_type: Any) -> Any:
    """For a column of pandas' periods, the number of the first that does not begin earlier."""
    is_period = getattr(time_type, "extension_name", None) == "pandas.period"
    if not is_period or isinstance(instant, numbers.Real):
        return instant
    pd = require("pandas", "calendar")
    try:
        instant = pd.Period(instant) if isinstance(instant, str) else instant
        moment = pd.Timestamp(getattr(instant, "start_time", instant))
        period = moment.to_period(time_type.freq)
    except (ValueError, TypeError):
        raise ValueError(f'at must be a period such as "2020-07", not {instant!r}') from None
    return period.ordinal + (period.start_time < moment)


def count_before(times: Ragged, zones: list[Zone], instant: Any) -> Int64Array:
    """How many times of each series come before `instant`, which by default is in their zone."""
    if times.dtype.kind == "M" and isinstance(instant, str):
        if re.search(r"[.,]\d{6}0*[1-9]", instant):  # `fromisoformat` would drop those digits
            raise ValueError(f"at={instant!r} is finer than a microsecond; pass a numpy.datetime64")
        try:
            is_year_or_month = re.fullmatch(r"\d{4}(-\d\d)?", instant)
            text = f"{instant}-01-01"[:10] if is_year_or_month else instant.replace("Z", "+00:00")
            instant = datetime.datetime.fromisoformat(text)
        except ValueError:
            raise ValueError(f'at must be a date such as "2013-10-01", not {instant!r}') from None
    counts = _count_before(times, instant)
    if times.dtype.kind == "M" and getattr(instant, "tzinfo", None) is None:
        names = np.array([str(zone) for zone in zones])
        for name, zone in dict(zip(names, zones)).items():
            local = _count_before(times, _in_utc(_as_numpy(instant), zone))
            counts = np.where(names == name, local, counts)
    return counts


def _count_before(times: Ragged, instant: Any) -> Int64Array:
    dtype = times.dtype
    kind = np.timedelta64 if dtype.kind == "m" else np.datetime64
    numerator, denominator = _as_ratio(instant, dtype, "at", kind)
    if dtype.kind == "f":
        with np.errstate(over="ignore"):  # rounded as the times were
            rounded = float(dtype.type(_as_float(numerator, denominator, "at")))
        return steps_before(times._table, rounded)
    whole = -(-numerator // denominator)
    return times.lengths if whole >= 2**63 else steps_before(times._table, max(whole, -(2**63)))


def _in_utc(local: Any, zone: Any) -> Any:
    """The instant at which clocks in `zone` show `local`, a datetime64."""
    clock: Any = local.astype("M8[s]").item()
    if zone is None or not isinstance(clock, datetime.datetime):  # NaT, or past the year 9999
        return local
    # A zone from pytz gives a wrong offset unless it is attached by its own method.
    aware: Any = zone.localize(clock) if hasattr(zone, "localize") else clock.replace(tzinfo=zone)
    return local - np.timedelta64(int(aware.utcoffset().total_seconds()), "s")
