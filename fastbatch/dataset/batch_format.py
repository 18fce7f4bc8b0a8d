"""The options of `collate`, and what they make of each column. No row is read here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from fastbatch.arrays.arguments import as_flag, as_int, check_choice
from fastbatch.arrays.ragged.casting import as_dtype
from fastbatch.dataset.table import Table
from fastbatch.tables.kinds import naming
from fastbatch.tables.schema import (
    ATTENTION_MASK,
    IDS,
    LABELS,
    NO_LABEL,
    PACK_LENGTHS,
    POSITIONS,
    TOKEN_COLUMNS,
    prefix_of,
)

_INT64 = np.dtype(np.int64)


class Options(NamedTuple):
    """The arguments of `DataSet.collate`."""

    keys: Iterable[str] | None = None
    fill: Any = 0
    masks: bool = False
    index: str | None = None  # type: ignore[assignment]
    packed: bool = False
    length: Any = None
    multiple_of: Any = 1
    side: Literal["right", "left"] = "right"
    num_rows: int | None = None
    dtype: Any = None
    causal_labels: bool = False


class Field(NamedTuple):
    """How one column comes in a batch.

    Attributes:
        dtype: None for text and other objects.
        lengths: For each level of lists, the width, or None for the longest. Empty if stacked.
        multiples: What each level's width is rounded up to.
        is_packed: Whether its rows lie end to end.
    """

    name: str
    dtype: Any = None
    fill: Any = 0
    lengths: tuple[int | None, ...] = ()
    multiples: tuple[int, ...] = ()
    is_packed: bool = False


class BatchFormat:
    """The options of `collate`, checked against a table.

    With `in_packs`, a batch has several packs, and so nothing with an entry for each row.

    Attributes:
        fields: The columns that come, in their order.
        labelled: For each name of labels that are made, the column of their ids.
        pack: With `packed`, the field whose lengths lay the pack out.
    """

    def __init__(self, table: Table, options: Options, *, in_packs: bool = False) -> None:
        self.table, self.schema, self.in_packs = table, table.schema, in_packs
        self.options = options = self._checked(options)
        self.labelled = self._find_labelled() if options.causal_labels else {}
        self.fields = [self.field(name) for name in self._wanted_names()]
        if options.packed:
            self._prepare_pack()
        elif in_packs:
            raise TypeError("positions must be one batch; a Plan of packs needs packed=True")

    def field(self, name: str) -> Field:
        """What the options make of a column."""
        schema, options = self.schema, self.options
        kind = schema.column(name).kind
        if kind.dtype is None:
            return Field(name)
        is_packed = options.packed and self._is_packed(name)
        with naming(name):
            dtype = as_dtype(_for_column(options.dtype, name, None))
            if dtype is None:
                dtype = _INT64 if kind.dtype.kind in "iu" else kind.dtype
            fill, depth = self._fill(name, dtype), 1 if is_packed else kind.depth
            if not depth:
                return Field(name, dtype, fill)
            length = self._width_option(options.length, name, None, is_packed)
            if options.packed and not is_packed and not isinstance(options.length, dict):
                length = None  # a pack's width means nothing to a padded column
            lengths = _for_each_level(length, [length] + [None] * (depth - 1), "length")
            multiple = self._width_option(options.multiple_of, name, 1, is_packed)
            multiples = _for_each_level(
                multiple, self._rounded(name, multiple, depth), "multiple_of"
            )
            widths = tuple(None if n is None else as_int(n, "length") for n in lengths)
            rounding = tuple(as_int(n, "multiple_of", 1) for n in multiples)
        return Field(name, dtype, fill, widths, rounding, is_packed)

    def _checked(self, options: Options) -> Options:
        check_choice(options.side, "side", ("right", "left"))
        if not (options.index is None or isinstance(options.index, str)):
            raise TypeError(
                f"index must be a name for the positions, not {type(options.index).__name__}"
            )
        checked: dict[str, Any] = {}
        for option in ("masks", "packed", "causal_labels"):
            checked[option] = as_flag(getattr(options, option), option)
        if options.num_rows is not None:
            checked["num_rows"] = as_int(options.num_rows, "num_rows")
        for option in ("fill", "dtype", "length", "multiple_of"):
            if isinstance(values := getattr(options, option), Mapping):
                try:
                    checked[option] = {self.schema.find(key): values[key] for key in values}
                except KeyError as error:
                    raise KeyError(f"in {option}, {error.args[0]}") from None
        return options._replace(**checked)

    def _wanted_names(self) -> list[str]:
        keys, names = self.options.keys, self.schema.names
        if keys is None:
            return names
        if not isinstance(keys, (str, list, tuple, set, frozenset, type({}.keys()))):
            raise TypeError(f"keys must be a list of column names, not {type(keys).__name__}")
        wanted = set(map(self.schema.find, [keys] if isinstance(keys, str) else keys))
        if not wanted:
            raise ValueError(f"keys must name at least one of the columns {names}")
        return [name for name in names if name in wanted]

    def _find_labelled(self) -> dict[str, str]:
        schema, all_ids = self.schema, self.schema.all_ids("causal_labels")
        # Of several columns of ids, those that `keys` leaves out get no labels.
        all_ids = [ids for ids in all_ids if ids in self._wanted_names()] or all_ids
        labelled = {}
        for ids in all_ids:
            name = (prefix_of(str(ids), IDS) or "") + LABELS
            for column in (ids, name) if name in schema else (ids,):
                if not (isinstance(column, str) and schema.holds_tokens(column)):
                    raise ValueError(
                        f"causal_labels needs an integer for each token, but {column!r} is no "
                        "column of those; rename it, or choose the ids with length_key="
                    )
            labelled[name] = str(ids)
        return labelled

    def _is_packed(self, name: str) -> bool:
        schema = self.schema
        if name in self.labelled:
            return self._is_packed(self.labelled[name])
        key = schema.required_key("packing")
        if not schema.is_aligned(name, "packing"):
            return False
        # A pack has one level, so the inner lists of another column must be features to be in it.
        return (
            name == key or schema.column(name).kind.depth < 2 or all(schema.level_sizes(name)[1:])
        )

    def _fill(self, name: str, dtype: np.dtype[Any]) -> Any:
        """An id for padding means nothing to a mask, and as a label it would be trained on."""
        given, kind = self.options.fill, self.schema.column(name).kind
        own = None
        if kind.dtype.kind == "b" or prefix_of(name, PACK_LENGTHS, *TOKEN_COLUMNS) is not None:
            own = 0
        elif prefix_of(name, LABELS) is not None and any(kind[1:]) and dtype.kind == "i":
            own = NO_LABEL
        if isinstance(given, dict):
            return given.get(name, own or 0)
        return given if own is None else own

    def _width_option(self, value: Any, name: str, default: Any, is_packed: bool) -> Any:
        """In a dict, a packed column without an entry takes that of the `length_key`."""
        if is_packed:
            default = _for_column(value, self.schema.length_key, default)
        return _for_column(value, name, default)

    def _rounded(self, name: str, multiple: Any, depth: int) -> list[Any]:
        """One `multiple_of` rounds the levels whose lists vary, or if none does the outer one."""
        if depth == 1 or isinstance(multiple, (list, tuple)) or multiple == 1:
            return [multiple] * depth
        varies = [size is None for size in self.schema.level_sizes(name)]
        varies[0] |= not any(varies)
        return [multiple if does_vary else 1 for does_vary in varies]

    def _prepare_pack(self) -> None:
        """Checks the packed columns, and leaves out those that a pack must not have."""
        schema, options = self.schema, self.options
        packed = [field for field in self.fields if field.is_packed]
        if not packed:
            raise ValueError(
                f"packed=True needs a column of numeric rows, but none of "
                f"{[field.name for field in self.fields]} is the length_key column or aligned "
                "with it; name one with length_key="
            )
        if len({(field.lengths, field.multiples) for field in packed}) > 1:
            raise ValueError(
                f"the columns {[field.name for field in packed]} are packed together, so they "
                "need one length and one multiple_of"
            )
        self.pack = next((field for field in packed if field.name == schema.length_key), packed[0])
        replaced = [*self.packed_masks(), *self.marks(self.pack.name, POSITIONS, PACK_LENGTHS)]
        self.fields = [field for field in self.fields if field.name not in replaced]
        if not self.in_packs:
            return
        others = [f"column {field.name!r}" for field in self.fields if not field.is_packed]
        refused = [] if options.keys is None else others
        refused += [
            f"{name}=" for name in ("index", "num_rows") if getattr(options, name) is not None
        ]
        if refused or options.masks:
            raise ValueError(
                f"{[*refused, 'masks='][0]} cannot go with packs, whose steps differ in their rows "
                "and hold only the token columns, position_ids and segment_ids; leave it out"
            )
        self.fields = [field for field in self.fields if field.is_packed]

    def packed_masks(self) -> list[str]:
        masks = [name for name in self.schema.names if prefix_of(name, ATTENTION_MASK) is not None]
        return [name for name in masks if self.schema.is_aligned(name, "packing")]

    def marks(self, name: str, *roles: str) -> list[str]:
        """The columns that show where the sequences of stored packs begin."""
        key = self.schema.length_key if self.options.packed and self._is_packed(name) else name
        marks = self.schema.beside(key if isinstance(key, str) else name, *roles)
        if not self.options.packed:
            return marks
        return [m for m in marks if prefix_of(m, POSITIONS) is None or self.schema.is_aligned(m)]


def _for_column(value: Any, name: Any, default: Any) -> Any:
    return value.get(name, default) if isinstance(value, dict) else value


def _for_each_level(value: Any, of_one_value: list[Any], option: str) -> list[Any]:
    if not isinstance(value, (list, tuple)):
        return of_one_value
    if len(value) != len(of_one_value):
        raise ValueError(
            f"{option} must have one entry for each of its {len(of_one_value)} levels, not "
            f"{len(value)}; give it as a dict by column"
        )
    return list(value)
