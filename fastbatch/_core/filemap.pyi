import numpy as np
from numpy.typing import NDArray

def map_file(descriptor: int, size: int) -> NDArray[np.uint8]: ...
