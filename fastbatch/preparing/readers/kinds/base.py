"""What every kind does."""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from pathlib import Path
from types import MappingProxyType
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.types import Array
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos, end_rows
from fastbatch.system.extras import require

pa = require("pyarrow", "corpus")
pc = require("pyarrow.compute", "corpus")


class Checked(NamedTuple):
    values: Any  # in the kind's own Arrow type
    sizes: Array  # each row's bytes
    faults: dict[str, Array]  # the rows that have each fault; a row's first fault is reported


class Kind(ABC):
    noun: str  # for messages about one value
    plural: str
    arrow_type: Any  # of the arrays that the readers give
    json_type: Any  # what pyarrow's JSON parser is asked for
    # How its column reads back: as "rows", a "number" for each row, or "text" from UTF-8 bytes.
    stores = "rows"

    @abstractmethod
    def accepts(self, arrow_type: Any) -> bool:
        """Whether a column of a Parquet or Arrow file is of this kind."""

    @abstractmethod
    def check_array(self, values: Any) -> Checked:
        """Checks and converts such a column."""

    @abstractmethod
    def matches(self, value: Any) -> bool:
        """Whether a Python value is of this kind."""

    @abstractmethod
    def check_value(self, value: Any) -> str | None:
        """What is wrong with such a value, if anything."""

    def array(self, values: Sequence[Any]) -> Any:
        """An Arrow array of checked Python values."""
        return pa.array(values, self.arrow_type)

    @abstractmethod
    def size(self, values: Any) -> int:
        """About how many bytes an array holds: unlike `nbytes`, the same with every pyarrow."""

    @abstractmethod
    def rows(self, values: Any, tokenizer: Tokenizer) -> Ragged: ...

    def is_clean(self, values: Any) -> bool:
        """Whether an array from pyarrow's JSON parser is sure to need no `check_value`."""
        return not values.null_count

    def texts(self, values: Any) -> list[Any]:
        """The arrays that the tokenizer gets."""
        return []

    def dtypes(self, field: str, tokenizer: Tokenizer, eos: Eos | None) -> dict[str, Any]:
        """The dtype of each of the field's columns, or None where only the rows can tell."""
        return {field: None}

    def columns(
        self, field: str, values: Any, tokenizer: Tokenizer, eos: Eos | None
    ) -> dict[str, Ragged]:
        """The rows of each of the field's columns."""
        rows = self.rows(values, tokenizer)
        return {field: rows if eos is None else end_rows(rows, eos)}


class Rendered(NamedTuple):
    columns: dict[str, Ragged]  # a row for each record that has no fault
    faults: Mapping[int, str] = MappingProxyType({})  # why a record is bad, by its position


class RecordKind(ABC):
    """Makes columns of several fields together, from their Python values, as a chat needs.

    It is sent to the workers, which call it from several threads at once.
    """

    fields: tuple[str, ...]  # a record that lacks one of these is bad
    optional: tuple[str, ...] = ()  # None in a record that lacks it
    text_columns: tuple[str, ...] = ()  # those that get the tokenizer's own markers

    def begin(self, scratch: Path) -> None:  # noqa: B027
        """Called before any task, with a folder that a later attempt at the job finds again."""

    def fault(self, record: dict[str, Any]) -> str | None:
        """Why `columns` would refuse a record, as far as that shows without a tokenizer."""
        return None

    @abstractmethod
    def dtypes(self, tokenizer: Tokenizer) -> dict[str, Any]:
        """The dtype of each column, or None where only the rows can tell."""

    @abstractmethod
    def columns(self, records: list[dict[str, Any]], tokenizer: Tokenizer) -> Rendered:
        """The rows of one or more records, whose values are unchecked."""

    def texts(self, records: list[dict[str, Any]]) -> list[str]:
        """Some of the records' text, by whose ids a tokenizer function is recognised."""
        return []


def null_rows(values: Any) -> Array:
    return np.flatnonzero(values.is_null())
