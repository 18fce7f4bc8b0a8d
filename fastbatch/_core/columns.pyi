from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

def take_column(column: Any, rows: Iterable[Any], key: object) -> list[Any]: ...
def take_columns(
    data: Mapping[Any, Any], rows: Iterable[Any], ragged: type
) -> defaultdict[Any, Any]: ...
def measure(items: list[Any], key: object) -> NDArray[np.int64]: ...
