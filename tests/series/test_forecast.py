"""Label shapes, masks, covariates and origins, by example."""

import datetime as dt
import re
import runpy
import sys
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb

from_table = fb.Windows.from_table
example = runpy.run_path(str(Path(__file__).parents[2] / "examples" / "forecast_table.py"))
FEATURES = ["temp", "dewp", "humid", "pressure"]


def everything(windows):
    return windows.take(range(len(windows)))


def as_lists(batch):
    return {name: array.tolist() for name, array in batch.items()}


def test_the_long_horizon_benchmarks_have_their_usual_counts():
    steps = np.arange(14_400)
    w = fb.Windows(steps, 336, targets=steps, lead=1, horizon=96, times=steps)
    for parts in (w.split(at=[8640, 11_520], context=True), w.split(0.6, 0.2, 0.2, context=True)):
        assert [len(part) for part in parts] == [8209, 2785, 2785]


def test_a_weekend_is_no_gap_in_business_days():
    days = pd.bdate_range("2024-01-01", periods=20).delete(9)
    assert len(fb.Windows(np.arange(19), 6, times=days, step="B")) == 9


def test_series_shorter_than_a_window_give_windows_with_min_size():
    series = [np.arange(15), np.arange(15)]
    w = fb.Windows(series, 20, targets=series, lead=1, horizon=10, min_size=1)
    assert np.bincount(w.locate(range(len(w)))[0]).tolist() == [5, 5]
    assert everything(w)["x_mask"].sum(axis=1).tolist() == [1, 2, 3, 4, 5] * 2


@pytest.fixture
def weather(data_dir):
    table = pd.read_csv(data_dir / "series" / "nyc_weather.csv.gz", parse_dates=["time_hour"])
    options = {"by": "origin", "time": "time_hour", "step": "1h", "missing": "mask"}
    return table, options | {"features": FEATURES, "targets": "temp", "lead": 1, "horizon": 24}


def test_masks_keep_the_weathers_windows_and_a_grid_keeps_their_hour(weather):
    table, options = weather
    assert len(from_table(table, 168, **options)) > 25_000
    daily = from_table(table, 168, stride=24, **options)
    origins = daily.to_table(np.zeros((len(daily), 24)))["forecast_origin"].to_pandas()
    assert origins.dt.hour.nunique() == 1


def test_the_example_beats_the_seasonal_naive_forecast_on_the_weather_and_joins_its_table(weather):
    table, _ = weather
    (model, naive), joined = example["forecast"](table)
    assert model < naive
    assert joined.groupby("origin")["ahead"].apply(list).tolist() == [list(range(1, 25))] * 3
    elapsed = joined["time_hour"] - joined["forecast_origin"]
    assert (elapsed == joined["ahead"] * pd.Timedelta("1h")).all()
    assert joined["actual"].isna().all() and abs(joined["prediction"] - joined["temp"]).mean() < 10


def test_the_example_runs_on_made_up_readings(monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["forecast_table.py", "--days=30"])
    example["main"]()
    model, naive = map(float, re.findall(r"error.*: ([\d.]+)", capsys.readouterr().out))
    assert model < 0.9 * naive


def test_labels_take_the_shape_that_a_model_predicts():
    x, y = np.zeros((9, 2)), np.arange(27).reshape(9, 3)
    assert fb.Windows(x, 4, targets=y, horizon=None).shapes == ((4, 2), (3,))
    assert fb.Windows(x, 4, targets=y[:, 0], horizon=None).take([0, 1])[1].tolist() == [9, 12]
    each_step = fb.Windows(x, 4, targets=y[:, 0], lead=-3, horizon=4, valid=np.arange(9) != 1)
    assert each_step[0][1].tolist() == [6, 9, 12, 15]


@pytest.mark.parametrize(
    "make", [list, np.array, pd.Series, pl.Series, pa.array, lambda v: pd.Series(v, [5, 0])]
)
@pytest.mark.parametrize(("given", "expected"), [([7, 3], [7, 3, 3]), (["b", "a"], [1, 0, 0])])
def test_labels_and_static_have_one_entry_for_each_series(make, given, expected):
    w = fb.Windows([[1, 2], [3, 4, 5]], 2, labels=make(given), static=make(given))
    assert everything(w)["y"].tolist() == everything(w)["static"].tolist() == expected
    assert w.categories == ({} if 7 in given else {"labels": ["a", "b"], "static": ["a", "b"]})


