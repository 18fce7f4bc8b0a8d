"""The linear programme of cutting stock, solved by column generation with HiGHS."""

from __future__ import annotations

import operator
from concurrent.futures import ThreadPoolExecutor

import numpy as np

from fastbatch._core import price_patterns
from fastbatch.arrays.packing.patterns import NO_PATTERNS, Capacity, Patterns
from fastbatch.arrays.types import Array, Int64Array
from fastbatch.system.extras import require

# An amount this close to a whole number of packs counts as that number.
SLACK = 1e-6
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


def pricing_work(lengths: Int64Array, capacity: Capacity) -> int:
    """The steps of one knapsack, which has a layer for each row where the row limit can bind."""
    tokens, rows = capacity
    return (len(lengths) + 16) * tokens * (rows if rows < tokens // int(lengths[0]) else 1)


class PatternProgramme:
    """Finds how many packs of each pattern, in fractions, hold given rows in the fewest packs.

    Each length has a constraint: its rows need as many places. A row may take a longer row's
    place, through columns that cost nothing (Valério de Carvalho's dual cuts). That keeps prices
    in order of length, and saves most of the rounds.

    Attributes:
        patterns: The columns so far. Their repeats mean nothing.
        work: What is left of the work allowed.
    """

    def __init__(self, lengths: Int64Array, capacity: Capacity, work: int) -> None:
        self.patterns, self.work = NO_PATTERNS, work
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
            if amounts.sum() <= enough + SLACK:
                break
            proven, found = self._price(np.array(solution.row_dual), counts)
            bound = max(bound, proven)
            if amounts.sum() <= bound + SLACK or not len(found.repeats) or self.work <= reserve:
                break
            amounts = amounts[self._drop_stale(np.array(solution.col_dual)[self._swaps :])]
            amounts = np.concatenate([amounts, np.zeros(len(found.repeats))])
            self.add(found)
        return amounts, bound

    def _price(self, duals: Array, counts: Int64Array) -> tuple[int, Patterns]:
        """A lower bound, and the patterns that would help most.

        At any prices, the rows' whole worth over the most that a pack can be worth is a lower
        bound. The duals only suggest the prices: both worths are exact integers, so no error of
        the solver's can make the bound wrong.
        """
        present = np.flatnonzero(counts)
        lengths = self._lengths[present]
        prices = (np.nan_to_num(duals[present]).clip(0, 1) * _PACK_PRICE).astype(np.int64)
        threshold = int(_PACK_PRICE * (1 + _LEAST_GAIN))
        most, (offsets, bins, worths) = price_patterns(lengths, prices, self._capacity, threshold)
        self.work -= pricing_work(lengths, self._capacity) // 2 + 30 * len(bins)
        total = sum(map(operator.mul, prices.tolist(), counts[present].tolist()))
        # Several lengths often share a best pattern, so copies are found by a hash of their bins.
        # If two patterns have the same hash, one of them is merely added in a later round.
        hashes = np.add.reduceat((bins + 1).astype(np.uint64) ** np.uint64(5), offsets[:-1])
        distinct = np.unique(hashes, return_index=True)[1]
        best = distinct[np.argsort(-worths[distinct], kind="stable")[: len(counts) // 2 + 1]]
        return -(-total // max(most, 1)), Patterns(offsets, present[bins], worths).select(best)

    def _drop_stale(self, reduced_costs: Array) -> Int64Array:
        """Every pivot reads every column, so the least promising go. Returns those kept."""
        bins = len(self._lengths)
        if len(reduced_costs) <= 3 * bins + 100:
            return np.arange(len(reduced_costs))
        stale = reduced_costs > max(np.sort(reduced_costs)[2 * bins], SLACK)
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
