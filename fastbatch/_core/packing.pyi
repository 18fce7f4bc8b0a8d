from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Ints: TypeAlias = NDArray[np.int64]
_Capacity: TypeAlias = tuple[int, int]
_Patterns: TypeAlias = tuple[_Ints, _Ints, _Ints]

def best_fit(
    lengths: _Ints, counts: _Ints, capacity: _Capacity, start: _Patterns | None = None
) -> _Patterns: ...
def fill_packs(
    lengths: _Ints, counts: _Ints, capacity: _Capacity, steps: int, by_rows: bool = False
) -> tuple[_Patterns, _Ints]: ...
def fill_slots(lengths: _Ints, counts: _Ints, slots: _Patterns) -> tuple[_Patterns, _Ints]: ...
def price_patterns(
    lengths: _Ints, prices: _Ints, capacity: _Capacity, threshold: int
) -> tuple[int, _Patterns]: ...
def least_packs(lengths: _Ints, counts: _Ints, capacity: _Capacity) -> int: ...
def deal_rows(
    lengths: _Ints,
    counts: _Ints,
    patterns: _Patterns,
    tokens: int,
    order: NDArray[np.integer[Any]],
    key: int | None,
) -> tuple[_Ints, _Ints, _Ints, _Ints]: ...
def next_fit(
    lengths: NDArray[np.integer[Any]], capacity: _Capacity
) -> tuple[_Ints, _Ints, int]: ...