@pytest.mark.parametrize("make", [list, np.array, pa.array, fb.Ragged.from_rows, pd.DataFrame])
def test_an_entry_may_be_a_vector(make):
    w = fb.Windows([[1], [2]], 1, labels=make([[1, 0], [0, 1]]))
    assert everything(w)[1].tolist() == [[1, 0], [0, 1]]


def test_a_series_with_no_real_label_is_left_out_of_masked_windows():
    w = fb.Windows([[1], [2], [3]], 1, labels=[[np.nan, 5], [np.nan] * 2, [6, 7]], missing="mask")
    batch = as_lists(everything(w))
    assert (batch["y"], batch["y_mask"]) == ([[0, 5], [6, 7]], [[False, True], [True, True]])


def test_a_dtype_converts_each_batch_and_copies_no_series():
    x, y = np.array([1, 2, 3], "i2"), np.array([1.0, 2.0, 3.0])
    w = fb.Windows(x, 2, targets=y, lead=0, dtype="f4", target_dtype="i8")
    x[0], y[2] = 9, 0.5
    out = np.empty((1, 2), "f4"), np.empty((1, 1), "i8")
    assert all(a is b for a, b in zip(w.take([0], out), out))
    assert [part.tolist() for part in out] == [[[9, 2]], [[2]]]
    with pytest.raises(ValueError, match=r"y of window 1 has the value 0\.5"):
        w.take([0, 1])
    assert fb.Windows([x, y], 3, dtype="f4").take([1]).tolist() == [[1, 2, 0.5]]


def test_a_fill_is_in_the_dtype_of_the_batch_and_may_differ_by_part():
    steps = np.array([1, 2, 3], "u1")
    options = {"targets": steps, "future": steps / 2, "static": [4], "lead": -1, "horizon": 2}
    options |= {"min_size": 1, "dtype": "f4", "target_dtype": "i8"}
    window = fb.Windows(steps, 2, fill={"x": -0.5, "y": -100, "future": 9}, **options)[0]
    assert as_lists(window) == {
        "x": [-0.5, 1],
        "y": [-100, 1],
        "future": [9, 0.5],
        "static": 4,
        "x_mask": [False, True],
        "y_mask": [False, True],
    }
    assert [window[name].dtype for name in ("future", "static")] == [np.float32, np.int64]
    with pytest.raises(ValueError, match="for y, fill has the value nan"):
        fb.Windows(steps, 2, fill=np.nan, **options)


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_large_masked_batches_fill_nan_and_keep_infinity(threads, simd, dtype):
    rng = np.random.default_rng(0)
    values = rng.choice([1, -0.0, np.inf, -np.inf, np.nan, -np.nan], (3000, 7)).astype(dtype)
    w = fb.Windows(values, 50, missing="mask", fill=2)
    chosen = rng.integers(0, len(w), 2000)
    out = {name: np.empty_like(array) for name, array in w.take(chosen).items()}
    assert w.take(chosen, out)["x"] is out["x"]
    wanted = values[chosen[:, None] + np.arange(50)]
    assert np.array_equal(out["x_mask"], ~np.isnan(wanted))
    assert out["x"].tobytes() == np.where(np.isnan(wanted), 2, wanted).astype(dtype).tobytes()
    with pytest.raises(ValueError, match=r"out\['x_mask'\] must have shape"):
        w.take(chosen, out | {"x_mask": out["x_mask"][1:]})
    with pytest.raises(TypeError, match="dict of the arrays x, x_mask"):
        w.take(chosen, out["x"])
    with pytest.raises(IndexError, match="out of range"):
        w.take([len(w)])


def test_masked_windows_of_every_length_are_copied_whole(simd):
    values = np.random.default_rng(0).choice([1, 2, 3, np.nan], 200).astype("f4")
    for size in range(1, 80):
        w = fb.Windows(values, size, future=values, lead=1, horizon=size, missing="mask", fill=9)
        batch, steps = everything(w), w.locate(range(len(w)))[1][:, None] + np.arange(size)
        assert np.array_equal(batch["x_mask"].view("u1"), ~np.isnan(values[steps]))
        assert np.array_equal(batch["x"], np.nan_to_num(values[steps], nan=9))
        assert np.array_equal(batch["future"], np.nan_to_num(values[steps + size], nan=9))


