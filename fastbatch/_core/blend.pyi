import numpy as np
from numpy.typing import NDArray

def blend_draws(
    numbers: NDArray[np.intp],
    sizes: NDArray[np.int64],
    periods: NDArray[np.float64],
    count: int,
    key: int | None,
) -> tuple[NDArray[np.int64], NDArray[np.int64]]: ...
