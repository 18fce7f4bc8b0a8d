import datetime as dt

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import fastbatch as fb

HOURS = [0, 1, 2, 7, 8]
START = dt.datetime(2013, 3, 10)
EAST = dt.timezone(dt.timedelta(hours=-5))
INSTANTS = [START + dt.timedelta(hours=hour) for hour in HOURS]


def pairs(times, step):
    return [x.tolist() for x in fb.Windows(np.arange(len(times)), 2, times=times, step=step)]


@pytest.mark.parametrize(
    ("times", "step"),
    [
        (HOURS, 1),
        (HOURS, 4.5),
        (np.array(HOURS, np.float16), 1),
        (np.array(HOURS) + 2**62, 1),
        (np.array(INSTANTS, "M8[ns]"), np.timedelta64(1, "h")),
        (np.array(INSTANTS, "M8[h]"), np.timedelta64(299, "m")),
        (list(np.array(INSTANTS, "M8[s]")), pd.Timedelta("1h")),
        (INSTANTS, dt.timedelta(hours=1)),
        ([time.replace(tzinfo=EAST) for time in INSTANTS], dt.timedelta(hours=1)),
        (pd.DatetimeIndex(INSTANTS, tz="UTC").tz_convert("America/New_York"), pd.Timedelta("1h")),
        ([dt.date(2020, 1, 1 + day) for day in HOURS], dt.timedelta(days=1)),
        ([dt.timedelta(hours=hour) for hour in HOURS], dt.timedelta(hours=1, microseconds=1)),
        (np.array(HOURS, "M8[M]"), np.timedelta64(1, "M")),
        (np.array(HOURS, "M8[M]").astype("M8[D]"), np.timedelta64(31, "D")),
    ],
)
def test_no_window_spans_a_hole_in_time(times, step):
    assert pairs(times, step) == [[0, 1], [1, 2], [3, 4]]


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_rounding_in_float_times_is_no_gap(dtype):
    times = np.delete(1000 + np.arange(1000) * 0.1, 500).astype(dtype)
    assert pairs(times, 0.1) == [[i, i + 1] for i in range(998) if i != 499]


def test_coarse_floats_still_show_a_missing_step():
    assert pairs(np.array(HOURS, "f4") + 2**23, 1) == [[0, 1], [1, 2], [3, 4]]
    assert pairs(np.array([0, 1, 3], "f4") + 2**23, 1) == [[0, 1]]


def test_huge_intervals_and_steps_do_not_wrap():
    assert pairs([-(2**63), 2**63 - 2, 2**63 - 1], 5) == [[1, 2]]
    assert pairs([-(2**63), 2**63 - 1], 10**30) == [[0, 1]]
    assert len(pairs(np.array(INSTANTS, "M8[ns]"), np.timedelta64(10**9, "D"))) == 4


def test_times_without_a_step_have_no_gaps():
    assert len(pairs(HOURS, None)) == 4


def test_a_stack_of_times_is_one_row_for_each_series():
    w = fb.Windows([[1, 2, 3], [4, 5, 6]], 2, times=np.array([[0, 1, 3], [0, 2, 3]]), step=1)
    assert [x.tolist() for x in w] == [[1, 2], [5, 6]]


@pytest.mark.parametrize(
    ("times", "message"),
    [
        ([0, 1, 1], "step 2 of series 1 has 1 after 1"),
        ([0, 2, 1], "step 2 of series 1 has 1 after 2"),
        ([0, np.nan, 2], "step 1 of series 1 has nan"),
        ([0, 1, np.inf], "step 2 of series 1 has inf"),
        (np.array(["NaT", "2020", "2021"], "M8[Y]"), "step 0 of series 1 has NaT"),
        (np.array(["2020", "2021", "NaT"], "M8[Y]"), "step 2 of series 1 has NaT"),
        (np.array([0, 1, 2**63], "u8"), r"below 2\*\*63"),
    ],
)
def test_times_must_rise(times, message):
    times = np.asarray(times)
    with pytest.raises(ValueError, match=message):
        fb.Windows([[1], [1, 2, 3]], 2, times=[np.zeros(1, times.dtype), times])


@pytest.mark.parametrize(
    ("times", "step", "error", "message"),
    [
        (HOURS, 0, ValueError, "step must be positive"),
        (HOURS, float("nan"), ValueError, "step must be finite"),
        (HOURS, True, TypeError, "step must be a number"),
        (HOURS, np.timedelta64(1, "h"), TypeError, "step must be a number"),
        ([0.5, 1.5], 10**400, ValueError, "too large"),
        (INSTANTS, 1, TypeError, "step must be a timedelta"),
        (INSTANTS, np.timedelta64("NaT", "s"), ValueError, "NaT"),
        (INSTANTS, np.timedelta64(1, "M"), ValueError, "31 days"),
        ([1j, 2j], 1, TypeError, "numbers or datetimes"),
    ],
)
def test_a_step_must_suit_the_times(times, step, error, message):
    with pytest.raises(error, match=message):
        pairs(times, step)


