from typing import Any

import numpy as np
from numpy.typing import NDArray

def cheapest_buckets(
    lengths: NDArray[np.int64], ends: NDArray[np.int64], penalty: int
) -> NDArray[np.int64]: ...
def find_buckets(
    lengths: NDArray[np.integer[Any]], bounds: NDArray[np.int64]
) -> NDArray[np.uint32]: ...
def cut_buckets(
    bounds: NDArray[np.int64], ends: NDArray[np.int64], max_rows: int, max_tokens: int
) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
def batch_slots(offsets: NDArray[np.int64], widths: NDArray[np.int64]) -> NDArray[np.int64]: ...
