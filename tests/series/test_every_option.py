"""Every mix of the options, from arrays and from tables, against tests/reference/forecast.py."""

import contextlib
import pickle
from typing import NamedTuple

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from tests.reference import forecast as reference

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

FILL = -7
AHEAD = 6  # steps of future past each series' end
DAYS = pd.date_range("2021-03-01 09:00", periods=60, freq="B", tz="America/New_York")
CLOCKS = {
    "B": DAYS,
    "1h": pd.date_range("2021-03-14", periods=60, freq="h", tz="America/New_York"),
    3: pd.Index(np.arange(60) * 3 - 20),
    0.1: pd.Index(np.arange(60) * 0.1),
}
CONVERSIONS = st.fixed_dictionaries(
    {}, optional=dict.fromkeys(["dtype", "target_dtype"], st.sampled_from(["f4", "f8", "i8"]))
)


class Problem(NamedTuple):
    windows: fb.Windows
    series: list  # as the reference takes them
    ahead: list  # the same, with the steps that only have a future
    options: reference.Options
    has_covariates: bool
    clock: pd.Index | None  # step t of series s is at clock[s + t]

    def expected(self):
        return [
            (s, first)
            for s, steps in enumerate(self.series)
            for first in reference.firsts(steps, self.options, self.has_covariates)
        ]

    def targets(self, place):
        return reference.target_steps(place[1], self.options)

    def touched(self, place):
        return reference.touched_steps(place[1], self.options)


@st.composite
def options(draw):
    size, dilation = draw(st.integers(1, 4)), draw(st.integers(1, 3))
    return reference.Options(
        size,
        draw(st.sampled_from([1, 1, 2, 3, 9])),
        dilation,
        draw(st.integers(0, 2) | st.integers((1 - size) * dilation, 2)),
        draw(st.sampled_from([None, 1, 2, 3])),
        draw(st.none() | st.integers(1, size)),
        draw(st.sampled_from(["start", "end"])),
        draw(st.sampled_from(["drop", "mask"])),
    )


def made_up_steps(rng, length, gaps, nulls):
    """The last step has values, since a table's series would otherwise end before it."""

    def items(share):
        return [None if rng.random() < share else int(rng.integers(1, 99)) for _ in range(2)]

    steps = [
        None
        if 0 < t < length - 1 and rng.random() < gaps
        else reference.Row(items(nulls * (t < length - 1)), items(nulls), items(nulls), True)
        for t in range(length)
    ]
    steps = [row and row._replace(valid=bool(rng.random() >= gaps / 2)) for row in steps]
    return steps, [reference.Row([None] * 2, [None] * 2, items(0), True) for _ in range(AHEAD)]


@st.composite
def problems(draw):
    chosen, rng = draw(options()), np.random.default_rng(draw(st.integers(0, 9999)))
    is_table, has_covariates, masks = draw(st.booleans()), draw(st.booleans()), "mask" in chosen
    step = draw(st.sampled_from([None, *CLOCKS] if masks else [None, "B", "1h"]))
    share = draw(st.sampled_from([0, 0.05, 0.6 if masks else 0.1]))
    dtype = draw(st.sampled_from(["f2", "f4", "f8", "i4"]))
    has_nulls = is_table or (masks and dtype != "i4")
    lengths = draw(st.lists(st.integers(1, 30), min_size=1, max_size=3))
    made = [made_up_steps(rng, n, share, share * has_nulls) for n in lengths]
    if step is None:
        made = [([row for row in steps if row], later) for steps, later in made]
    series = [steps for steps, _ in made]
    ahead = [steps + later * has_covariates for steps, later in made]
    clock, given_as = CLOCKS.get(step), chosen._asdict() | {"step": step, "fill": FILL}
    build = from_a_table if is_table else from_arrays
    if not is_table:
        given_as |= draw(CONVERSIONS)
    windows = build(series, ahead, clock, has_covariates, dtype, given_as)
    return Problem(windows, series, ahead, chosen, has_covariates, clock)


def from_arrays(series, ahead, clock, has_covariates, dtype, given_as):
    def column(lists, part):
        rows = [[getattr(row, part) for row in steps if row] for steps in lists]
        return [np.array(items, float).astype(dtype) for items in rows]

    if has_covariates:
        given_as |= {"future": column(ahead, "future"), "static": np.arange(len(series)) + 10}
    if clock is not None:
        given_as["times"] = [
            clock[[s + t for t, row in enumerate(steps) if row]] for s, steps in enumerate(series)
        ]
    valid = [[row.valid for row in steps if row] for steps in series]
    strided = [np.repeat(rows, 2, axis=0)[::2] for rows in column(series, "y")]
    return fb.Windows(column(series, "x"), targets=strided, valid=valid, **given_as)