@pytest.mark.parametrize(
    "at",
    [
        "2013-03-10T07:00",
        "2013-03-10T02:00:01Z",
        np.datetime64("2013-03-10T02:00:00.000000001"),
        dt.datetime(2013, 3, 10, 1, tzinfo=EAST),
        pd.Timestamp("2013-03-10 01:00", tz="America/New_York"),
    ],
)
@pytest.mark.parametrize("unit", ["h", "ns"])
def test_a_cut_may_be_any_kind_of_instant(at, unit):
    w = fb.Windows(HOURS, 1, times=np.array(INSTANTS, f"M8[{unit}]"))
    assert [len(part) for part in w.split(at=at)] == [3, 2]


@pytest.mark.parametrize(
    ("times", "at"),
    [
        (np.array(HOURS, "M8[M]"), "1970-03-02"),
        (np.array(HOURS, "M8[M]").astype("M8[s]"), np.datetime64("1970-08")),
        (np.array([0.4, 0.5, 0.6, 0.7, 0.8], "f4"), 0.7),
        (np.array(HOURS, "m8[h]"), dt.timedelta(hours=3)),
        (HOURS, 2.5),
    ],
)
def test_a_cut_is_taken_in_the_unit_of_the_times(times, at):
    assert [len(part) for part in fb.Windows(HOURS, 1, times=times).split(at=at)] == [3, 2]


TOKYO = pd.date_range("2021-03-01", periods=10, tz="Asia/Tokyo")
ZONED = {
    "index": lambda: TOKYO,
    "list of series": lambda: [pd.Series(TOKYO)],
    "datetimes": lambda: list(TOKYO.to_pydatetime()),
    "objects": lambda: pd.Series(TOKYO, dtype=object),
    "arrow": lambda: pa.array(TOKYO),
    "pandas on arrow": lambda: pd.Series(TOKYO, dtype=pd.ArrowDtype(pa.array(TOKYO).type)),
    "polars": lambda: pl.Series(TOKYO),
}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("kind", [*ZONED, "table"])
@pytest.mark.parametrize(
    "at",
    ["2021-03-06", dt.date(2021, 3, 6), pd.Timestamp("2021-03-06"), np.datetime64("2021-03-06")],
)
def test_a_cut_without_a_zone_is_in_the_zone_of_the_times(kind, at):
    if kind == "table":
        w = fb.Windows.from_table({"t": TOKYO, "x": range(10)}, 1, by=None, time="t", features="x")
    else:
        w = fb.Windows(np.arange(10), 1, times=ZONED[kind]())
    assert [len(part) for part in w.split(at=at)] == [5, 5]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("at", ["2021-03-05T12:00", "2021-03-06T00:00+09:00", TOKYO[5]])
def test_a_cut_may_have_a_time_of_day_or_a_zone_of_its_own(at):
    assert [len(part) for part in fb.Windows(range(10), 1, times=TOKYO).split(at=at)] == [5, 5]


def test_a_cut_is_never_rounded_to_microseconds():
    windows = fb.Windows(range(10), 1, times=np.arange(10).astype("M8[ns]"))
    at = "1970-01-01T00:00:00.000000004"
    with pytest.raises(ValueError, match=r"finer than a microsecond; pass a numpy\.datetime64"):
        windows.split(at=at)
    assert [len(part) for part in windows.split(at=np.datetime64(at))] == [4, 6]


def test_each_series_is_cut_in_its_own_zone_with_its_summer_time():
    hours = pd.date_range("2021-07-01", periods=48, freq="h", tz="UTC")
    times = [hours.tz_convert(zone) for zone in ("America/New_York", "Asia/Kolkata", "UTC")]
    early, _ = fb.Windows([range(48)] * 3, 1, times=times).split(at="2021-07-02")
    assert np.bincount(early.locate(range(len(early)))[0]).tolist() == [28, 19, 24]


@pytest.mark.parametrize("missing", ["drop", "mask"])
@pytest.mark.parametrize("dtype", ["i4", "i8", "M8[ns]"])
def test_a_forecast_time_never_wraps_around(dtype, missing):
    most = np.iinfo(f"i{np.dtype(dtype).itemsize}").max
    step = np.timedelta64(2, "ns") if dtype == "M8[ns]" else 2

    def forecast_time(last):
        times = np.array([last - 2, last]).astype(dtype)
        options = {"times": times, "step": step, "missing": missing}
        w = fb.Windows([1.0, 2.0], 1, targets=[1.0, 2.0], lead=1, **options)
        return w.last().to_table([0.0])["time"].cast("int64").to_pylist()

    assert forecast_time(most - 2) == [most]
    assert forecast_time(-5) == [-3]
    with pytest.raises(ValueError, match="past the end of a series does not fit"):
        forecast_time(most - 1)


def test_an_empty_series_has_the_zone_of_the_others():
    days = list(pd.date_range("2020-03-06", periods=5, tz="America/New_York"))
    w = fb.Windows([np.arange(5), np.arange(0)], 5, times=[days, []], step="D")
    assert w.take([0]).tolist() == [[0, 1, 2, 3, 4]]
