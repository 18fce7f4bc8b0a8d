"""`pack(method="optimal")`: packing as the cutting-stock problem, over the histogram of lengths.

A *bin* is a position in the histogram: one length, and its rows. A *pattern* lists the bins whose
rows share a pack. Heuristics come first. If they miss the lower bound, HiGHS solves the linear
program by column generation, and a diving heuristic rounds its solution to whole packs.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import RowTable, best_fit, fill_packs, fill_slots, least_packs, price_patterns
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.extras import require

# The fixed amount of work, in the units below. A fifth is kept for the dive, which turns the
# linear program's fractions of packs into whole ones.
_WORK = 4_000_000_000
# Steps of the exact-fill search, which take 3 to 30 ns each: on all rows, and within the dive.
_FILL_STEPS = 2**25
_DIVE_FILL_STEPS = 2**16
_DIVE_WORK = 10 * _DIVE_FILL_STEPS
# Past these sizes the work would not reach a useful solution, so lengths are rounded up to a grid.
_MOST_LENGTHS = 1500
_MOST_PRICING_WORK = 2**25
_MOST_PRICED_TOKENS = 2**20  # FB_MAX_PRICED_TOKENS in csrc/cutting_stock.h

# An amount this close to a whole number of packs counts as that number.
_SLACK = 1e-6
# The integer price of a whole pack: FB_MAX_PRICE in csrc/cutting_stock.h.
_PACK_PRICE = 2**32
# A pattern must be worth this much more than a pack to be added. The solver's own tolerance is
# tighter, or the same pattern would be added for ever.
_LEAST_GAIN = 2**-27
_OPTIONS = {
    "output_flag": False,
    "solver": "simplex",
    "simplex_strategy": 4,  # primal, whose basis stays feasible when columns are added
    "threads": 1,
    "presolve": "off",
    "simplex_iteration_limit": 1000,  # for one call, so that Ctrl-C is heard between calls
    "dual_feasibility_tolerance": 1e-9,
}
# Work is counted, never timed. These weights make a unit about a nanosecond on a 2.6 GHz Xeon.
_CALL_WORK = 1_000_000
_CALL_WORK_PER_ENTRY = 100
_PIVOT_WORK_PER_ROW = 50
_PIVOT_WORK_PER_ENTRY = 2


class Capacity(NamedTuple):
    """The most that a pack holds."""

    tokens: int
    rows: int


class Patterns(NamedTuple):
    """`repeats[p]` packs each hold a row from every one of `bins[offsets[p]:offsets[p + 1]]`."""

    offsets: Int64Array
    bins: Int64Array
    repeats: Int64Array

    def packs(self) -> int:
        return int(self.repeats.sum())

    def select(self, chosen: Int64Array) -> Patterns:
        bins, offsets = RowTable((self.bins,), (self.offsets,), self.bins.dtype, ()).take(chosen)
        return Patterns(offsets, bins, self.repeats[chosen])

    def join(self, other: tuple[Int64Array, Int64Array, Int64Array]) -> Patterns:
        offsets, bins, repeats = other
        added = offsets[1:] + self.offsets[-1], bins, repeats
        return Patterns(*map(np.concatenate, zip(self, added)))


_NO_PATTERNS = Patterns(np.zeros(1, np.int64), np.empty(0, np.int64), np.empty(0, np.int64))


def fewest_packs(
    lengths: Int64Array, counts: Int64Array, max_tokens: int, max_rows: int
) -> tuple[Patterns, int]:
    """The best packing found of a histogram, and a proven least number of packs."""
    # Checked before it is needed, or a missing solver would fail only on some data.
    require("highspy", "optimal")
    capacity = Capacity(max_tokens, max_rows)
    bound, packings = least_packs(lengths, counts, capacity), []
    for packing in _heuristics(lengths, counts, capacity, _FILL_STEPS):
        if packing.packs() == bound:
            return packing, bound
        packings.append(packing)
    best = min(packings, key=Patterns.packs)

    # Rows of length 0 and oversize rows are left to best fit, which places them perfectly.
    first, stop = lengths.searchsorted([0, capacity.tokens], "right")
    grid, classes, lasts = _coarsen(lengths[first:stop], capacity)
    class_counts = np.diff(counts[first:stop].cumsum()[lasts], prepend=0)
    alone = int(counts[stop:].sum())
    on_grid = capacity._replace(tokens=capacity.tokens // grid)
    coarse, proven = _dive(classes, class_counts, on_grid, best.packs() - alone)
    if not (lengths[first:stop] % grid).any():
        bound = max(bound, proven + alone)
    start, left = fill_slots(lengths, counts, coarse._replace(bins=first + lasts[coarse.bins]))
    return min(best, _best_fit(lengths, left, capacity, start), key=Patterns.packs), bound


def _best_fit(
    lengths: Int64Array, counts: Int64Array, capacity: Capacity, start: Any = None
) -> Patterns:
    return Patterns(*best_fit(lengths, counts, capacity, start))


def _heuristics(
    lengths: Int64Array, counts: Int64Array, capacity: Capacity, steps: int
) -> Iterator[Patterns]:
    """Packings of the whole histogram, the quickest first."""
    yield _best_fit(lengths, counts, capacity)
    if capacity.rows < capacity.tokens // max(int(lengths[0]), 1):
        start, left = fill_packs(lengths, counts, capacity, steps, by_rows=True)
        yield _best_fit(lengths, left, capacity, start)
    start, left = fill_packs(lengths, counts, capacity, steps)
    yield _best_fit(lengths, left, capacity, start)


def _coarsen(lengths: Int64Array, capacity: Capacity) -> tuple[int, Int64Array, Int64Array]:
    """Rounds the lengths up to the finest grid on which the linear program is small enough.

    Returns the grid's spacing, the distinct lengths in units of it, and the last bin that has each.
    A pack that fits on the grid fits without it.
    """
    grid = int(np.gcd.reduce(lengths))
    while capacity.tokens // grid > _MOST_PRICED_TOKENS and 2 * grid <= capacity.tokens:
        grid *= 2
    while True:
        steps = capacity.tokens // grid
        # A row that is rounded up past the capacity has a pack to itself, and so still fits.
        rounded = np.minimum((lengths - 1) // grid + 1, steps)
        lasts = np.flatnonzero(np.diff(rounded, append=steps + 1))
        work = _pricing_work(rounded[lasts], Capacity(steps, capacity.rows))
        if len(lasts) <= _MOST_LENGTHS and work <= _MOST_PRICING_WORK:
            return grid, rounded[lasts], lasts
        grid *= 2


def _dive(
    lengths: Int64Array, counts: Int64Array, capacity: Capacity, to_beat: int
) -> tuple[Patterns, int]:
    """Fixes the whole packs of the linear program's solution, and solves again for the rest.

    Returns the best packing met on the way, and a lower bound. Gives up as soon as fewer packs
    than `to_beat` are proven out of reach.
    """
    program = PatternProgram(lengths, capacity, _WORK)
    starts = list(_heuristics(lengths, counts, capacity, _FILL_STEPS // 8))
    best, bound = min(starts, key=Patterns.packs), least_packs(lengths, counts, capacity)
    if bound >= min(best.packs(), to_beat):
        return best, bound
    for packing in starts:
        program.add(packing)
    amounts, proven = program.solve(counts, bound, _WORK // 5)
    bound = max(bound, proven)

    fixed, left = _NO_PATTERNS, counts
    while amounts is not None and bound < min(best.packs(), to_beat):
        whole = (amounts + _SLACK).astype(np.int64)
        if not whole.any():
            whole[amounts.argmax()] = 1
        slots = program.patterns._replace(repeats=whole).select(np.flatnonzero(whole))
        taken, left = fill_slots(lengths, left, slots)
        fixed = fixed.join(taken)
        filled, rest = fill_packs(lengths, left, capacity, _DIVE_FILL_STEPS)
        best = min(
            best,
            _best_fit(lengths, left, capacity, fixed),
            _best_fit(lengths, rest, capacity, fixed.join(filled)),
            key=Patterns.packs,
        )
        program.work -= _DIVE_WORK
        if not left.any() or best.packs() == bound:
            break
        amounts, proven = program.solve(left, bound - fixed.packs(), 0)
        if fixed.packs() + proven >= min(best.packs(), to_beat):
            break
    return best, bound


def _pricing_work(lengths: Int64Array, capacity: Capacity) -> int:
    """The steps of one knapsack, which has a layer for each row where the row limit can bind."""
    tokens, rows = capacity
    return (len(lengths) + 16) * tokens * (rows if rows < tokens // int(lengths[0]) else 1)


class PatternProgram:
    """Finds how many packs of each pattern, in fractions, hold given rows in the fewest packs.

    Each length has a constraint: its rows need as many places. A row may take a longer row's
    place, through columns that cost nothing (Valério de Carvalho's dual cuts). That keeps prices
    in order of length, and saves most of the rounds.

    Attributes:
        patterns: The columns so far. Their repeats mean nothing.
        work: What is left of the work allowed.
    """

    def __init__(self, lengths: Int64Array, capacity: Capacity, work: int) -> None:
        self.patterns, self.work = _NO_PATTERNS, work
        self._lengths, self._capacity = lengths, capacity
        self._highspy = require("highspy", "optimal")
        self._solver = self._highspy.Highs()
        for option, value in _OPTIONS.items():
            self._solver.setOptionValue(option, value)
        bins = len(lengths)
        self._solver.addRows(bins, np.zeros(bins), np.full(bins, np.inf), 0, [], [], [])
        self._swaps = bins - 1
        pairs = np.arange(bins).repeat(2)[1:-1]
        self._add_columns(0, 2 * np.arange(self._swaps), pairs, np.tile([1, -1], self._swaps))

    def add(self, patterns: Patterns) -> None:
        """Adds a column for each of `patterns`."""
        offsets, bins, _ = patterns
        firsts = np.arange(len(offsets) - 1) * len(self._lengths)
        cells, copies = np.unique(firsts.repeat(np.diff(offsets)) + bins, return_counts=True)
        self._add_columns(1, cells.searchsorted(firsts), cells % len(self._lengths), copies)
        self.patterns = self.patterns.join(patterns)

    def solve(self, counts: Int64Array, enough: int, reserve: int) -> tuple[Array | None, int]:
        """The amount of each of `patterns`, and a proven least number of packs for `counts`.

        Stops at `enough` packs, or when only `reserve` is left of the work. The amounts are None
        if the solver found no solution by then.
        """
        bins = len(counts)
        self._solver.changeRowsBounds(
            bins, np.arange(bins, dtype=np.int32), counts.astype(np.float64), np.full(bins, np.inf)
        )
        amounts, bound = None, 0
        while self._pivot():
            solution = self._solver.getSolution()
            amounts = np.array(solution.col_value)[self._swaps :]
            if amounts.sum() <= enough + _SLACK:
                break
            proven, found = self._price(np.array(solution.row_dual), counts)
            bound = max(bound, proven)
            if amounts.sum() <= bound + _SLACK or not len(found.repeats) or self.work <= reserve:
                break
            amounts = amounts[self._drop_stale(np.array(solution.col_dual)[self._swaps :])]
            amounts = np.concatenate([amounts, np.zeros(len(found.repeats))])
            self.add(found)
        return amounts, bound

    def _price(self, duals: Array, counts: Int64Array) -> tuple[int, Patterns]:
        """A lower bound, and the patterns that would help most.

        At any prices, the total value of the rows divided by the greatest value of one pack is a
        lower bound. The duals only suggest the prices: both values are exact integers, so no
        rounding error in the solver can make the bound wrong.
        """
        present = np.flatnonzero(counts)
        lengths = self._lengths[present]
        prices = (np.nan_to_num(duals[present]).clip(0, 1) * _PACK_PRICE).astype(np.int64)
        threshold = int(_PACK_PRICE * (1 + _LEAST_GAIN))
        most, (offsets, bins, values) = price_patterns(lengths, prices, self._capacity, threshold)
        self.work -= _pricing_work(lengths, self._capacity) // 2 + 30 * len(bins)
        total = sum(map(operator.mul, prices.tolist(), counts[present].tolist()))
        # Several lengths often share a best pattern, so copies are found by a hash of their bins.
        # If two patterns have the same hash, one of them is merely added in a later round.
        hashes = np.add.reduceat((bins + 1).astype(np.uint64) ** np.uint64(5), offsets[:-1])
        distinct = np.unique(hashes, return_index=True)[1]
        best = distinct[np.argsort(-values[distinct], kind="stable")[: len(counts) // 2 + 1]]
        return -(-total // max(most, 1)), Patterns(offsets, present[bins], values).select(best)

    def _drop_stale(self, reduced_costs: Array) -> Int64Array:
        """Every pivot reads every column, so the least promising go. Returns those kept."""
        bins = len(self._lengths)
        if len(reduced_costs) <= 3 * bins + 100:
            return np.arange(len(reduced_costs))
        stale = reduced_costs > max(np.sort(reduced_costs)[2 * bins], _SLACK)
        columns = np.flatnonzero(stale).astype(np.int32) + self._swaps
        self._solver.deleteCols(len(columns), columns)
        kept = np.flatnonzero(~stale)
        self.patterns = self.patterns.select(kept)
        return kept

    def _pivot(self) -> bool:
        """Whether the columns so far were solved within the work that is left."""
        solver, statuses = self._solver, self._highspy.HighsModelStatus
        while self.work > 0:
            # HiGHS fixes its number of threads for each thread that calls it. Called from the
            # user's, it would make their own models fail that ask for another number.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(solver.run).result()
            pivots, entries = max(solver.getInfo().simplex_iteration_count, 0), solver.getNumNz()
            self.work -= _CALL_WORK + _CALL_WORK_PER_ENTRY * entries
            self.work -= pivots * (
                _PIVOT_WORK_PER_ROW * len(self._lengths) + _PIVOT_WORK_PER_ENTRY * entries
            )
            if solver.getModelStatus() != statuses.kIterationLimit:
                return bool(solver.getModelStatus() == statuses.kOptimal)
        return False

    def _add_columns(self, cost: float, starts: Array, rows: Array, values: Array) -> None:
        count = len(starts)
        self._solver.addCols(
            count,
            np.full(count, cost, np.float64),
            np.zeros(count),
            np.full(count, np.inf),
            len(rows),
            starts.astype(np.int32),
            rows.astype(np.int32),
            values.astype(np.float64),
        )
