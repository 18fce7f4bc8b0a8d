from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

def empty(shape: Sequence[int], dtype: np.dtype[Any]) -> NDArray[Any]: ...
