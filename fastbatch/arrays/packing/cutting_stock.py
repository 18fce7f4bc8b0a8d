"""`pack(method="optimal")`: heuristics first, then a dive through the linear programme."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from fastbatch._core import best_fit, fill_packs, fill_slots, least_packs
from fastbatch.arrays.packing.patterns import NO_PATTERNS, Capacity, Patterns
from fastbatch.arrays.packing.programme import SLACK, PatternProgramme, pricing_work
from fastbatch.arrays.types import Int64Array
from fastbatch.system.extras import require

# The fixed amount of work, in the programme's units. A fifth is kept for the dive, which turns the
# programme's fractions of packs into whole ones.
_WORK = 4_000_000_000
# Steps of the exact-fill search, which take 3 to 30 ns each: on all rows, and within the dive.
_FILL_STEPS = 2**25
_DIVE_FILL_STEPS = 2**16
_DIVE_WORK = 10 * _DIVE_FILL_STEPS
# Past these sizes the work would not reach a useful solution, so lengths are rounded up to a grid.
_MOST_LENGTHS = 1500
_MOST_PRICING_WORK = 2**25
_MOST_PRICED_TOKENS = 2**20  # FB_MAX_PRICED_TOKENS in csrc/cutting_stock.h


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
    """The finest grid that the programme can take, the distinct lengths in steps of it, rounded
    up, and the last bin that has each. A pack that fits on the grid fits without it."""
    grid = int(np.gcd.reduce(lengths))
    while capacity.tokens // grid > _MOST_PRICED_TOKENS and 2 * grid <= capacity.tokens:
        grid *= 2
    while True:
        steps = capacity.tokens // grid
        # A row that is rounded up past the capacity has a pack to itself, and so still fits.
        rounded = np.minimum((lengths - 1) // grid + 1, steps)
        lasts = np.flatnonzero(np.diff(rounded, append=steps + 1))
        work = pricing_work(rounded[lasts], Capacity(steps, capacity.rows))
        if len(lasts) <= _MOST_LENGTHS and work <= _MOST_PRICING_WORK:
            return grid, rounded[lasts], lasts
        grid *= 2


def _dive(
    lengths: Int64Array, counts: Int64Array, capacity: Capacity, to_beat: int
) -> tuple[Patterns, int]:
    """Fixes the whole packs of the programme's solution, and solves again for the rows left.

    Returns the best packing met on the way, and a lower bound. Gives up as soon as fewer packs
    than `to_beat` are proven out of reach.
    """
    programme = PatternProgramme(lengths, capacity, _WORK)
    starts = list(_heuristics(lengths, counts, capacity, _FILL_STEPS // 8))
    best, bound = min(starts, key=Patterns.packs), least_packs(lengths, counts, capacity)
    if bound >= min(best.packs(), to_beat):
        return best, bound
    for packing in starts:
        programme.add(packing)
    amounts, proven = programme.solve(counts, bound, _WORK // 5)
    bound = max(bound, proven)

    fixed, left = NO_PATTERNS, counts
    while amounts is not None and bound < min(best.packs(), to_beat):
        whole = (amounts + SLACK).astype(np.int64)
        if not whole.any():
            whole[amounts.argmax()] = 1
        slots = programme.patterns._replace(repeats=whole).select(np.flatnonzero(whole))
        taken, left = fill_slots(lengths, left, slots)
        fixed = fixed.join(taken)
        filled, rest = fill_packs(lengths, left, capacity, _DIVE_FILL_STEPS)
        best = min(
            best,
            _best_fit(lengths, left, capacity, fixed),
            _best_fit(lengths, rest, capacity, fixed.join(filled)),
            key=Patterns.packs,
        )
        programme.work -= _DIVE_WORK
        if not left.any() or best.packs() == bound:
            break
        amounts, proven = programme.solve(left, bound - fixed.packs(), 0)
        if fixed.packs() + proven >= min(best.packs(), to_beat):
            break
    return best, bound
