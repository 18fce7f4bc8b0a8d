"""The kinds of field. Each knows its Arrow type, its checks, and the column that it becomes."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.files.arrow_files import LIST_TYPES, decode_utf8, null_rows, pa, pc
from fastbatch.files.records import ReadError, as_texts, is_encodable, utf8_rows
from fastbatch.preparing.tokenizers.base import ByteTokenizer, Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, eos_id
from fastbatch.store.dtypes import smallest_dtype

NOT_TEXT = "not text or"


class CheckedColumn(NamedTuple):
    values: Any  # in the kind's own Arrow type
    sizes: Array  # each row's bytes
    problems: dict[str, Array]  # the rows that have each problem; a row's first one is reported


class FieldKind(ABC):
    noun: str  # for messages about one value
    plural: str
    arrow_type: Any  # of a checked column
    # How its column reads back: as "rows", a "number" for each row, or "text" from UTF-8 bytes.
    stores = "rows"

    @abstractmethod
    def accepts(self, arrow_type: Any) -> bool:
        """Whether a column of a Parquet or Arrow file is of this kind."""

    @abstractmethod
    def check_array(self, values: Any) -> CheckedColumn:
        """Validates and converts such a column."""

    @abstractmethod
    def matches(self, value: Any) -> bool:
        """Whether a Python value is of this kind."""

    @abstractmethod
    def check_value(self, value: Any) -> str | None:
        """What is wrong with such a value, if anything."""

    @abstractmethod
    def array(self, values: Sequence[Any]) -> Any:
        """An Arrow array of checked Python values."""

    @abstractmethod
    def size(self, values: Any) -> int:
        """About how many bytes an array holds: unlike `nbytes`, the same with every pyarrow."""

    @abstractmethod
    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged:
        """The rows that an array becomes, before any end token is added."""

    def dtype(self, tokenizer: Tokenizer, eos: Eos | None) -> Any:
        """The dtype of those rows, or None where only their values can tell."""
        return None


class Text(FieldKind):
    """Text that is tokenized."""

    noun = plural = "text"
    arrow_type = pa.large_string()

    def accepts(self, arrow_type: Any) -> bool:
        if pa.types.is_dictionary(arrow_type):
            return self.accepts(arrow_type.value_type)
        name = str(arrow_type).removeprefix("large_").removesuffix("_view")
        return name in ("string", "binary", "null")

    def check_array(self, values: Any) -> CheckedColumn:
        # As bytes, a value that is not UTF-8 passes validation, and spoils only its own row.
        if pa.types.is_dictionary(values.type):
            values = values.dictionary.cast(pa.large_binary()).take(values.indices)
        if pa.types.is_string(values.type):
            values = values.view(pa.binary())
        elif pa.types.is_large_string(values.type):
            values = values.view(pa.large_binary())
        values.validate(full=True)
        binary = values.cast(pa.large_binary())
        text = decode_utf8(binary)
        problems = {"is null": null_rows(binary), "is not valid UTF-8": null_rows(text)}
        sizes = utf8_rows(binary).lengths.copy()
        sizes[problems["is null"]] = 0
        return CheckedColumn(text, sizes, problems)

    def matches(self, value: Any) -> bool:
        return type(value) is str

    def check_value(self, value: str) -> str | None:
        return None if is_encodable(value) else "holds a lone surrogate, which is not Unicode text"

    def array(self, values: Sequence[Any]) -> Any:
        return as_texts(values)

    def size(self, values: Any) -> int:
        return len(utf8_rows(values).values)

    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged:
        return tokenizer.encode_documents(values)

    def dtype(self, tokenizer: Tokenizer, eos: Eos | None) -> Any:
        largest, end = tokenizer.largest_id, 0 if eos is None else eos_id(eos)
        return smallest_dtype(0, max(largest, end)) if largest else None


class KeptText(Text):
    """Text that is stored as it is."""

    stores = "text"

    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged:
        return ByteTokenizer().encode(values)

    def dtype(self, tokenizer: Tokenizer, eos: Eos | None) -> Any:
        return np.dtype(np.uint8)


class Scalars(FieldKind):
    """A number or a boolean for each row.

    JSON writes 1.0 as 1, so a chunk of floats may follow one of integers. The two are one kind to
    the user, and the column is widened as it is stored.
    """

    stores = "number"

    def __init__(self, arrow_type: Any) -> None:
        self.arrow_type = arrow_type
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

    def check_array(self, values: Any) -> CheckedColumn:
        values.validate(full=True)
        values = _cast(values, self.arrow_type)
        return CheckedColumn(values, np.full(len(values), 8), {"is null": null_rows(values)})

    def matches(self, value: Any) -> bool:
        return type(value) in self.python_types

    def check_value(self, value: Any) -> str | None:
        return _check_integers([value]) if type(value) is int else None

    def array(self, values: Sequence[Any]) -> Any:
        return _exact_array(values, pa.float64() if float in map(type, values) else self.arrow_type)

    def size(self, values: Any) -> int:
        return 8 * len(values)

    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged:
        return Ragged(values.to_numpy(zero_copy_only=False), np.arange(len(values) + 1))

    def dtype(self, tokenizer: Tokenizer, eos: Eos | None) -> Any:
        return np.dtype(bool) if self._boolean else None


class Lists(FieldKind):
    """A list of numbers or of booleans for each row."""

    def __init__(self, items: Scalars) -> None:
        self._items = items
        self.arrow_type = pa.large_list(items.arrow_type)
        self.noun, self.plural = f"a list of {items.plural}", f"lists of {items.plural}"

    def accepts(self, arrow_type: Any) -> bool:
        return isinstance(arrow_type, LIST_TYPES) and (
            self._items.accepts(arrow_type.value_type) or pa.types.is_null(arrow_type.value_type)
        )

    def check_array(self, values: Any) -> CheckedColumn:
        values.validate(full=True)
        lengths = pc.list_value_length(values).fill_null(0).to_numpy().astype(np.int64)
        problems = {"is null": null_rows(values)}
        # `flatten` takes every layout of lists, and leaves out the values that a null list hides.
        items = _cast(values.flatten(), self._items.arrow_type)
        values = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), items)
        if items.null_count:
            rows = pc.list_parent_indices(values).filter(items.is_null())
            problems["holds a null"] = rows.to_numpy()
        return CheckedColumn(values, 4 * lengths, problems)

    def matches(self, value: Any) -> bool:
        return type(value) is list and self._items.python_types.issuperset(map(type, value))

    def check_value(self, value: Any) -> str | None:
        return _check_integers([item for item in value if type(item) is int])

    def array(self, values: Sequence[Any]) -> Any:
        has_floats = any(float in map(type, value) for value in values)
        return _exact_array(values, pa.large_list(pa.float64()) if has_floats else self.arrow_type)

    def size(self, values: Any) -> int:
        return 8 * len(values.flatten())

    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged:
        offsets = values.offsets.to_numpy()
        return Ragged(values.flatten().to_numpy(zero_copy_only=False), offsets - offsets[0])

    def dtype(self, tokenizer: Tokenizer, eos: Eos | None) -> Any:
        return self._items.dtype(tokenizer, eos)


class Ids(Lists):
    """Lists of integers, which stand in for a text's tokens."""

    def __init__(self) -> None:
        super().__init__(Scalars(pa.int64()))
        self.noun, self.plural = "a list of integers", "lists"

    def matches(self, value: Any) -> bool:
        return type(value) is list

    def check_value(self, value: Any) -> str | None:
        if set(map(type, value)) - {int}:
            return f"is a list of something other than integers, so {NOT_TEXT} ids"
        return _check_integers(value)

    def array(self, values: Sequence[Any]) -> Any:
        return pa.array(values, self.arrow_type)


