from collections.abc import Iterable, Iterator, Sequence
from random import Random
from typing import Any

import numpy as np
from numpy.typing import NDArray

def cut(iterable: Iterable[Any], size: int, drop_none: bool) -> list[tuple[Any, ...]]: ...
def row_tuples(
    rows: Sequence[Any], positions: NDArray[np.int64], offsets: NDArray[np.int64]
) -> Iterator[tuple[Any, ...]]: ...
def sample_positions(generator: Random, count: int) -> NDArray[np.int64]: ...
