from typing import Any, final

import numpy as np
from numpy.typing import NDArray

@final
class Values:
    pieces: list[NDArray[Any]]
    dtypes: list[np.dtype[Any]]
    borrows: bool