TEXT = Text()
_SCALARS = [Scalars(arrow_type) for arrow_type in (pa.int64(), pa.float64(), pa.bool_())]
_TOKEN_KINDS: list[FieldKind] = [TEXT, Ids()]
_KEPT_KINDS: list[FieldKind] = [KeptText(), *_SCALARS, *map(Lists, _SCALARS)]


def kind_of_column(field: str, arrow_type: Any, kept: bool) -> FieldKind:
    """The kind of a column. `kept` says whether it is stored as it is."""
    for kind in _KEPT_KINDS if kept else _TOKEN_KINDS:
        if kind.accepts(arrow_type):
            return kind
    allowed = allowed_values(kept) if kept else f"{NOT_TEXT} lists of integers"
    raise ReadError(0, f"field {field!r} holds {arrow_type}, {allowed}")


def kind_of_value(value: Any, kept: bool) -> FieldKind | None:
    kinds = _KEPT_KINDS if kept else _TOKEN_KINDS
    return next((kind for kind in kinds if kind.matches(value)), None)


def allowed_values(kept: bool) -> str:
    """What a field may hold, as the end of a message about what it does hold."""
    if kept:
        return "but keep= takes text, numbers, booleans, and lists of numbers or of booleans"
    return f"{NOT_TEXT} a list of integers"


def _check_integers(values: list[int]) -> str | None:
    if values and not -(2**63) <= min(values) <= max(values) < 2**63:
        return "holds an integer that does not fit in 64 bits"
    return None


def _cast(values: Any, arrow_type: Any) -> Any:
    try:
        return values.cast(arrow_type)
    except pa.ArrowInvalid:
        raise ReadError(0, "an integer does not fit in 64 bits with a sign") from None


def _exact_array(values: Sequence[Any], arrow_type: Any) -> Any:
    try:
        return pa.array(values, arrow_type)
    except pa.ArrowInvalid:
        reason = "a field in keep= has both fractions and integers beyond 2**53, which would be "
        raise ReadError(0, f"{reason}rounded; make it text or floats with transform=") from None