def from_a_table(series, ahead, clock, has_covariates, dtype, given_as):
    places = [(s, t) for s, steps in enumerate(ahead) for t, row in enumerate(steps) if row]
    places = [places[i] for i in fb.permutation(len(places), 0)]
    rows, times = [ahead[s][t] for s, t in places], [s + t for s, t in places]
    table = {
        "id": [s for s, _ in places],
        "kind": [s + 10 for s, _ in places],
        "time": times if clock is None else clock[times],
        "ok": [row.valid for row in rows],
    }
    for part in ("x", "y", "future"):
        for k in range(2):
            table[f"{part}{k}"] = pa.array([getattr(row, part)[k] for row in rows], pa.int32())
    if has_covariates:
        given_as |= {"future": ["future0", "future1"], "static": "kind"}
    given_as |= {"features": ["x0", "x1"], "targets": ["y0", "y1"], "valid": "ok"}
    return fb.Windows.from_table(
        table, by="id", time="time", dtype=dtype, target_dtype=dtype, **given_as
    )


def places(windows):
    return list(zip(*(part.tolist() for part in windows.locate(range(len(windows))))))


def check_batch(problem, windows, expected, has_target=True):
    assert places(windows) == expected
    chosen, masks = problem.options, problem.options.missing == "mask"
    wanted = {}

    def add(part, steps_of, has_mask):
        items = [reference.read(problem.ahead[s], steps_of(t, chosen), part) for s, t in expected]
        size = chosen.size if part == "x" else chosen.horizon
        values = np.array(items, float).reshape(len(items), *[size] * bool(size), 2)
        wanted[part] = np.nan_to_num(values, nan=FILL)
        if has_mask:
            wanted[f"{part}_mask"] = ~np.isnan(values)

    add("x", reference.input_steps, masks or chosen.min_size)
    if has_target:
        earliest = ((chosen.min_size or chosen.size) - chosen.size) * chosen.dilation
        add("y", reference.target_steps, masks or reference.target_steps(earliest, chosen)[0] < 0)
    if problem.has_covariates:
        add("future", reference.target_steps, False)
        wanted["static"] = np.array([s + 10 for s, _ in expected])

    batch = windows.take(range(len(windows)))
    assert isinstance(batch, dict) == bool(masks or chosen.min_size or problem.has_covariates)
    if not isinstance(batch, dict):
        batch = dict(zip("xy", batch if has_target else [batch]))
    assert batch.keys() == wanted.keys()
    for name, values in wanted.items():
        assert batch[name].shape == values.shape, name
        np.testing.assert_array_equal(batch[name], values, name)


@settings(max_examples=150)
@given(problem=problems())
def test_windows_agree_with_the_oracle(problem):
    check_batch(problem, problem.windows, problem.expected())


@settings(max_examples=15)
@given(problem=problems())
def test_each_vector_path_and_a_pickle_agree_too(simd, problem):
    check_batch(problem, pickle.loads(pickle.dumps(problem.windows)), problem.expected())


@given(options(), st.integers(0, 9999), st.sampled_from([int, float]), CONVERSIONS)
def test_windows_with_labels_need_only_their_own_steps(chosen, seed, kind, dtypes):
    chosen, rng = chosen._replace(lead=0, horizon=None), np.random.default_rng(seed)
    masks = chosen.missing == "mask"
    made = [made_up_steps(rng, n, 0.2, 0.3 * masks)[0] for n in (12, 2, 20)]
    series = [[row for row in steps if row] for steps in made]
    w = fb.Windows(
        [np.array([row.x for row in steps], float) for steps in series],
        labels=[kind(s + 10) for s in range(3)],
        valid=[[row.valid for row in steps] for steps in series],
        fill=FILL,
        **chosen._asdict() | dtypes,
    )
    expected = [
        (s, first)
        for s, steps in enumerate(series)
        for first in reference.firsts(steps, chosen, False, has_target=False)
    ]
    assert places(w) == expected
    batch = w.take(range(len(w)))
    x, y = (batch["x"], batch["y"]) if masks or chosen.min_size else batch
    items = [reference.read(series[s], reference.input_steps(t, chosen), "x") for s, t in expected]
    assert x.tolist() == np.nan_to_num(np.array(items, float), nan=FILL).tolist()
    assert y.tolist() == [s + 10 for s, _ in expected]
    assert (x.dtype, y.dtype) == (dtypes.get("dtype", float), dtypes.get("target_dtype", kind))
    assert not masks or batch["y_mask"].all()