def test_a_gap_may_be_almost_as_long_as_an_int64_counts():
    times = [[0, 1, 2**61, 2**61 + 1]] * 2
    w = fb.Windows([[1, 2, 3, 4], [5, 6, 7, 8]], 2, times=times, step=1, missing="mask")
    assert everything(w)["x"][4:].tolist() == [[5, 6], [6, 0], [0, 7], [7, 8]]


@pytest.mark.parametrize("make", [dict, pa.table])
def test_a_data_set_passes_every_option_on(make):
    columns = {
        "x": [[1, np.nan, 3, 4], [9.0], [5.0, 6, 7]],
        "ahead": [[1, 2, 3, 4, 5], [1, 2], [6, 7, 8, 9]],
        "t": [[0, 1, 3, 4], [0], [2, 3, 4]],
        "kind": ["u", "v", "w"],
        "place": [[1, 2], [3, 4], [5, 6]],
    }
    ds = fb.DataSet.open(make(columns)).select([2, 0])
    plain = {"step": 1, "missing": "mask", "min_size": 1, "fill": -1, "align": "end", "stride": 2}
    plain |= {"lead": 1, "horizon": None, "dtype": "f4", "target_dtype": "f2"}
    plain["categories"] = {"static": ["w", "v", "u"]}
    for named in ({"targets": "x", "static": "place"}, {"labels": "place", "static": "kind"}):
        named |= {"future": "ahead", "times": "t"}
        given = {name: columns[key][::-2] for name, key in named.items()}
        found = ds.windows("x", 2, **named, **plain)
        wanted = fb.Windows(columns["x"][::-2], 2, **given, **plain)
        assert len(found) >= 2 and repr(found) == repr(wanted)
        for ours, theirs in ((found, wanted), (found.last(), wanted.last())):
            assert as_lists(everything(ours)) == as_lists(everything(theirs))
        assert (found[0]["x"].dtype, found[0]["y"].dtype) == (np.float32, np.float16)


