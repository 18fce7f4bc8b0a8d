"""Fields that become tokens: text, and lists of ids."""

from abc import abstractmethod
from typing import Any

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.readers.kinds.base import Checked, Kind, null_rows, pa, pc
from fastbatch.preparing.readers.records import NOT_TEXT, Unreadable, is_encodable
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, eos_id
from fastbatch.preparing.tokenizers.texts import as_texts
from fastbatch.store.dtypes import smallest_dtype

LIST_TYPES = (
    pa.ListType,
    pa.LargeListType,
    pa.FixedSizeListType,
    pa.ListViewType,
    pa.LargeListViewType,
)


class Text(Kind):
    noun = plural = "text"
    arrow_type = json_type = pa.large_string()

    def accepts(self, arrow_type: Any) -> bool:
        if pa.types.is_dictionary(arrow_type):
            return self.accepts(arrow_type.value_type)
        name = str(arrow_type).removeprefix("large_").removesuffix("_view")
        return name in ("string", "binary", "null")

    def check_array(self, values: Any) -> Checked:
        if pa.types.is_dictionary(values.type):
            values = values.dictionary.cast(pa.large_binary()).take(values.indices)
        if pa.types.is_string(values.type):
            values = values.view(pa.binary())
        elif pa.types.is_large_string(values.type):
            values = values.view(pa.large_binary())
        # Arrow files are not checked as they are read, and a wrong offset would crash what follows.
        values.validate(full=True)
        binary = values.cast(pa.large_binary())
        text = decode(binary)
        faults = {"is null": null_rows(binary), "is not valid UTF-8": null_rows(text)}
        return Checked(text, pc.binary_length(binary).fill_null(0).to_numpy(), faults)

    def matches(self, value: Any) -> bool:
        return type(value) is str

    def check_value(self, value: str) -> str | None:
        return None if is_encodable(value) else "holds a lone surrogate, which is not Unicode text"

    def array(self, values: Any) -> Any:
        return as_texts(values)

    def size(self, values: Any) -> int:
        return int(pc.sum(pc.binary_length(values)).as_py())

    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged:
        return tokenizer.encode(values)

    def texts(self, values: Any) -> list[Any]:
        return [values]

    def dtypes(self, field: str, tokenizer: Tokenizer, eos: Eos | None) -> dict[str, Any]:
        largest, end = tokenizer.largest_id, 0 if eos is None else eos_id(eos)
        return {field: smallest_dtype(0, max(largest, end)) if largest else None}


class ListKind(Kind):
    """A list of values for each row, which is stored as it is."""

    def __init__(self, item_type: Any) -> None:
        self.arrow_type, self.json_type = pa.large_list(item_type), pa.list_(item_type)

    @abstractmethod
    def accepts_items(self, arrow_type: Any) -> bool: ...

    def accepts(self, arrow_type: Any) -> bool:
        return isinstance(arrow_type, LIST_TYPES) and (
            self.accepts_items(arrow_type.value_type) or pa.types.is_null(arrow_type.value_type)
        )

    def check_array(self, values: Any) -> Checked:
        values.validate(full=True)
        lengths = pc.list_value_length(values).fill_null(0).to_numpy().astype(np.int64)
        faults = {"is null": null_rows(values)}
        # `flatten` takes every layout of lists, and leaves out the values that a null list hides.
        items = safe_cast(values.flatten(), self.arrow_type.value_type)
        values = pa.LargeListArray.from_arrays(np.append(0, lengths.cumsum()), items)
        if items.null_count:
            rows = pc.list_parent_indices(values).filter(items.is_null())
            faults["holds a null"] = rows.to_numpy()
        return Checked(values, 4 * lengths, faults)

    def size(self, values: Any) -> int:
        return 8 * len(values.flatten())

    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged:
        offsets = values.offsets.to_numpy()
        return Ragged(values.flatten().to_numpy(zero_copy_only=False), offsets - offsets[0])

    def is_clean(self, values: Any) -> bool:
        return not (values.null_count or values.values.null_count)


class Ids(ListKind):
    """Lists of integers, which stand in for a text's tokens."""

    noun, plural = "a list of integers", "lists"

    def accepts_items(self, arrow_type: Any) -> bool:
        return bool(pa.types.is_integer(arrow_type))

    def matches(self, value: Any) -> bool:
        return type(value) is list

    def check_value(self, value: list[Any]) -> str | None:
        if set(map(type, value)) - {int}:
            return f"is a list of something other than integers, so {NOT_TEXT} ids"
        return check_integers(value)


TEXT, IDS = Text(), Ids(pa.int64())


def check_integers(values: list[int]) -> str | None:
    if values and not -(2**63) <= min(values) <= max(values) < 2**63:
        return "holds an integer that does not fit in 64 bits"
    return None


def safe_cast(values: Any, arrow_type: Any) -> Any:
    try:
        return values.cast(arrow_type)
    except pa.ArrowInvalid:
        raise Unreadable(0, "an integer does not fit in 64 bits with a sign") from None


def decode(binary: Any) -> Any:
    """A `large_binary` array as text, with a null for each value that is not UTF-8."""
    try:
        return binary.cast(TEXT.arrow_type)
    except pa.ArrowInvalid:
        return pa.array(map(_decode_one, binary.to_pylist()), TEXT.arrow_type)


def _decode_one(value: bytes | None) -> str | None:
    try:
        return None if value is None else value.decode()
    except UnicodeDecodeError:
        return None
