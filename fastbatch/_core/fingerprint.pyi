from typing import Any

import numpy as np
from numpy.typing import NDArray

def fingerprint(values: NDArray[np.integer[Any]], are_lengths: bool = False) -> int: ...
