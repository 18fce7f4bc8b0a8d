"""No window shows its own target, every series is tested, and real calendars are read."""

import numpy as np
import pytest

import fastbatch as fb

pd = pytest.importorskip("pandas")
pytest.importorskip("pyarrow")

V, W = np.random.default_rng(0).normal(size=(2, 1000))
TABLE = {"v": V, "w": W, "copy": V, "c": np.zeros(1000)}


def from_table(table=TABLE, size=3, **options):
    return fb.Windows.from_table(table, size, by=None, **options)


@pytest.mark.parametrize(
    "make",
    [
        lambda **o: from_table(features="v", targets="v", **o),
        lambda **o: from_table(features=["w", "V"], targets=["v"], horizon=4, **o),
        lambda **o: from_table(features="copy", targets="v", dtype="f4", **o),
        lambda **o: from_table(features="w", labels="c", static="c", **o),
        lambda **o: from_table(features=["w", "c"], labels="c", **o),
        lambda **o: fb.Windows(V, 3, targets=V, **o),
        lambda **o: fb.Windows(np.stack([W, V], 1), 3, targets=V.tolist(), **o),
        lambda **o: fb.DataSet.open({"v": [V, W]}).windows("v", 3, targets="v", **o),
    ],
)
def test_a_target_among_the_inputs_is_refused_unless_lead_insists(make):
    with pytest.raises(ValueError, match=r"among the inputs.*lead=0"):
        make()
    assert len(make(lead=0))


@pytest.mark.parametrize("lead", [{}, {"lead": 1}])
@pytest.mark.parametrize("future", ["v", ["w", "copy"]])
def test_a_target_is_not_known_ahead(lead, future):
    with pytest.raises(ValueError, match="leave it out of future"):
        from_table(features="w", targets="v", future=future, **lead)


def test_a_target_that_only_resembles_a_feature_is_taken():
    cleaned = V.copy()
    cleaned[777] = 0
    assert len(fb.Windows(V, 3, targets=cleaned)) == 998
    assert len(fb.Windows(np.stack([V, 0 * V], 1), 3, targets=np.zeros(1000))) == 998


@pytest.mark.parametrize("context", [True, False])
def test_last_never_tests_only_the_shortest_series(context):
    series = [np.arange(n) for n in (2, 9, 20)]
    w = fb.Windows(series, 4, targets=series, lead=-3, horizon=4, min_size=1)
    with pytest.raises(ValueError, match="pass last=4"):
        w.split(last=2, context=context)
    test = w.split(last=4, context=context)[1]
    assert set(test.locate(range(len(test)))[0]) == {0, 1, 2}


def test_stride_does_not_decide_which_series_are_tested():
    series = [np.arange(n) for n in (12, 13)]
    options = {"targets": series, "lead": 1, "horizon": 2, "stride": 2}
    with pytest.raises(ValueError, match=r'series 1 would not be tested.*align="end"'):
        fb.Windows(series, 4, **options).split(last=2, context=True)
    assert len(fb.Windows(series, 4, align="end", **options).split(last=2, context=True)[1]) == 2


def next_times(times, step, horizon):
    table = pd.DataFrame({"t": times, "v": np.arange(len(times))})
    options = {"features": "v", "targets": "v", "lead": 1, "horizon": horizon}
    w = from_table(table, 1, time="t", step=step, missing="mask", **options)
    return w.last().to_table(np.zeros((1, horizon))).to_pandas()["t"].tolist()


@pytest.mark.parametrize("count", [4, 5, 9])
@pytest.mark.parametrize(
    ("start", "unit", "n"),
    [
        ("2023-11-30", "months", 1),
        ("2023-10-31 09:30", "months", 1),
        ("2023-08-31", "months", 3),
        ("2023-11-15", "months", 2),
        ("2020-02-29", "years", 1),
    ],
)
def test_months_keep_their_day_after_a_short_one(start, unit, n, count):
    times = [pd.Timestamp(start) + pd.DateOffset(**{unit: n * k}) for k in range(count + 3)]
    assert next_times(times[:count], pd.DateOffset(**{unit: n}), 3) == times[count:]


