from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

_Int64: TypeAlias = NDArray[np.int64]

def cut_batches(
    lengths: _Int64,
    ends: _Int64 | None,
    columns: int,
    max_rows: int,
    multiple_of: int,
    max_tokens: tuple[int, ...] | None,
) -> tuple[_Int64, _Int64]: ...
def shuffle_batches(
    order: NDArray[Any], offsets: _Int64, costs: _Int64, key: int
) -> tuple[_Int64, _Int64, _Int64]: ...
def jittered(lengths: NDArray[Any], scale: int, jitter: float, key: int) -> _Int64: ...
def measure_batches(
    lengths: NDArray[Any], indices: _Int64, offsets: _Int64
) -> tuple[_Int64, _Int64]: ...
