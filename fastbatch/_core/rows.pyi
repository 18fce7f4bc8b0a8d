from collections.abc import Iterable, Sequence
from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
class RowTable:
    dtype: np.dtype[Any]
    step_shape: tuple[int, ...]
    values: tuple[NDArray[Any], ...]
    offsets: tuple[NDArray[np.int64] | None, ...]
    def __new__(
        cls,
        values: Iterable[NDArray[Any]],
        offsets: Sequence[NDArray[np.int64] | None] | None,
        dtype: np.dtype[Any],
        step_shape: tuple[int, ...],
    ) -> RowTable: ...
    def __len__(self) -> int: ...
    def row(self, row: int) -> NDArray[Any]: ...
    def lengths(self, indices: NDArray[np.int64] | None = None) -> NDArray[np.int64]: ...
    def take(
        self, indices: NDArray[np.int64] | None = None
    ) -> tuple[NDArray[Any], NDArray[np.int64]]: ...
    def split(self, max_length: int) -> tuple[RowTable, NDArray[np.int64]]: ...