@settings(max_examples=100)
@given(problems(), st.booleans(), st.sampled_from(["fractions", "last", "at"]), st.integers(1, 14))
def test_a_split_keeps_the_windows_on_each_side_and_no_target_step_is_in_two_parts(
    problem, context, way, count
):
    lengths = [len(steps) for steps in problem.series]
    if way == "at" and problem.clock is not None:
        arguments = (), {"at": problem.clock[count]}
        cuts = [min(max(count - s, 0), n) for s, n in enumerate(lengths)]
    elif way == "last":
        arguments, cuts = ((), {"last": count}), [max(n - count, 0) for n in lengths]
    else:
        arguments, cuts = ((0.5, 0.5), {}), [(n + 1) // 2 for n in lengths]
    everything = problem.expected()
    early = [p for p in everything if problem.touched(p)[-1] < cuts[p[0]]]
    begins = problem.targets if context else problem.touched
    late = [p for p in everything if begins(p)[0] >= cuts[p[0]] or not cuts[p[0]]]
    if not (early and late):
        with pytest.raises(ValueError, match="would have no window"):
            problem.windows.split(*arguments[0], **arguments[1], context=context)
        return
    parts = problem.windows.split(*arguments[0], **arguments[1], context=context)
    for part, expected in zip(parts, (early, late), strict=True):
        check_batch(problem, part, expected)
    before, after = ({(p[0], t) for p in places(w) for t in problem.targets(p)} for w in parts)
    assert not before & after


@given(problems(), st.data())
def test_a_selection_has_its_windows_and_covers_their_steps(problem, data):
    everything = problem.expected()
    numbers = st.lists(st.sampled_from(range(-len(everything), len(everything))))
    choice = data.draw(st.slices(len(everything)) | numbers if everything else st.just([]))
    expected = everything[choice] if isinstance(choice, slice) else [everything[i] for i in choice]
    selected = problem.windows.select(choice)
    check_batch(problem, selected, expected)
    touched = {(p[0], t) for p in expected for t in problem.touched(p)}
    for s, (steps, row) in enumerate(zip(problem.series, selected.covered, strict=True)):
        kept = [t for t in range(len(steps)) if (s, t) in touched and reference.is_good(steps, t)]
        wanted = np.array(reference.read(steps, kept, "x"), float).reshape(-1, 2)
        np.testing.assert_array_equal(row, wanted)


@given(problems())
def test_last_gives_the_final_steps_or_names_the_series(problem):
    chosen, expected = problem.options, []
    for s, steps in enumerate(problem.series):
        first = len(steps) - 1 - (chosen.size - 1) * chosen.dilation
        read = [problem.ahead[s][t] for t in problem.targets((s, first)) if 0 <= t < len(steps)]
        needs_future = problem.has_covariates and chosen.missing == "drop"
        if reference.is_possible(steps, first, chosen, has_target=False) and not (
            needs_future and any(row and None in row.future for row in read)
        ):
            expected.append((s, first))
    if len(expected) < len(problem.series):
        with pytest.raises(ValueError, match=r"^series \d.* cannot give"):
            problem.windows.last()
    if expected:
        check_batch(problem, problem.windows.last(skip=True), expected, has_target=False)


@given(problems(), st.integers(1, 3), st.none() | st.integers(1, 4))
def test_a_backtest_trains_on_all_that_was_known_at_each_origin(problem, folds, every):
    chosen, expected = problem.options, []
    for back in reversed(range(folds)):
        train, test = [], []
        for s, steps in enumerate(problem.series):
            end = len(steps) - back * (every or chosen.horizon or 1)
            first = end - len(problem.touched((s, 0)))
            origin, begin = reference.input_steps(first, chosen)[-1], problem.targets((s, first))[0]
            train += [
                p
                for p in problem.expected()
                if p[0] == s and problem.touched(p)[-1] <= min(origin, begin - 1)
            ]
            if reference.is_possible(steps, first, chosen, has_future=problem.has_covariates):
                test.append((s, first))
        expected.append((train, test))
    is_possible = all(train and test for train, test in expected)
    with contextlib.nullcontext() if is_possible else pytest.raises(ValueError, match="fold"):
        found = problem.windows.backtest(folds, every=every, skip=True)
        for parts, wanted in zip(found, expected, strict=True):
            assert places(parts[0]) == wanted[0]
            check_batch(problem, parts[1], wanted[1])


@given(problems())
def test_a_table_of_predictions_has_each_target_step_with_its_time_and_value(problem):
    windows, expected, size = problem.windows, problem.expected(), problem.options.horizon or 1
    predictions = np.arange(len(expected) * size).reshape(-1, size)
    table = windows.to_table(predictions).to_pydict()
    rows = [(p, t) for p in expected for t in problem.targets(p)]
    origins = [reference.input_steps(p[1], problem.options)[-1] for p, _ in rows]
    assert table["prediction"] == list(range(len(rows)))
    assert table["id" if windows.names else "series"] == [p[0] for p, _ in rows]
    assert table["ahead"] == [t - origin for (_, t), origin in zip(rows, origins)]
    assert table["actual"] == [reference.read(problem.series[p[0]], [t], "y")[0] for p, t in rows]
    if problem.clock is not None:
        close = pytest.approx if problem.clock.dtype == float else list
        clock = problem.clock
        assert table["time"] == close([clock[p[0] + t] if t >= 0 else None for p, t in rows])
        assert table["origin"] == close([clock[p[0] + t] for (p, _), t in zip(rows, origins)])
