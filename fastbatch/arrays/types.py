"""The type names that signatures share."""

from collections.abc import Sequence
from typing import Any, Literal, TypeAlias

import numpy as np

Array: TypeAlias = "np.ndarray[Any, np.dtype[Any]]"
Int64Array: TypeAlias = "np.ndarray[Any, np.dtype[np.int64]]"
Integers: TypeAlias = "Sequence[int] | Array"
Oversize: TypeAlias = Literal["error", "drop", "alone"]
