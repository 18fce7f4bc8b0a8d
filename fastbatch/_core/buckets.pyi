from typing import Any

import numpy as np
from numpy.typing import NDArray

def cheapest_buckets(
    lengths: NDArray[np.int64], ends: NDArray[np.int64], penalty: int
) -> NDArray[np.int64]: ...
def find_buckets(
    lengths: NDArray[np.integer[Any]], bounds: NDArray[np.int64]
) -> NDArray[np.uint32]: ...
