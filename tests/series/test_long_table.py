import datetime as dt
import decimal
import pickle

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference import windows as reference

from_table = fb.Windows.from_table
KINDS = {
    "dict": dict,
    "pandas": pd.DataFrame,
    "pandas, nullable": lambda columns: pd.DataFrame(columns).convert_dtypes(),
    "pandas, indexed": lambda columns: pd.DataFrame(columns).set_index(["id", "t"]),
    "pandas, categories": lambda columns: pd.DataFrame(columns).astype({"id": "category"}),
    "polars": pl.DataFrame,
    "polars, categories": lambda columns: pl.DataFrame(columns).cast({"id": pl.Categorical}),
    "arrow": pa.table,
    "arrow, chunks": lambda columns: pa.Table.from_batches(pa.table(columns).to_batches(3)),
    "arrow, reader": lambda columns: pa.table(columns).to_reader(),
}
TABLE = {"id": ["b", "a", "b", "a"], "t": [2, 2, 1, 1], "x": [4, 2, 3, 1]}


@pytest.mark.filterwarnings("ignore:there are .* windows", "ignore:.* have a missing value")
@given(st.sampled_from(list(KINDS)), st.integers(0, 999), st.integers(1, 3))
def test_any_table_in_any_row_order_agrees_with_the_oracle(kind, seed, size):
    rng = np.random.default_rng(seed)
    series = [
        [
            {
                "id": name,
                "t": t,
                "x": t + ord(name),
                "z": t / 2,
                "y": -t if t != seed % 17 else None,
            }
            for t in range(14)
            if t < 2 or rng.random() < 0.85
        ]
        for name in "abc"
    ]
    rows = rng.permutation([row for steps in series for row in steps])
    table = KINDS[kind]({name: [row[name] for row in rows] for name in rows[0]})
    w = from_table(table, size, by="id", time="t", step=1, features=["z", "x"], targets="y", lead=1)
    expected = reference.windows(
        [len(steps) for steps in series],
        size,
        lead=1,
        times=[[row["t"] for row in steps] for steps in series],
        step=1,
    )
    expected = [(s, xs, ys) for s, xs, ys in expected if series[s][ys[0]]["y"] is not None]
    x, y = w.take(range(len(w)))
    assert w.names == ["a", "b", "c"]
    assert x.tolist() == [[[series[s][t][c] for c in "zx"] for t in xs] for s, xs, _ in expected]
    assert y.tolist() == [[series[s][t]["y"] for t in ys] for s, _, ys in expected]


@pytest.mark.parametrize("kind", KINDS)
def test_a_repeated_time_names_its_series_and_rows(kind):
    table = KINDS[kind](TABLE | {"t": [1, 2, 1, 1]})
    with pytest.raises(ValueError, match="series 'b' has 't' 1 twice, in rows 0 and 2"):
        from_table(table, 1, by="id", time="t", features="x")


@pytest.mark.parametrize("kind", KINDS)
def test_times_with_a_zone_are_instants(kind):
    start = dt.datetime(2013, 3, 10, tzinfo=dt.timezone.utc)
    times = [start + dt.timedelta(hours=hour) for hour in (5, 1, 0, 6)]
    table = KINDS[kind]({"id": ["a"] * 4, "t": times, "x": [3, 2, 1, 4]})
    w = from_table(table, 2, by="id", time="t", step=dt.timedelta(hours=1), features="x")
    parts = w.split(at=start + dt.timedelta(hours=2))
    assert [[x.tolist() for x in part] for part in parts] == [[[1, 2]], [[3, 4]]]


def test_missing_values_are_counted():
    table = {
        "x": [1, np.nan, None, 4, 5],
        "y": [True, None, False, True, True],
        "unused": [None] * 5,
    }
    with pytest.warns(UserWarning, match="2 of 5 steps .*: 2 in 'x', 1 in 'y'$") as caught:
        w = from_table(table, 2, by=None, features=["x"], targets=["y"])
    assert caught[0].filename == __file__
    assert (len(w), w.invalid_steps, w.shapes) == (1, 2, ((2, 1), (1, 1)))


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("null", [None, np.nan])
def test_a_null_target_matters_only_where_it_is_read(null):
    w = from_table({"x": [1, 2, 3], "y": [null, null, 1]}, 3, by=None, features="x", targets="y")
    assert [[part.tolist() for part in window] for window in w] == [[[1, 2, 3], [1]]]


def test_a_null_target_costs_only_the_windows_that_read_it_and_is_counted():
    table = {"x": range(8), "y": [0, 1, 2, 3, None, 5, 6, 7]}
    with pytest.warns(UserWarning) as caught:
        w = from_table(table, 2, by=None, features="x", targets="y", lead=1, horizon=2)
    assert [y.tolist() for _, y in w] == [[2, 3], [5, 6], [6, 7]]
    (warning,) = caught
    assert str(warning.message).endswith("1 in 'y'") and warning.filename == __file__


@pytest.mark.parametrize("dtype", [None, "category"])
@pytest.mark.parametrize(
    "keys", [pd.period_range("2020-01", periods=2, freq="M"), pd.date_range("2020", periods=2)]
)
def test_periods_and_dates_may_name_series(keys, dtype):
    frame = pd.DataFrame({"id": pd.Series(keys[[1, 0, 1, 0]], dtype=dtype), "x": [3, 1, 4, 2]})
    w = from_table(frame, 2, by="id", features="x")
    assert (w.names, w.series.tolist()) == (list(keys), [[1, 2], [3, 4]])


