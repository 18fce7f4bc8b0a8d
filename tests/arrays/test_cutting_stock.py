"""`pack(method="optimal")`, and the kernels under it."""

import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch import _core
from fastbatch.arrays import cutting_stock
from fastbatch.arrays.cutting_stock import Capacity, PatternProgram
from tests.arrays.test_packing import LARGEST, check_plan
from tests.platforms import needs_signals
from tests.reference import packing as reference

histograms = st.dictionaries(st.integers(0, 24), st.integers(0, 9), min_size=1, max_size=8)
capacities = st.tuples(st.integers(1, 30), st.integers(1, 5) | st.just(LARGEST))


def columns(table):
    return [np.array(column, np.int64) for column in zip(*sorted(table.items()))]


def listed(patterns):
    offsets, runs, repeats = patterns
    return list(zip(fb.Plan(runs, offsets).tolist(), repeats.tolist()))


def triplets(packs, max_tokens=1000):
    """Rows that fill `packs` packs exactly, three to each: a hard case for best fit."""
    generator = np.random.default_rng(0)
    first = generator.integers(max_tokens * 38 // 100, max_tokens * 49 // 100, packs)
    second = generator.integers(max_tokens // 4, (max_tokens - first) // 2)
    return np.concatenate([first, second, max_tokens - first - second])


@pytest.mark.parametrize("max_rows", [None, 3])
@pytest.mark.parametrize("scale", [1, 2**40])
def test_small_problems_that_best_fit_cannot_settle_are_solved(max_rows, scale):
    generator, unsettled = np.random.default_rng(0), 0
    while unsettled < 25:
        lengths, max_tokens = (generator.integers(0, 26, 9) * scale).tolist(), 40 * scale
        greedy = fb.pack(lengths, max_tokens, max_rows=max_rows)
        if len(greedy) > greedy.lower_bound:
            unsettled += 1
            plan = fb.pack(lengths, max_tokens, method="optimal", max_rows=max_rows)
            check_plan(plan, lengths, max_tokens, max_rows)
            least = reference.fewest_packs(lengths, max_tokens, max_rows)
            assert plan.lower_bound <= least == len(plan)


def test_a_bound_from_rounded_lengths_is_not_taken_as_proof(monkeypatch):
    monkeypatch.setattr(cutting_stock, "_MOST_LENGTHS", 20)
    lengths = triplets(300)
    plan = fb.pack(lengths, 1000, method="optimal")
    check_plan(plan, lengths, 1000)
    assert plan.lower_bound == 300 < len(plan) < len(fb.pack(lengths, 1000))


def test_wrong_duals_cannot_make_the_bound_wrong():
    lengths, counts = np.unique(triplets(1000, 200), return_counts=True)
    program = PatternProgram(lengths, Capacity(200, LARGEST), 0)
    generator, exact = np.random.default_rng(0), lengths / 200
    for noise in (0, 1e-12, 1e-7, 1e-3, 1, 1e9, np.nan):
        duals = exact * (1 + noise * generator.random(len(exact)))
        bound, _ = program._price(duals, counts * 10**9)
        assert bound <= 10**12
        assert bound > 0.999 * 10**12 or not noise < 1e-3


def test_many_rows_of_three_to_a_pack_come_within_two_packs_of_perfect():
    lengths = triplets(5000, 400)
    plan = fb.pack(lengths, 400, method="optimal", seed=1)
    check_plan(plan, lengths, 400)
    assert plan.lower_bound == 5000 <= len(plan) <= 5002 < len(fb.pack(lengths, 400)) - 500
    assert plan == fb.pack(lengths, 400, method="optimal", seed=1)


def test_empty_and_oversize_rows_do_not_disturb_the_program():
    lengths = np.r_[triplets(500, 200), [0] * 700, [201, 2**60]]
    plan = fb.pack(lengths, 200, method="optimal", max_rows=5, oversize="alone")
    check_plan(plan, lengths, 200, 5)
    assert plan.lower_bound == len(plan) == 502


def test_a_row_limit_that_binds_is_met_by_mixing_long_and_short_rows():
    lengths = np.random.default_rng(0).integers(1, 2**30, 8000)
    plan = fb.pack(lengths, 5 * 2**30, method="optimal", max_rows=8)
    check_plan(plan, lengths, 5 * 2**30, 8)
    assert len(plan) == 1000 < len(fb.pack(lengths, 5 * 2**30, max_rows=8))


@pytest.mark.parametrize("work", [0, 10**6, 10**7, 10**8])
@pytest.mark.parametrize("max_tokens", [1000, 131_072, 2**40])
def test_running_out_of_work_still_gives_a_packing(monkeypatch, work, max_tokens):
    monkeypatch.setattr(cutting_stock, "_WORK", work)
    monkeypatch.setattr(cutting_stock, "_FILL_STEPS", work // 1000)
    lengths = triplets(1000, max_tokens)
    plan = fb.pack(lengths, max_tokens, method="optimal")
    check_plan(plan, lengths, max_tokens)
    assert plan.lower_bound == 1000 <= len(plan) <= len(fb.pack(lengths, max_tokens))


@needs_signals
def test_ctrl_c_ends_a_long_solve(monkeypatch):
    monkeypatch.setattr(cutting_stock, "_WORK", 10**15)
    pivot, main = PatternProgram._pivot, threading.main_thread().ident
    timer = threading.Timer(0.05, signal.pthread_kill, (main, signal.SIGINT))

    def interrupted_pivot(program):
        if timer.ident is None:
            timer.start()
        return pivot(program)

    monkeypatch.setattr(PatternProgram, "_pivot", interrupted_pivot)
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        with pytest.raises(KeyboardInterrupt):
            fb.pack(triplets(3000, 6000), 6000, method="optimal")
    finally:
        timer.cancel()
        signal.signal(signal.SIGINT, before)


def test_a_missing_solver_is_reported_even_for_easy_rows(monkeypatch):
    monkeypatch.setitem(sys.modules, "highspy", None)
    with pytest.raises(ModuleNotFoundError, match=r"\[optimal\] extra"):
        fb.pack([1], 8, method="optimal")


@pytest.mark.parametrize(
    ("name", "unit", "max_tokens", "max_rows", "best_fit", "least", "allowed"),
    [
        ("squad_384.csv", 1, 384, None, 40_631, 40_195, 40_200),
        ("librispeech_samples.txt", 640, 1024, None, 8918, 8854, 8870),
        ("openchat.txt", 1, 4096, None, 2326, 2325, 2325),
        pytest.param(
            "wikipedia_512.csv",
            1,
            512,
            None,
            8_138_483,
            8_135_727,
            8_135_740,
            marks=pytest.mark.large,
        ),
        pytest.param(
            "wikipedia_512.csv", 1, 512, 3, None, 8_143_829, 8_154_754, marks=pytest.mark.large
        ),
    ],
)
def test_real_lengths(data_dir, name, unit, max_tokens, max_rows, best_fit, least, allowed):
    path = data_dir / "lengths" / name
    if path.suffix == ".csv":
        lengths = np.repeat(*np.loadtxt(path, np.int64, delimiter=",", skiprows=1).T)
    else:
        lengths = -(-np.loadtxt(path, np.int64) // unit)
    plan = fb.pack(lengths, max_tokens, method="optimal", max_rows=max_rows)
    check_plan(plan, lengths, max_tokens, max_rows)
    assert plan.lower_bound == least <= len(plan) <= allowed
    assert best_fit is None or len(fb.pack(lengths, max_tokens)) == best_fit


@given(
    st.dictionaries(st.integers(1, 24), st.integers(0, 9) | st.integers(0, 2**32), min_size=1),
    st.integers(24, 60),
    st.integers(1, 5) | st.just(LARGEST),
)
def test_pricing_finds_the_best_pattern_with_each_length(table, tokens, rows):
    lengths, prices = columns(table)
    most, patterns = _core.price_patterns(lengths, prices, (tokens, rows), 0)
    assert most == reference.best_worth(table, table.values(), tokens, rows)
    best = {
        run: table[n] + reference.best_worth(table, table.values(), tokens - n, rows - 1)
        for run, n in enumerate(lengths.tolist())
    }
    wanted = [run for run, worth in best.items() if worth]
    for run, (runs, worth) in zip(wanted, listed(patterns), strict=True):
        assert run in runs and len(runs) <= rows and lengths[runs].sum() <= tokens
        assert prices[runs].sum() == worth == best[run]


@given(histograms, capacities, st.booleans())
def test_filling_draws_packs_that_no_other_choice_of_rows_beats(table, capacity, by_rows):
    lengths, counts = columns(table)
    tokens, rows = capacity
    patterns, left = _core.fill_packs(lengths, counts, capacity, 10**6, by_rows)
    for runs, repeats in listed(patterns):
        longest, *others = [n for n in lengths.repeat(counts)[::-1].tolist() if 0 < n <= tokens]
        choices = {(longest, 1)}
        for n in others:
            choices |= {(s + n, k + 1) for s, k in choices if s + n <= tokens and k < rows}
        made = (lengths[runs].sum(), len(runs))
        assert lengths[runs[0]] == longest and made in choices
        assert made[by_rows] == max(choice[by_rows] for choice in choices)
        counts = counts - repeats * np.bincount(runs, minlength=len(counts))
    assert left.tolist() == counts.tolist()
    assert (left >= 0).all() and not left[(lengths > 0) & (lengths <= tokens)].any()


@given(histograms, st.data())
def test_each_slot_takes_the_longest_row_that_fits_it(table, data):
    lengths, counts = columns(table)
    pattern = st.lists(st.integers(0, len(table) - 1), min_size=1, max_size=4)
    offered = data.draw(st.lists(st.tuples(pattern, st.integers(1, 6)), min_size=1, max_size=4))
    places = fb.Ragged.from_rows([runs for runs, _ in offered], np.int64)
    slots = (places.offsets, places.values, np.array([repeats for _, repeats in offered]))
    patterns, left = _core.fill_slots(lengths, counts, slots)

    stock, expected = [run for run in np.arange(len(table)).repeat(counts) if lengths[run]], []
    for runs in (runs for runs, repeats in offered for _ in range(repeats)):
        expected.append([])
        for place in sorted(runs, reverse=True):
            if fitting := [run for run in stock if run <= place]:
                expected[-1].append(stock.pop(len(fitting) - 1))
    packs = [runs for runs, repeats in listed(patterns) for _ in range(repeats)]
    assert packs == [runs for runs in expected if runs]
    assert left[lengths > 0].sum() == len(stock)


@pytest.mark.parametrize("runs", [[1, 1, 0], [1, 0], [1, 0, 0, 0]])
def test_patterns_that_would_lose_or_repeat_a_row_are_not_dealt(runs):
    lengths, counts = columns({2: 2, 3: 1})
    patterns = (np.array([0, len(runs)]), np.array(runs), np.array([1]))
    with pytest.raises(ValueError, match="every row once"):
        _core.expand_patterns(lengths, counts, patterns, 10, np.arange(3), None)


@pytest.mark.parametrize("order", ["ours(); theirs()", "theirs(); ours(); theirs()"])
def test_a_users_own_model_may_use_any_number_of_threads(order):
    code = f"""
import highspy, numpy as np, fastbatch as fb
from fastbatch.arrays.cutting_stock import Capacity, PatternProgram, _heuristics

def ours():
    lengths, counts, capacity = np.array([3, 5]), np.array([7, 7]), Capacity(9, 9)
    program = PatternProgram(lengths, capacity, 10**9)
    program.add(next(_heuristics(lengths, counts, capacity, 10)))
    assert program.solve(counts, 0, 0)[1] == 7

def theirs():
    model = highspy.Highs()
    model.setOptionValue("output_flag", False)
    model.setOptionValue("threads", 4)
    model.addVariable(0, 1, 1)
    assert model.run() == highspy.HighsStatus.kOk
{order}
"""
    subprocess.run([sys.executable, "-c", code], check=True)
