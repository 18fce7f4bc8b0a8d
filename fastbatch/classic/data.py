"""`Data`: rows that are not in memory."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import Any

from fastbatch._core import refuse_mask


class Data:
    """A base class for rows that a `DataSet` reads on demand, from a disk or a database.

    A subclass defines `get_size` and `get_one`. To support `+`, it also defines `get_empty` and
    `__add__`.

    >>> class Squares(Data):
    ...     def get_size(self):
    ...         return 1000
    ...     def get_one(self, idx):
    ...         return {"n": idx, "square": idx * idx}
    >>> dict(Squares().get_by_idxs([2, 3]))
    {'n': [2, 3], 'square': [4, 9]}
    """

    def get_size(self) -> int:
        """The number of rows."""
        raise NotImplementedError(f"{type(self).__name__} must define get_size()")

    def get_one(self, idx: Any) -> dict[str, Any]:
        """One row, as a dict from each column's name to its value."""
        raise NotImplementedError(f"{type(self).__name__} must define get_one(idx)")

    def get_by_idxs(self, idxs: Iterable[Any]) -> dict[str, Any]:
        """`get_one` of each row, collected into a `defaultdict(list)` of columns."""
        columns: defaultdict[str, list[Any]] = defaultdict(list)
        try:
            numbers = iter(idxs)
        except TypeError as error:
            raise TypeError(
                f"idxs must be a collection or an iterator, not {type(idxs).__name__}"
            ) from error
        rows = list(numbers)
        refuse_mask(rows, "idxs")
        for idx in rows:
            for key, value in self.get_one(idx).items():
                columns[key].append(value)
        for key, column in columns.items():
            if len(column) != len(rows):
                raise ValueError(
                    f"get_one gave column {key!r} for only {len(column)} of {len(rows)} rows, "
                    "so its values would fall on the wrong rows; give every row the same keys"
                )
        return columns

    def get_empty(self) -> Data:
        """A `Data` of the same kind, with no rows."""
        raise NotImplementedError(f"{type(self).__name__} must define get_empty()")

    def __add__(self, other: Any) -> Data:
        """These rows, and then `other`'s."""
        raise NotImplementedError(f"{type(self).__name__} must define __add__(other)")

    def __repr__(self) -> str:
        return f"{type(self).__name__}()"
