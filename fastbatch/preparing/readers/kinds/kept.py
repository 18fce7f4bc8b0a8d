"""Fields that are stored as they are, such as labels, scores and ids."""

from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.readers.kinds.base import Checked, Kind, null_rows, pa
from fastbatch.preparing.readers.kinds.tokens import ListKind, Text, check_integers, safe_cast
from fastbatch.preparing.readers.records import Unreadable
from fastbatch.preparing.tokenizers.base import ByteTokenizer, Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos

_EXACT_IN_FLOATS = 2**53  # the integers up to here


class KeptText(Text):
    stores = "text"

    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged:
        return ByteTokenizer().encode(values)

    def texts(self, values: Any) -> list[Any]:
        return []

    def dtypes(self, field: str, tokenizer: Tokenizer, eos: Eos | None) -> dict[str, Any]:
        return {field: np.dtype(np.uint8)}


class Scalars(Kind):
    """A number or a boolean for each row.

    JSON writes 1.0 as 1, so a chunk of floats may follow one of integers. The two are one kind to
    the user, and the column is widened as it is stored.
    """

    stores = "number"

    def __init__(self, arrow_type: Any) -> None:
        self.arrow_type = self.json_type = arrow_type
        self._boolean = pa.types.is_boolean(arrow_type)
        self.python_types = {bool} if self._boolean else {int, float}
        self.noun = "a boolean" if self._boolean else "a number"
        self.plural = "booleans" if self._boolean else "numbers"

    def accepts(self, arrow_type: Any) -> bool:
        if pa.types.is_dictionary(arrow_type):
            return self.accepts(arrow_type.value_type)
        if pa.types.is_integer(self.arrow_type):
            return bool(pa.types.is_integer(arrow_type))
        return bool(arrow_type == pa.bool_() if self._boolean else pa.types.is_floating(arrow_type))

    def check_array(self, values: Any) -> Checked:
        values.validate(full=True)
        values = safe_cast(values, self.arrow_type)
        return Checked(values, np.full(len(values), 8), {"is null": null_rows(values)})

    def matches(self, value: Any) -> bool:
        return type(value) in self.python_types

    def check_value(self, value: Any) -> str | None:
        return check_integers([value]) if type(value) is int else None

    def array(self, values: Any) -> Any:
        return _array(values, self.arrow_type, pa.float64(), float in map(type, values))

    def is_clean(self, values: Any) -> bool:
        if values.null_count or not pa.types.is_floating(values.type):
            return not values.null_count
        # pyarrow's parser rounds a large integer without a word.
        return not (abs(values.to_numpy()) >= _EXACT_IN_FLOATS).any()

    def size(self, values: Any) -> int:
        return 8 * len(values)

    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged:
        return Ragged(values.to_numpy(zero_copy_only=False), np.arange(len(values) + 1))

    def dtypes(self, field: str, tokenizer: Tokenizer, eos: Eos | None) -> dict[str, Any]:
        return {field: np.dtype(bool) if self._boolean else None}


class Lists(ListKind):
    """A list of numbers or of booleans for each row."""

    def __init__(self, items: Scalars) -> None:
        super().__init__(items.arrow_type)
        self._items = items
        self.noun, self.plural = f"a list of {items.plural}", f"lists of {items.plural}"

    def accepts_items(self, arrow_type: Any) -> bool:
        return self._items.accepts(arrow_type)

    def matches(self, value: Any) -> bool:
        return type(value) is list and self._items.python_types.issuperset(map(type, value))

    def check_value(self, value: Any) -> str | None:
        return check_integers([item for item in value if type(item) is int])

    def array(self, values: Any) -> Any:
        has_floats = any(float in map(type, value) for value in values)
        return _array(values, self.arrow_type, pa.large_list(pa.float64()), has_floats)

    def is_clean(self, values: Any) -> bool:
        return not values.null_count and self._items.is_clean(values.values)

    def dtypes(self, field: str, tokenizer: Tokenizer, eos: Eos | None) -> dict[str, Any]:
        return self._items.dtypes(field, tokenizer, eos)


def _array(values: Any, usual_type: Any, float_type: Any, has_floats: bool) -> Any:
    try:
        return pa.array(values, float_type if has_floats else usual_type)
    except pa.ArrowInvalid:
        reason = "a field in keep= has both fractions and integers beyond 2**53, which would be "
        raise Unreadable(0, f"{reason}rounded; make it text or floats with transform=") from None


_SCALARS = [Scalars(arrow_type) for arrow_type in (pa.int64(), pa.float64(), pa.bool_())]
KEPT: list[Kind] = [KeptText(), *_SCALARS, *map(Lists, _SCALARS)]
