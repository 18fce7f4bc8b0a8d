"""The options of `collate`, and what they make of each column. No row is read here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from typing import Any, Literal, NamedTuple

import numpy as np

from fastbatch.arrays.arguments import as_flag, as_int, check_choice
from fastbatch.arrays.ragged.casting import as_dtype
from fastbatch.dataset.table import Table
from fastbatch.tables.kinds import naming
from fastbatch.tables.schema import IDS, LABELS, NO_LABEL, TokenColumns, prefix_of, role_of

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
        labelled: For each name of labels that are made, the columns that they are made from.
        leader: With `packed`, the field whose lengths lay the pack out.
        packed_tokens: With `packed`, what goes with each column of ids in the pack.
    """

    def __init__(self, table: Table, options: Options, *, in_packs: bool = False) -> None:
        self.table, self.schema, self.in_packs = table, table.schema, in_packs
        self._ids_of_labels: dict[str, str] = {}
        if as_flag(options.causal_labels, "causal_labels"):
            all_ids = self.schema.all_ids("causal_labels")
            self._ids_of_labels = {(prefix_of(ids, IDS) or "") + LABELS: ids for ids in all_ids}
        self.options = options = self._checked(options)
        wanted = self._wanted_names()
        self.labelled = self._find_labelled(wanted)
        self.fields = [self.field(name) for name in self.schema.names if name in wanted]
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
                find = self._find if option == "dtype" else self.schema.find
                try:
                    checked[option] = {find(key): values[key] for key in values}
                except KeyError as error:
                    raise KeyError(f"in {option}, {error.args[0]}") from None
        return options._replace(**checked)

    def _find(self, name: Any) -> str:
        """The name of a column, or of labels that are made."""
        is_made = isinstance(name, str) and name in self._ids_of_labels
        return str(name) if is_made else self.schema.find(name)

    def _wanted_names(self) -> set[str]:
        keys, names = self.options.keys, self.schema.names
        if keys is None:
            return set(names)
        if not isinstance(keys, (str, list, tuple, set, frozenset, type({}.keys()))):
            raise TypeError(f"keys must be a list of column names, not {type(keys).__name__}")
        wanted = set(map(self._find, [keys] if isinstance(keys, str) else keys))
        if not wanted:
            raise ValueError(f"keys must name at least one of the columns {names}")
        return wanted

    def _find_labelled(self, wanted: set[str]) -> dict[str, TokenColumns]:
        schema, labelled = self.schema, {}
        # Of several columns of ids, those that `keys` leaves out get no labels.
        chosen = {name: ids for name, ids in self._ids_of_labels.items() if {name, ids} & wanted}
        for name, ids in (chosen or self._ids_of_labels).items():
            for column in (ids, name) if name in schema else (ids,):
                if not schema.holds_tokens(column):
                    raise ValueError(
                        f"causal_labels needs an integer for each token, but {column!r} is no "
                        "column of those; rename it, or choose the ids with length_key="
                    )
            labelled[name] = schema.token_columns(ids)
        return labelled

    def _is_packed(self, name: str) -> bool:
        schema = self.schema
        if name in self.labelled:
            return self._is_packed(self.labelled[name].ids)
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
        if kind.dtype.kind == "b" or role_of(name) not in (None, LABELS):
            own = 0
        elif role_of(name) == LABELS and kind.has_lists and dtype.kind == "i":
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
        key = schema.length_key
        self.leader = next((field for field in packed if field.name == key), packed[0])
        all_ids = [key if isinstance(key, str) else self.leader.name]
        all_ids += [n for n in schema.names if prefix_of(n, IDS) is not None and n != all_ids[0]]
        self.packed_tokens = [
            schema.token_columns(ids, labels=False, masks=False)
            for ids in all_ids
            if ids == key or schema.is_aligned(ids)
        ]
        replaced = [tokens.attention for tokens in self.packed_tokens]
        replaced += self.pack_bounds.positions, self.pack_bounds.pack_lengths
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

    @property
    def pack_bounds(self) -> TokenColumns:
        """Of the packed ids, those that show where the sequences of stored packs begin."""
        bounded = (each for each in self.packed_tokens if each.positions or each.pack_lengths)
        return next(bounded, self.packed_tokens[0])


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