def test_no_option_costs_memory_for_each_window():
    def job(values, times):
        options = {
            "targets": values,
            "future": times.view("i8"),
            "static": [1],
            "lead": 1,
            "horizon": 5,
        }
        w = fb.Windows(values, 9, times=times, step="1s", missing="mask", min_size=1, **options)
        train, _ = w.split(last=20, context=True)
        train, _ = next(train.select(slice(5, None)).backtest(2))
        next(iter(train.loader(4, weights="series", num_batches=9, seed=0)))

    values, times = np.ones(2_000_000, "f4"), np.arange(2_000_000)
    values[::100_000] = np.nan
    times = (times + times // 300_000 * 10**6).astype("M8[s]")
    job(values[:99], times[:99])
    tracemalloc.start()
    job(values, times)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 200_000


def test_a_view_and_a_corpus_are_series(tmp_path):
    parts = [fb.Ragged.from_rows([[1, 2, 3]], "u1"), fb.Ragged.from_rows([[70_000, 5]], "i4")]
    joined = fb.Ragged.concatenate(parts)
    assert everything(fb.Windows(joined, 2)).tolist() == [[1, 2], [2, 3], [70_000, 5]]
    values = np.arange(6)
    w = fb.Windows(fb.Ragged(values, [0, 3, 6]).select([1]), 2)
    with pytest.raises(ValueError, match="share memory"):
        w.take([0], values[None, 3:5])
    (tmp_path / "ids.jsonl").write_text('{"ids": [4, 5, 6]}\n')
    corpus = fb.prepare(tmp_path / "ids.jsonl", tmp_path / "corpus", field="ids")
    assert everything(fb.Windows(corpus, 2)).tolist() == [[4, 5], [5, 6]]


NEW_YORK = "America/New_York"
HOLIDAY = pd.offsets.CustomBusinessDay(holidays=["2024-07-04"])


@pytest.mark.parametrize(
    ("step", "times"),
    [
        ("D", pd.date_range("2021-03-10 08:00", periods=9, tz=NEW_YORK)),
        ("2D", pd.date_range("2021-11-01", periods=9, freq="2D", tz=NEW_YORK)),
        (
            "D",
            pd.date_range("2018-11-01", periods=9).tz_localize(
                "America/Sao_Paulo", nonexistent="shift_forward"
            ),
        ),
        ("1h", pd.date_range("2021-11-06 22:00", periods=9, freq="h", tz=NEW_YORK)),
        ("MS", pd.date_range("2020-01-01", periods=9, freq="MS", tz="Asia/Tokyo")),
        ("ME", pd.date_range("2020-01-01", periods=9, freq="ME")),
        ("QS", pd.date_range("2020-01-01", periods=9, freq="QS")),
        ("W-MON", pd.date_range("2020-01-01", periods=9, freq="W-MON")),
        ("bh", pd.date_range("2024-01-05 13:00", periods=9, freq="bh")),
        (HOLIDAY, pd.date_range("2024-07-01", periods=9, freq=HOLIDAY)),
        ("MS", np.arange(9).astype("M8[M]")),
        ("B", pd.bdate_range("2024-01-01", periods=9).date),
        ("15min", pd.timedelta_range(0, periods=9, freq="15min")),
    ],
)
def test_a_frequency_finds_the_gaps_and_the_times_to_come(step, times):
    rows = np.array([0, 1, 2, 3, 5, 6])
    options = {"times": times[rows], "step": step, "targets": rows, "lead": 1}
    assert everything(fb.Windows(rows, 1, **options))[1].ravel().tolist() == [1, 2, 3, 6]
    w = fb.Windows(rows, 1, horizon=2, missing="mask", **options)
    for windows, steps in ((w.select([2]), [3, 4]), (w.last(), [7, 8])):
        found = windows.to_table([[0, 0]])["time"].to_pylist()
        assert found == times[steps].tolist()


@pytest.mark.parametrize(
    ("step", "times", "shown"),
    [
        ("1h", ["2024-01-01 00:00", "2024-01-01 01:00", "2024-01-01 01:30"], "01:30"),
        ("1h", ["2024-01-01 00:00", "2024-01-01 03:10", "2024-01-01 04:10"], "03:10"),
        ("B", ["2024-01-04", "2024-01-05", "2024-01-06"], "01-06"),
        ("B", ["2024-01-06", "2024-01-08", "2024-01-09"], "01-06"),
        ("B", ["2024-01-04 00:00", "2024-01-05 09:00", "2024-01-08 00:00"], "09:00"),
        ("2MS", ["2024-01-01", "2024-03-01", "2024-04-01"], "04-01"),
        (dt.timedelta(days=31), ["2024-01-01", "2024-02-01", "2024-03-01"], "03-01"),
    ],
)
def test_a_time_off_the_grid_names_its_series(step, times, shown):
    table = {"id": list("abbb"), "t": np.array(["2024-01-01", *times], "M8[s]"), "x": [1, 2, 3, 4]}
    with pytest.raises(ValueError, match=f"series 'b' has the time [^,]*{shown}.* off its grid"):
        from_table(table, 1, by="id", time="t", features="x", step=step, missing="mask")


def test_a_cut_on_a_grid_of_floats_allows_for_rounding():
    times = [0.7, 0.9]  # the step between them works out as 0.7999999999999999
    w = fb.Windows([1, 2], 2, times=times, step=0.1, missing="mask", min_size=1)
    assert [len(part) for part in w.split(at=0.8, context=True)] == [1, 2]


SHOPS = {
    "shop": ["b"] * 5 + ["a"] * 4,
    "day": [1, 2, 3, 4, 5, 1, 2, 3, 4],
    "sold": [20, 21, 22, None, None, 10, 11, None, None],
    "price": [2.0, 2.1, 2.2, 2.3, 2.4, 1.0, 1.1, 1.2, 1.3],
    "event": ["none", "sale", "none", "fair", "sale", "none", "none", "sale", "none"],
    "town": ["Ely", None, "Ely", None, None, "York", "York", None, None],
}
FORECAST = {"by": "shop", "time": "day", "step": 1, "targets": "sold", "lead": 1}


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("make", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_trailing_rows_supply_the_future_and_text_becomes_codes(make):
    options = {"features": ["sold", "price"], "future": ["event", "price"], "static": "town"}
    w = from_table(make(SHOPS), 1, horizon=2, **FORECAST, **options)
    assert (len(w), w.invalid_steps, w.series.lengths.tolist()) == (1, 0, [2, 3])
    assert w.categories == {"event": ["fair", "none", "sale"], "town": ["Ely", "York"]}
    assert as_lists(everything(w.last())) == {
        "x": [[[11, 1.1]], [[22, 2.2]]],
        "future": [[[2, 1.2], [1, 1.3]], [[0, 2.3], [2, 2.4]]],
        "static": [1, 0],
    }
    assert w.last().to_table([[1, 2], [3, 4]]).to_pydict() == {
        "shop": ["a", "a", "b", "b"],
        "origin": [2, 2, 3, 3],
        "day": [3, 4, 4, 5],
        "ahead": [1, 2, 1, 2],
        "prediction": [1, 2, 3, 4],
        "actual": [None] * 4,
    }


TOWNS = ["York", "Bath", "Ely"]


@pytest.mark.parametrize(
    ("frame", "categories"),
    [
        (pd.DataFrame(SHOPS).astype({"town": pd.CategoricalDtype(TOWNS)}), None),
        (pl.DataFrame(SHOPS).cast({"town": pl.Enum(TOWNS)}), None),
        (SHOPS, {"town": np.array(TOWNS)}),
        (pd.DataFrame(SHOPS).astype({"town": "category"}), {"town": TOWNS}),
    ],
)
def test_given_or_declared_categories_keep_their_codes(frame, categories):
    w = from_table(frame, 5, by="shop", features="price", labels="town", categories=categories)
    assert (w[0][1], w.categories) == (2, {"town": TOWNS})
    w = fb.Windows([1], 1, labels=frame["town"][:1], categories=categories and {"labels": TOWNS})
    assert (w[0][1], w.categories) == (2, {"labels": TOWNS})


def test_categories_under_another_name_than_the_text_are_refused():
    with pytest.raises(ValueError, match="no entry for 'town', and one for 'Town'"):
        from_table(SHOPS, 1, by="shop", features="day", static="town", categories={"Town": TOWNS})
    with pytest.raises(ValueError, match="no entry for 'static'"):
        fb.Windows([1], 1, static=["Ely"], categories={"town": TOWNS})


def test_categories_may_be_given_for_only_some_text():
    w = fb.Windows([1], 1, static=["Ely"], labels=["b"], categories={"labels": ["a", "b"]})
    assert w.categories == {"labels": ["a", "b"], "static": ["Ely"]}


def test_new_data_takes_the_codes_of_the_old_and_leaves_them_as_they_are():
    options = {"by": "shop", "features": "price", "future": "event", "static": "town"}
    old = from_table(SHOPS, 1, **options, labels="shop")
    rows = {name: values[5:] for name, values in SHOPS.items()}
    new = from_table(rows, 1, **options, categories=old.categories)
    assert as_lists(new[2]) == {"x": [1.2], "future": [2], "static": 1}
    assert new.categories == old.categories and new.categories["town"] is not old.categories["town"]


@pytest.mark.parametrize("missing", ["drop", "mask"])
def test_series_with_a_future_and_no_past_give_no_window(missing):
    table = {"shop": list("aaabc"), "day": [1, 2, 3, 3, 3], "sold": [1, 2, None, None, None]}
    table |= {"price": [5, 6, 7, 8, 9], "open": [True] * 5}
    options = {"features": "sold", "future": "price", "valid": "open", "missing": missing}
    w = from_table(table, 1, **FORECAST, **options)
    with pytest.warns(UserWarning, match="left out: series 'b', 'c'"):
        assert everything(w.last(skip=True))["future"].tolist() == [[7]]


@pytest.mark.parametrize("missing", ["drop", "mask"])
@pytest.mark.parametrize("row", [3, 4])
def test_a_future_that_is_too_short_or_has_a_gap_names_its_series(missing, row):
    frame = pd.DataFrame(SHOPS).drop(row)
    options = {"features": "sold", "future": "price", "missing": missing, "horizon": 2}
    w = from_table(frame, 1, **FORECAST, **options)
    with pytest.raises(ValueError, match=r"series 'b' cannot give the future .* 2 steps past"):
        w.last()


def test_a_series_that_cannot_give_its_last_window_may_be_skipped():
    w = fb.Windows([[1, 2, 3], [4], []], 2)
    with pytest.raises(ValueError, match=r"series 1, 2 cannot give the last 2 steps.* skip=True"):
        w.last()
    with pytest.warns(UserWarning, match="left out: series 1, 2") as caught:
        assert everything(w.last(skip=True)).tolist() == [[2, 3]]
    assert caught[0].filename == __file__


@pytest.mark.filterwarnings("ignore:.*missing value")
def test_a_null_future_costs_no_window_that_reads_only_before_its_series():
    options = {"by": None, "features": "x", "future": "f", "lead": -1, "min_size": 1}
    w = from_table({"x": [7], "f": [None]}, 2, **options)
    assert everything(w)["x"].tolist() == everything(w.last())["x"].tolist() == [[0, 7]]


def test_a_backtest_keeps_a_short_series_whose_target_begins_before_it():
    series = [[1], [2, 3, 4, 5]]
    w = fb.Windows(series, 2, targets=series, lead=-1, horizon=2, min_size=1)
    ((_, test),) = w.backtest(1)
    assert everything(test)["y"].tolist() == [[0, 1], [4, 5]]


def test_times_past_the_end_need_an_exact_step():
    def times_ahead(times, step):
        w = fb.Windows([1, 2, 3], 1, targets=[1, 2, 3], lead=1, horizon=1, times=times, step=step)
        return w.last().to_table([0])["time"].to_pylist()

    assert times_ahead([0, 5, 15], 5) == [20]
    for step in (None, 31):
        with pytest.warns(UserWarning, match="times past the end") as caught:
            assert times_ahead([0, 31, 59], step) == [None]
        assert caught[0].filename == __file__


def test_several_predictions_for_a_step_come_as_a_list():
    w = fb.Windows([[1, 2], [3, 4, 5]], 2, labels=[1, 0])
    table = w.to_table([[0.25, 0.75], [0.5, 0.5]], [-1, 0]).to_pydict()
    assert table["prediction"] == [[0.25, 0.75], [0.5, 0.5]]
    assert (table["series"], table["step"], table["actual"]) == ([1, 0], [2, 1], [0, 1])


@pytest.mark.parametrize("indices", [[1, 2], slice(1, None), np.array([False, True, True])])
def test_predictions_may_be_text_and_for_any_selection(indices):
    w = fb.Windows([[1, 2], [3, 4, 5]], 2, labels=["run", "walk"])
    table = w.to_table(["walk", "run"], indices).to_pydict()
    assert (table["step"], table["prediction"]) == ([1, 2], ["walk", "run"])


@pytest.mark.parametrize("kind", [pl.String, pl.Categorical])
def test_predictions_join_their_table_by_text_or_by_categories(kind):
    frame = pl.DataFrame(SHOPS).cast({"shop": kind})
    joins = {
        frame.to_pandas: lambda found, table, keys: found.to_pandas().merge(table, on=keys),
        frame.clone: lambda found, table, keys: pl.from_arrow(found).join(table, on=keys),
    }
    for make, join in joins.items():
        w = from_table(make(), 2, **FORECAST | {"targets": "price"}, features="price")
        joined = join(w.to_table(np.zeros(5)), make(), ["shop", "day"])
        assert sorted(joined["price"]) == [1.2, 1.3, 2.2, 2.3, 2.4]
        assert list(joined["actual"]) == list(joined["price"])


def test_a_period_that_names_a_series_comes_back_as_one():
    months = pd.period_range("2020-01", periods=2, freq="M")
    w = from_table(pd.DataFrame({"id": months, "x": [1, 2]}), 1, by="id", features="x")
    assert w.to_table([0, 0])["id"].to_pandas().tolist() == list(months)


STEPS = np.arange(10)


def forecast(**options):
    return fb.Windows(STEPS, 3, **{"targets": STEPS, "lead": 1, "horizon": 2} | options)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: forecast(labels=[1]), "targets, for each step, or labels"),
        (lambda: forecast(targets=None, labels=[1]), "lead and horizon need targets"),
        (lambda: forecast(static=[1, 2]), "1 series, but static for 2"),
        (lambda: forecast(future=STEPS[1:]), "series 0 has 10 steps, but future for 9"),
        (lambda: forecast(future=-np.arange(11)).last(), "series 0 cannot give the future"),
        (lambda: forecast(static=["b"], categories={"static": ["a"]}), "text 'b', which is not in"),
        (lambda: forecast(categories={"static": ["a", "a"]}), "each text once"),
        (lambda: forecast(min_size=4), "min_size must be at most 3"),
        (lambda: forecast(missing="fill"), "missing must be one of"),
        (lambda: forecast(fill={"z": 1}), "fill names 'z'"),
        (lambda: forecast(times=STEPS, step=1.5, missing="mask"), "makes no grid"),
        (lambda: forecast(times=STEPS.astype("M8[D]"), step="often"), "must be a frequency"),
        (lambda: forecast(times=STEPS.astype("M8[D]"), step="-1D"), "must be positive"),
        (lambda: forecast(times=STEPS.astype("M8[W]"), step="W"), '"W-MON" for Mondays'),
        (lambda: forecast().split(at=5), r"times=np\.arange"),
        (lambda: forecast().split(last=3), "pass context=True"),
        (lambda: forecast(stride=4).split(last=2, context=True), 'align="end"'),
        (lambda: forecast().split(0.5, 0.5, last=2), "either fractions"),
        (lambda: forecast().backtest(3), "fold 0 would have no window to train on"),
        (lambda: forecast().backtest(2**40), "do not fit"),
        (lambda: fb.Windows(STEPS, 3).backtest(1), "needs windows with targets"),
        (lambda: forecast().to_table(np.zeros((6, 3))), r"shape \(6, 2, ...\), not \(6, 3\)"),
        (
            lambda: from_table(SHOPS, 1, by="shop", features="day", static="event"),
            "changes within series 'a'",
        ),
        (
            lambda: from_table(SHOPS, 1, by="day", features="day", labels="town"),
            "no value for series 4, 5",
        ),
    ],
)
def test_what_cannot_be_done_says_why(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.parametrize(
    "categories", [["a"], {"static": "ab"}, {"static": [1]}, {"static": {"a"}}]
)
def test_categories_are_lists_of_text(categories):
    with pytest.raises(TypeError, match=r"categories.* must be a .*of text"):
        forecast(static=["a"], categories=categories)


def test_repr_and_shapes_name_the_parts():
    w = forecast(future=np.ones((10, 4)), static=[[1, 2]], min_size=2)
    assert repr(w) == "Windows(7 of (3,) -> (2,), future (2, 4), static (2,) from 1 series, masked)"
    assert w.shapes == {name: array.shape for name, array in w[0].items()}


@given(
    st.lists(st.booleans(), min_size=3, max_size=90).filter(any),
    st.sampled_from(["u1", "i2", "i8", "f4", "f8"]),
    st.sampled_from(["i1", "i4", "f2", "f4", "f8", "g"]),
    st.sampled_from([0, -3]),
)
def test_a_converted_batch_is_aligned_and_has_its_fill_where_it_is_masked(valid, own, dtype, fill):
    values, valid = np.arange(1, len(valid) + 1, dtype=own), np.array(valid)
    fills = {"x": fill, "future": abs(fill)}
    w = fb.Windows(values, 3, future=values, valid=valid, missing="mask", dtype=dtype, fill=fills)
    steps = w.locate(range(len(w)))[1][:, None] + np.arange(3)
    batch = everything(w)
    out = w.take(range(len(w)), {name: np.ones_like(array) for name, array in batch.items()})
    for each in (batch, out):
        assert each["x"].dtype == dtype and np.array_equal(each["x_mask"], valid[steps])
        assert np.array_equal(each["x"], np.where(valid, values.astype(int), fill)[steps])
        assert np.array_equal(each["future"], np.where(valid, values, abs(fill))[steps[:, -1:]])
    assert list(batch) == ["x", "future", "x_mask"] and batch["x"].ctypes.data % 64 == 0
