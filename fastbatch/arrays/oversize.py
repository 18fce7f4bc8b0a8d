"""What the planners do with a row that fits in no batch."""

import numpy as np

from fastbatch.arrays.arguments import check_choice
from fastbatch.arrays.types import Array, Int64Array, Oversize


def check_oversize(oversize: Oversize) -> None:
    check_choice(oversize, "oversize", ("error", "drop", "alone"))


def how_many_do(count: int, item: str = "row") -> str:
    """The aside in an error about a limit: "1 row does", or "3 rows do"."""
    return f"1 {item} does" if count == 1 else f"{count} {item}s do"


def oversize_error(lengths: Array, rows: Int64Array, limit: str) -> ValueError:
    """The error for `rows`, in any order, that are longer than `limit`, as in "max_tokens=512"."""
    first = int(np.min(rows))
    count = how_many_do(len(rows))
    return ValueError(
        f"row {first} has {lengths[first].tolist()} tokens, more than {limit} ({count}); "
        'pass oversize="drop" or "alone", or split the rows first'
    )
