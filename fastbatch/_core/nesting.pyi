from typing import Any, final

import numpy as np
from numpy.typing import NDArray

from fastbatch._core.values import Values

def array_of(item: object) -> NDArray[Any] | None: ...

@final
class Walk:
    offsets: list[NDArray[np.int64]]
    step_shape: tuple[int, ...]
    values: Values
    blocks: list[NDArray[Any]] | None
    closed: bool
    def __new__(
        cls, rows: Any, indices: NDArray[np.int64] | None, nested: bool, label: str
    ) -> Walk: ...
