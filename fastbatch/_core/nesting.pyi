from typing import Any, final

import numpy as np
from numpy.typing import NDArray

def array_of(item: object) -> NDArray[Any] | None: ...

@final
class Walk:
    offsets: list[NDArray[np.int64]]
    step_shape: tuple[int, ...]
    pieces: list[NDArray[Any]]
    dtypes: list[np.dtype[Any]]
    blocks: list[NDArray[Any]] | None
    closed: bool
    borrows: bool
    def __new__(
        cls, rows: Any, indices: NDArray[np.int64] | None, nested: bool, label: str
    ) -> Walk: ...
