from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
class Sorted:
    order: NDArray[Any]
    lengths: NDArray[np.int64]
    ends: NDArray[np.int64] | None

@final
class Lazy:
    def __new__(cls, count: int, key: int | None) -> Lazy: ...
    def take(self, positions: NDArray[np.int64]) -> NDArray[np.int64]: ...
    def between(self, start: int, stop: int) -> NDArray[np.int64]: ...

def shuffled_range(count: int, key: int) -> NDArray[np.int64]: ...
def sorted_order(lengths: NDArray[Any], descending: bool, key: int | None) -> NDArray[np.int64]: ...
def sort_rows(lengths: NDArray[Any], key: int | None, narrow: bool) -> Sorted: ...