def test_months_from_date_range_stay_on_their_cut_day():
    step = pd.DateOffset(months=1)
    times = pd.date_range("2024-01-31", periods=8, freq=step)
    assert next_times(times[:6], step, 2) == list(times[6:])
    with pytest.raises(ValueError, match="off its grid"):
        next_times(pd.to_datetime(["2024-01-30", "2024-02-15", "2024-03-30"]), step, 1)


@pytest.mark.parametrize(
    ("start", "zone", "step"),
    [
        ("2022-09-11", "America/Santiago", "D"),
        ("2022-09-11", "America/Santiago", "W-SUN"),
        ("2024-03-31 02:30", "Europe/Paris", "D"),
    ],
)
def test_a_series_may_begin_on_a_time_that_clocks_skip(start, zone, step):
    times = pd.date_range(start, periods=6, freq=step)
    times = times.tz_localize(zone, nonexistent="shift_forward")
    assert next_times(times[:4], step, 2) == list(times[4:])


@pytest.mark.parametrize("as_times", [lambda periods: periods, lambda p: p.to_timestamp()])
@pytest.mark.parametrize(("at", "before"), [("2020-07", 9), ("2020-07-15", 10), ("2020", 3)])
def test_a_split_is_at_a_month_of_periods_or_dates(as_times, at, before):
    times = as_times(pd.period_range("2019-10", periods=15, freq="M"))
    w = from_table(pd.DataFrame({"t": times, "v": range(15)}), 1, time="t", features="v")
    assert len(w.split(at=at)[0]) == before


def test_a_split_is_at_a_period():
    times = pd.period_range("2020Q1", periods=4, freq="Q")
    w = from_table(pd.DataFrame({"t": times, "v": range(4)}), 1, time="t", features="v")
    assert [len(w.split(at=at)[0]) for at in (times[3], "2020Q3")] == [3, 2]


def test_equal_times_are_kept_in_their_order_if_asked():
    log = {"u": list("aaaaabb"), "t": [1, 0, 1, 9, 9, 9, 9], "e": [2, 1, 3, 4, 5, 6, 7]}
    events, times = [[1, 2, 3, 4, 5], [], [6, 7]], [[0, 1, 1, 9, 9], [], [9, 9]]
    for make in (
        lambda **o: fb.Windows.from_table(log, 2, by="u", time="t", features="e", step=1, **o),
        lambda **o: fb.Windows(events, 2, times=times, step=1, **o),
    ):
        with pytest.raises(ValueError, match='ties="keep"'):
            make()
        with pytest.raises(ValueError, match="one row for each time"):
            make(ties="keep", missing="mask")
        w = make(ties="keep")
        assert [x.tolist() for x in w] == [[1, 2], [2, 3], [4, 5], [6, 7]]
        assert [len(part) for part in w.split(at=9)] == [2, 2]


@pytest.mark.parametrize("options", [{}, {"min_size": 1}, {"missing": "mask", "fill": 0.5}])
def test_a_loader_gives_the_series_of_each_window(options):
    w = fb.Windows([[0.0] * 4, [], [2.0] * 3], 2, **options)
    (batch,) = w.loader(9, seed=0, index="series")
    assert batch["series"].tolist() == batch["x"][:, -1].tolist()
    assert batch["series"].dtype == np.int64
    with pytest.raises(ValueError, match="another array"):
        w.loader(2, index="x")


def test_a_generator_may_refill_one_buffer():
    def rows(buffer):
        for number in range(1, 4):
            buffer[:] = number
            yield buffer[:number]

    buffer, wanted = np.zeros(3), [[1], [2, 2], [3, 3, 3]]
    assert fb.Ragged.from_rows(rows(buffer)).tolist() == wanted
    assert fb.Windows(rows(buffer), 1).series.tolist() == wanted
    assert fb.pad(rows(buffer), [0, 1]).tolist() == [[1, 0], [2, 2]]
