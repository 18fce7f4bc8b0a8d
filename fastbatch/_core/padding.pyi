from typing import Any

import numpy as np
from numpy.typing import NDArray

from fastbatch._core.rows import RowTable

class TooLong(Exception): ...

def cast_array(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any] | None: ...
def pad_rows(
    table: RowTable,
    indices: NDArray[np.int64] | None,
    dtype: np.dtype[Any],
    fill: bytes,
    length: int | None,
    multiple: int,
    left: bool,
    truncate: bool,
    with_mask: bool,
    out: NDArray[Any] | None,
) -> tuple[NDArray[Any], Any] | None: ...
def pad_nest(
    offsets: list[NDArray[np.int64]],
    values: NDArray[Any],
    fill: bytes,
    lengths: tuple[int | None, ...],
    multiples: tuple[int, ...],
    left: bool,
    truncate: bool,
    with_mask: bool,
    out: NDArray[Any] | None,
) -> tuple[NDArray[Any], Any]: ...