def test_several_keys_and_no_time_keep_the_row_order():
    table = {"shop": [2, 1, 2, 1, 2], "item": list("babab"), "x": [9, 8, 7, 6, 5]}
    table["item"][2] = "a"
    w = from_table(table, 1, by=["shop", "item"], features="x")
    assert pickle.loads(pickle.dumps(w)).names == [(1, "a"), (2, "a"), (2, "b")]
    assert w.series.tolist() == [[8, 6], [7], [9, 5]]


def test_columns_may_be_numbered_and_a_column_may_say_what_is_valid():
    frame = pd.DataFrame([[0.0, 1, True], [-0.0, 2, True], [0.0, 3, False]])
    w = from_table(frame, 2, by=0, features=range(1, 2), valid=2)
    assert [x.tolist() for x in w] == [[[1], [2]]]


def test_features_and_targets_have_their_own_dtypes():
    table = TABLE | {"price": [decimal.Decimal("1.5")] * 4}
    w = from_table(table, 2, by="id", features=["x", "price"], targets="x", lead=0, dtype="f4")
    assert (w.series.dtype, w.targets.dtype) == (np.float32, np.int64)
    assert w[0][0].tolist() == [[2, 1.5], [1, 1.5]]


def test_a_byte_swapped_table_longer_than_a_tile():
    values = np.random.default_rng(0).random((3, 50_000)).astype(">f8")
    table = {"t": np.arange(50_000)[::-1], **dict(zip("abc", values))}
    w = from_table(table, 1, by=None, time="t", features=list("abc"))
    assert np.array_equal(w.series[0], values.T[::-1])


@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_an_empty_table_has_no_windows(make):
    table = make({"id": [], "t": [], "x": []})
    with pytest.warns(UserWarning, match="no windows"):
        assert len(from_table(table, 2, by="id", time="t", step=1, features=["x"])) == 0


@pytest.mark.parametrize(
    ("columns", "options", "error", "message"),
    [
        ({}, {"features": ["y"]}, ValueError, "column 'y', but the table has only 'id', 't', 'x'"),
        ({}, {"features": []}, ValueError, "at least one column"),
        ({}, {"features": {"x"}}, TypeError, "no order"),
        ({}, {"features": None}, ValueError, "features names column None"),
        ({}, {"features": "id"}, TypeError, "features column 'id' must hold numbers"),
        ({}, {"time": "id"}, TypeError, "parse it first"),
        ({}, {"time": ["t"]}, ValueError, "time names column"),
        ({}, {"time": None, "step": 1}, ValueError, "step needs time"),
        ({"t": [1] * 4}, {"ties": "Keep"}, ValueError, "ties must be one of"),
        ({}, {"valid": "x"}, TypeError, "must hold bools"),
        ({}, {"dtype": "U3"}, TypeError, "dtype of features"),
        ({}, {"table": [[1]]}, TypeError, "a list as table must hold only dicts"),
        ({}, {"table": 7}, TypeError, "table must be"),
        ({}, {"table": pd.DataFrame(TABLE)[["id", *TABLE]]}, ValueError, "2 columns named 'id'"),
        ({"id": ["a", None, "a", "b"]}, {}, ValueError, "by column 'id' is missing in row 1"),
        ({"id": [[1]] * 4}, {}, TypeError, "cannot be sorted"),
        ({"t": [1, 2, np.nan, 3]}, {}, ValueError, "time column 't' is missing in row 2"),
        ({"x": [1, "a", 2, 3]}, {}, TypeError, "one kind of value"),
        ({"x": [1, 2]}, {}, ValueError, "column 'x' has 2 rows, but column 'id' has 4"),
        ({"x": [1, 2, 3, 300]}, {"dtype": "u1"}, ValueError, "300, which uint8 cannot hold"),
        ({"x": [1, 2, 3, 0.5]}, {"dtype": "i8"}, ValueError, "0.5, which int64 cannot hold"),
        ({"x": [1, 2, 3, 1e99]}, {"dtype": "f4"}, ValueError, "float32 cannot hold"),
    ],
)
def test_a_bad_table_is_refused_by_column(columns, options, error, message):
    arguments = {"table": TABLE | columns, "size": 1, "by": "id", "time": "t", "features": "x"}
    with pytest.raises(error, match=message):
        from_table(**arguments | options)


def test_the_weather_agrees_with_pandas(data_dir):
    frame = pd.read_csv(data_dir / "series" / "nyc_weather.csv.gz", parse_dates=["time_hour"])
    hour = pd.Timedelta("1h")
    with pytest.warns(UserWarning, match="2,729 in 'pressure'"):
        w = from_table(
            frame[::-1], 24, by="origin", time="time_hour", step=hour, features="pressure"
        )
    hourly = [
        rows.set_index("time_hour").pressure.asfreq(hour) for _, rows in frame.groupby("origin")
    ]
    sums = pd.concat([series.rolling(24).sum().dropna() for series in hourly])
    np.testing.assert_allclose(w.take(range(len(w))).sum(axis=1), sums)
