"""The options of `collate`, and what they make of each column. No row is read here."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from typing import Any, Literal, NamedTuple

import numpy as np

from fastbatch.arrays.arguments import as_flag, as_int, check_choice
from fastbatch.arrays.ragged.casting import as_dtype
from fastbatch.dataset.budgets import holds_floats
from fastbatch.dataset.table import Table
from fastbatch.tables.kinds import Kind, naming
from fastbatch.tables.schema import (
    IDS,
    LABELS,
    NO_LABEL,
    TOKEN_COLUMNS,
    Schema,
    TokenColumns,
    prefix_of,
    role_of,
)

_INT64 = np.dtype(np.int64)


class Options(NamedTuple):
    """The arguments of `DataSet.collate`."""

    keys: Iterable[str] | None = None
    fill: Any = 0
    masks: bool = False
    index: str | None = None  # type: ignore[assignment]
    packed: bool | Sequence[str] = False
    length: Any = None
    multiple_of: Any = 1
    side: Literal["right", "left"] = "right"
    num_rows: int | None = None
    dtype: Any = None
    causal_labels: bool = False
    row_multiple: int | None = None


class Field(NamedTuple):
    """How one column comes in a batch.

    Attributes:
        dtype: None for text and other objects.
        lengths: For each level of lists, the width, or None for the longest. Empty if stacked.
        multiples: What each level's width is rounded up to.
        pack: If its rows lie end to end, the `key` of their `Pack`.
    """

    name: str
    dtype: Any = None
    fill: Any = 0
    lengths: tuple[int | None, ...] = ()
    multiples: tuple[int, ...] = ()
    pack: Any = None


class Pack(NamedTuple):
    """Columns that lie end to end with the same lengths.

    Attributes:
        key: The column that they are aligned with, or the function that gives their lengths.
        prefix: What comes before `position_ids` and the pack's other names.
        leader: The field whose lengths lay the pack out.
        tokens: What goes with each column of ids in the pack.
        bounds: Of those, the ones that show where the sequences of stored packs begin.
    """

    key: Any
    prefix: str
    leader: Field
    tokens: list[TokenColumns]
    bounds: TokenColumns


class BatchFormat:
    """The options of `collate`, checked against a table.

    With `in_packs`, a batch has several packs, and so nothing with an entry for each row.

    Attributes:
        fields: The columns that come, in their order.
        labelled: For each name of labels that are made, the columns that they are made from.
        packs: With `packed`, one for the `length_key` or for each column that it names.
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
        self.packs: list[Pack] = []
        if options.packed:
            self._prepare_packs()
        elif options.row_multiple is not None:
            raise ValueError(
                "row_multiple needs packed=True; to round a padded width, use multiple_of"
            )
        elif in_packs:
            raise TypeError("positions must be one batch; a Plan of packs needs packed=True")

    @property
    def padded(self) -> dict[str, Field]:
        """The fields that have a width, by name."""
        return {field.name: field for field in self.fields if field.lengths}

    def field(self, name: str) -> Field:
        """What the options make of a column."""
        schema, options = self.schema, self.options
        kind = schema.column(name).kind
        if kind.dtype is None:
            return Field(name)
        key = self._packed_with(name) if options.packed else None
        with naming(name):
            dtype = as_dtype(_for_column(options.dtype, name, None))
            if dtype is None:
                dtype = _INT64 if kind.dtype.kind in "iu" else kind.dtype
            fill, depth = self._fill(name, kind, dtype), kind.depth if key is None else 1
            if not depth:
                return Field(name, dtype, fill)
            length = self._width_option(options.length, name, None, key)
            if options.packed and key is None and not isinstance(options.length, dict):
                length = None  # a pack's width means nothing to a padded column
            lengths = _for_each_level(length, [length] + [None] * (depth - 1), "length")
            multiple = self._width_option(options.multiple_of, name, 1, key)
            multiples = _for_each_level(
                multiple, self._rounded(name, multiple, depth), "multiple_of"
            )
            widths = tuple(None if n is None else as_int(n, "length") for n in lengths)
            rounding = tuple(as_int(n, "multiple_of", 1) for n in multiples)
        return Field(name, dtype, fill, widths, rounding, key)

    def _checked(self, options: Options) -> Options:
        check_choice(options.side, "side", ("right", "left"))
        if not (options.index is None or isinstance(options.index, str)):
            raise TypeError(
                f"index must be a name for the positions, not {type(options.index).__name__}"
            )
        checked: dict[str, Any] = {"packed": as_packed(self.schema, options.packed)}
        if options.row_multiple is not None:
            checked["row_multiple"] = as_int(options.row_multiple, "row_multiple", 1)
        for option in ("masks", "causal_labels"):
            checked[option] = as_flag(getattr(options, option), option)
        if options.num_rows is not None:
            checked["num_rows"] = as_int(options.num_rows, "num_rows")
        for option in ("fill", "dtype", "length", "multiple_of"):
            if isinstance(values := getattr(options, option), Mapping):
                find = self._find if option == "dtype" else self.schema.find
                checked[option] = {find(key, option): values[key] for key in values}
        return options._replace(**checked)

    def _find(self, name: Any, option: str = "") -> str:
        """The name of a column, or of labels that are made."""
        is_made = isinstance(name, str) and name in self._ids_of_labels
        return str(name) if is_made else self.schema.find(name, option)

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

    def _packed_with(self, name: str) -> Any:
        """The `key` of the pack that a column is in, if any."""
        schema, named = self.schema, self.options.packed
        if name in self.labelled:
            return self._packed_with(self.labelled[name].ids)
        if isinstance(named, tuple):
            key: Any = self._named_pack_of(name, named)
        else:
            key = schema.required_key("packing")
            if holds_floats(schema, key):
                raise ValueError(
                    f"the length_key {key!r} holds no rows to pack; name the columns, as in "
                    f"packed={schema.numeric_lists()[:1]}"
                )
            key = key if schema.is_aligned(name, "packing") else None
        if key is None or name == key or schema.column(name).kind.depth < 2:
            return key
        # A pack has one level, so the inner lists of another column must be features to be in it.
        return key if all(schema.level_sizes(name)[1:]) else None

    def _named_pack_of(self, name: str, keys: tuple[str, ...]) -> str | None:
        schema, length_key = self.schema, self.schema.length_key
        if name in keys:
            return name
        # Where two packs happen to have equal lengths, `x_loss_mask` still goes with `x_input_ids`.
        prefix = prefix_of(name, LABELS, *TOKEN_COLUMNS)
        for key in keys:
            has_its_prefix = prefix in (f"{key}_", key.removesuffix(IDS))
            if has_its_prefix and schema.with_key(key).is_aligned(name):
                return key
        # `aligned=` speaks of the `length_key` alone, so what goes with that column follows it.
        if schema.holds_lists(str(length_key)) and schema.is_aligned(name):
            name = str(length_key)
        if name in keys:
            return name
        for purpose in (None, "packing"):  # it is only unclear if no pack plainly has the column
            for key in keys:
                if schema.with_key(key).is_aligned(name, purpose):
                    return key
        return None

    def _fill(self, name: str, kind: Kind, dtype: np.dtype[Any]) -> Any:
        """An id for padding means nothing to a mask, and as a label it would be trained on."""
        given, role, own = self.options.fill, role_of(name), None
        if kind.dtype == bool or role not in (None, LABELS):
            own = 0
        elif role == LABELS and kind.has_lists and dtype.kind == "i":
            own = NO_LABEL
        if isinstance(given, dict):
            return given.get(name, own or 0)
        return given if own is None else own

    def _width_option(self, value: Any, name: str, default: Any, key: Any) -> Any:
        """In a dict, a packed column without an entry takes that of its pack's `key`."""
        if key is not None:
            default = _for_column(value, key, default)
        return _for_column(value, name, default)

    def _rounded(self, name: str, multiple: Any, depth: int) -> list[Any]:
        """One `multiple_of` rounds the levels whose lists vary, or if none does the outer one."""
        if depth == 1 or isinstance(multiple, (list, tuple)) or multiple == 1:
            return [multiple] * depth
        varies = [size is None for size in self.schema.level_sizes(name)]
        varies[0] |= not any(varies)
        return [multiple if does_vary else 1 for does_vary in varies]

    def _prepare_packs(self) -> None:
        """Checks the packed columns, and leaves out those that a pack must not have."""
        options = self.options
        if isinstance(options.packed, tuple):
            self.packs = [self._pack(key, f"{key}_") for key in options.packed]
        else:
            self.packs = [self._pack(self.schema.length_key, "")]
        for pack in self.packs:
            replaced = [tokens.attention for tokens in pack.tokens]
            replaced += pack.bounds.positions, pack.bounds.pack_lengths
            self.fields = [field for field in self.fields if field.name not in replaced]
        if self.in_packs:
            self._keep_only_packed()

    def _keep_only_packed(self) -> None:
        """A step of several packs has nothing with an entry for each row."""
        options = self.options
        others = [f"column {field.name!r}" for field in self.fields if field.pack is None]
        refused = [] if options.keys is None else others
        refused += [
            f"{name}=" for name in ("index", "num_rows") if getattr(options, name) is not None
        ]
        if refused or options.masks:
            raise ValueError(
                f"{[*refused, 'masks='][0]} cannot go with packs, whose steps differ in their rows "
                "and hold only the token columns, position_ids and segment_ids; leave it out"
            )
        self.fields = [field for field in self.fields if field.pack is not None]

    def _pack(self, key: Any, prefix: str) -> Pack:
        schema = self.schema.with_key(key) if prefix else self.schema
        packed = [field for field in self.fields if key is not None and field.pack == key]
        if not packed and prefix:
            raise ValueError(f"column {key!r} is to be packed, but keys leaves it out; add it")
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
        leader = next((field for field in packed if field.name == key), packed[0])
        all_ids = [key if isinstance(key, str) else leader.name]
        all_ids += [name for name in schema.named_ids() if name != all_ids[0]]
        tokens = [
            schema.token_columns(ids, labels=False, masks=False)
            for ids in all_ids
            if ids == key or (self._packed_with(ids) == key if prefix else schema.is_aligned(ids))
        ]
        bounded = [each for each in tokens if each.positions or each.pack_lengths]
        return Pack(key, prefix, leader, tokens, (bounded or tokens)[0])


def as_packed(schema: Schema, packed: Any) -> bool | tuple[str, ...]:
    """`packed` as a flag, or as the names of columns."""
    if not isinstance(packed, (list, tuple)):
        if isinstance(packed, str):
            raise TypeError(f"packed must be True, False or a list, such as [{packed!r:.60}]")
        return as_flag(packed, "packed")
    if not packed:
        raise ValueError("packed must name at least one column")
    names = tuple(dict.fromkeys(schema.find(name, "packed") for name in packed))
    for name in names:
        if not schema.holds_lists(name) or schema.column(name).kind.dtype is None:
            raise ValueError(f"column {name!r} cannot be packed: its rows are not lists of numbers")
    return names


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
