"""From a `BatchFormat` to the compiled `Gather` that makes its batches."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from fastbatch._core import (
    Gather,
    Labels,
    ListLayout,
    Output,
    PackFiller,
    PackLayout,
    PadLayout,
    RowError,
    StackLayout,
    offsets_from_lengths,
)
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.casting import as_dtype, fill_item
from fastbatch.arrays.types import Int64Array
from fastbatch.classic.contents import Contents
from fastbatch.dataset.batch_format import BatchFormat, Field, Options, Pack
from fastbatch.dataset.table import Table
from fastbatch.tables.columns import Column, Numbers, Objects, numbers_between, numbers_of
from fastbatch.tables.kinds import naming
from fastbatch.tables.schema import ATTENTION_MASK, LOSS_MASKS, NO_LABEL, TokenColumns, role_of

_INT64, _BOOL, _BYTE = np.dtype(np.int64), np.dtype(bool), np.dtype(np.uint8)

# Gives a batch's rows of a column, from their numbers and from what the user's code has fetched.
_Reader: TypeAlias = Callable[[Int64Array, Contents | None], Any]


class Extras(NamedTuple):
    """What a loader or a model asks of a batch, beyond the options of `collate`.

    Attributes:
        bounds: The widths that the `length_key` column, and those as long, are padded to.
        packs: How many packs a batch's rows fill in order, within `max_rows`.
        capacities: The width of those packs, for each of the format's `packs`.
        for_model: Leaves out the lengths, gives a pack's `max_length`, and never a width of 0.
        masked: The padded column whose mask comes as `attention_mask`.
        keeps_first_labels: Makes `causal_labels` only apply the masks of the loss, as tags need.
    """

    bounds: Int64Array | None = None
    packs: int = 0
    capacities: tuple[int, ...] = ()
    max_rows: int | None = None
    for_model: bool = False
    masked: str | None = None
    keeps_first_labels: bool = False


def collate(table: Table, positions: Any, options: Options) -> dict[str, Any]:
    """One batch. Its gather is kept for the next call, which as a rule has the same options."""
    is_plan = isinstance(positions, Plan)
    asked, last = repr((is_plan, *options)), table.last_gather
    if last is None or last[0] != asked:
        gather = _Compiler(BatchFormat(table, options, in_packs=is_plan), Extras(), False).gather()
        last = table.last_gather = asked, gather
    if not is_plan:
        return last[1](range(table.valid.count) if positions is None else positions)
    # A plan has one capacity, which says nothing of several packed columns.
    is_one = not isinstance(options.packed, (list, tuple)) or len(options.packed) == 1
    has_capacity = is_one and positions.packed and positions.widths is not None
    capacity = int(positions.widths.max(initial=0)) if has_capacity else None
    return last[1](positions.indices, positions.offsets, capacity)


def epoch_gather(batch_format: BatchFormat, extras: Extras = Extras()) -> Gather:  # noqa: B008
    """A gather for many batches: Python's lists are converted, and the rows checked, only once."""
    return _Compiler(batch_format, extras, True).gather()


class _Compiler:
    """Gives each field its output and its layout, and the batch's arrays their names."""

    def __init__(self, batch_format: BatchFormat, extras: Extras, for_epochs: bool) -> None:
        self.format, self.extras, self.table = batch_format, extras, batch_format.table
        self.schema, self.options = batch_format.schema, batch_format.options
        self.reads_ahead = for_epochs and self.table.contents.fetch is None
        self.origins: dict[str, str] = {}  # what each name in the batch comes from
        self.converted: dict[str, Numbers] = {}
        self.readers: dict[Any, _Reader] = {}

    def gather(self) -> Gather:
        labelled = self.format.labelled
        for field in self.format.fields:
            self.add(field.name, f"column {field.name!r}")
        for name in labelled:
            self.origins.setdefault(name, "causal_labels")
        fields = [field for field in self.format.fields if field.name not in labelled]
        ids = {name: self.format.field(tokens.ids) for name, tokens in labelled.items()}
        layouts = [self.layout(field) for field in fields if field.pack is None]
        layouts += [self.padded_labels(name, own) for name, own in ids.items() if own.pack is None]
        if self.extras.packs:
            layouts.append(self.pack_filler())
        for pack, capacity in itertools.zip_longest(self.format.packs, self.extras.capacities):
            packed = [field for field in fields if field.pack == pack.key]
            made = [name for name, own in ids.items() if own.pack == pack.key]
            layouts.append(self.pack(pack, packed, made, capacity))
        index = self.options.index and self.add(self.options.index, "index=")
        contents, valid = self.table.contents, self.table.valid
        fetch = contents.fetch and functools.partial(_fetch, contents.fetch)
        return Gather(
            layouts, self.origins, valid.count, valid.rows, fetch, index, self.options.num_rows
        )

    def add(self, name: str, origin: str) -> str:
        if self.origins.setdefault(name, origin) != origin:
            raise ValueError(
                f"{self.origins[name]} and {origin} would both come as {name!r}; rename one, or "
                "leave it out of keys"
            )
        return name

    def layout(self, field: Field) -> Any:
        name, extras = field.name, self.extras
        column = self.schema.column(name)
        if field.dtype is None:
            if self.reads_ahead and isinstance(column, Objects) and len(column.nulls):
                column.refuse_nulls(self.table.valid.array())
            stored = column.stored if isinstance(column, Objects) else None
            ahead = None if stored is None else self.output(name, stored, _BYTE, 0)
            return ListLayout(name, functools.partial(read_objects, name, column), ahead)
        if not field.lengths:
            fill = 0 if self.options.num_rows is None else field.fill  # or it is never used
            return StackLayout(self.output(name, column, field.dtype, fill), column.kind.step_shape)
        added: dict[str, Any] = {}
        if not extras.for_model:
            added["lengths_name"] = self.add(f"{name}_lengths", f"the lengths of column {name!r}")
        if self.options.masks:
            added["mask_name"] = self.add(f"{name}_mask", f"the mask of column {name!r}")
        if name == extras.masked:
            added = {"mask_name": self.add(ATTENTION_MASK, "the mask"), "has_int64_mask": True}
        return self.pad(self.output(name, column, field.dtype, field.fill), field, **added)

    def pad(self, output: Output, field: Field, **added: Any) -> PadLayout:
        bounds = self.extras.bounds
        if bounds is not None and not self.schema.is_as_long(field.name):
            bounds = None
        is_left, min_width = self.options.side == "left", int(self.extras.for_model)
        return PadLayout(
            output, field.lengths, field.multiples, is_left, bounds, min_width, **added
        )

    def padded_labels(self, name: str, ids: Field) -> PadLayout:
        if not ids.lengths:  # ids of one length are stacked, and their labels need no padding
            ids = ids._replace(lengths=(None,), multiples=(1,))
        output = self.output(ids.name, self.schema.lists(ids.name), _INT64, NO_LABEL)
        return self.pad(output, ids, labels=self.labels(name, self.format.labelled[name]))

    def labels(self, name: str, bounds: TokenColumns) -> Labels:
        tokens, dtype = self.format.labelled[name], self.options.dtype
        ids, is_causal = tokens.ids, not self.extras.keeps_first_labels
        masks = [self.per_token(mask, ids, _BOOL, 0) for mask in tokens.loss_masks]
        attention = None
        # A translation that is padded to its source's length must not get the source's mask.
        if is_causal and tokens.attention:
            attention = self.per_token(tokens.attention, ids, _BOOL, 0)
        dtype = as_dtype(dtype.get(name) if isinstance(dtype, dict) else dtype) or _INT64
        if dtype.kind != "i":
            raise ValueError(
                f"{name} are ids or {NO_LABEL}, so they need signed integers, not {dtype}; give "
                "dtype as a dict by column"
            )
        source = self.per_token(tokens.labels or ids, ids, _INT64, NO_LABEL)
        positions = self.positions(bounds) if is_causal else None
        return Labels(
            name, source, not tokens.labels, masks, attention, positions, dtype, is_causal
        )

    def pack_filler(self) -> PackFiller:
        extras, packs = self.extras, self.format.packs
        leaders = [self.packed(pack.leader, pack) for pack in packs]
        multiples = [self.options.row_multiple or 1] * len(packs)
        return PackFiller(leaders, extras.capacities, multiples, extras.packs, extras.max_rows)

    def pack(self, pack: Pack, fields: list[Field], made: list[str], capacity: Any) -> PackLayout:
        """The layout of those `fields`, and of the labels that are `made` from them."""
        leading, row_multiple = pack.leader, self.options.row_multiple
        labels = [self.labels(name, pack.bounds) for name in made]
        leader, positions = self.packed(leading, pack), self.positions(pack.bounds)
        schema = self.schema.with_key(pack.key) if pack.prefix else self.schema
        outputs = []
        for field in fields:
            # A row's first such label would be predicted from the row before it.
            if schema.holds_causal_labels(field.name):
                source = self.packed(field._replace(dtype=_INT64), pack)
                labels.append(Labels(field.name, source, False, [], None, positions, field.dtype))
            else:
                outputs.append(leader if field.name == leading.name else self.packed(field, pack))
        attention = filter(None, (tokens.attention for tokens in pack.tokens))
        masks = [self.per_token(name, leading.name, _BOOL, 1) for name in attention]
        names, padded_name = self.names_of_bounds(pack)
        return PackLayout(
            leader, outputs, labels, attention=masks, positions=positions, names=names,
            length=leading.lengths[0] if capacity is None else capacity,
            multiple=leading.multiples[0], min_width=int(self.extras.for_model),
            row_multiple=row_multiple or 1, padded_name=padded_name,
        )  # fmt: skip

    def names_of_bounds(self, pack: Pack) -> tuple[list[str], str | None]:
        """The arrays that show where a pack's rows lie, and any `cu_seqlens_padded`."""

        def add(name: str) -> str:
            return self.add(pack.prefix + name, f"the pack's {name}")

        names = [add("position_ids"), add("segment_ids")]
        if self.format.in_packs and not self.extras.for_model:
            return names, None
        names.append(add("cu_seqlens"))
        if self.extras.for_model:
            names.append(add("max_length"))
        return names, None if self.options.row_multiple is None else add("cu_seqlens_padded")

    def packed(self, field: Field, pack: Pack) -> Output:
        name, schema = field.name, self.schema
        column, features = schema.lists(name), None
        if column.kind.depth > 1:
            sizes = schema.level_sizes(name)[1:]
            if None in sizes:
                raise ValueError(
                    f"column {name!r} cannot be packed: its inner lists differ in length, and a "
                    "pack takes them as the features of a step"
                )
            features = functools.partial(_as_features, sizes)
        self.check_lengths(name, pack.leader.name)
        return self.output(name, column, field.dtype, field.fill, features)

    def positions(self, tokens: TokenColumns) -> Output | None:
        """Each token's position in its sequence, if the rows may be packs already."""
        if name := tokens.pack_lengths:
            return self.output(name, self.schema.lists(name), _INT64, 0, _positions_from_lengths)
        return self.per_token(tokens.positions, tokens.ids, _INT64, 0) if tokens.positions else None

    def per_token(self, name: str, ids: str, dtype: np.dtype[Any], fill: int) -> Output:
        """A column with one number for each token of `ids`."""
        column = self.schema.lists(name)
        if column.kind.dtype is None or column.kind[1:] != (1, ()):
            raise TypeError(f"column {name!r} must hold one number for each token of {ids!r}")
        self.check_lengths(name, ids)
        return self.output(name, column, dtype, fill)

    def check_lengths(self, name: str, ids: str) -> None:
        """Refuses a row of another length now, and not hours into an epoch."""
        if self.reads_ahead and name != ids:
            self.schema.check_lengths(name, ids, self.table.valid.all())

    def output(
        self,
        name: str,
        column: Column,
        dtype: np.dtype[Any],
        fill: Any,
        reshape: Callable[[Numbers], Numbers] | None = None,
    ) -> Output:
        by_position = self.reads_ahead and isinstance(column, Objects)
        with naming(name):
            item = fill_item(fill, dtype)
            if by_position:
                column = self.convert_valid_rows(name, column, dtype)
        # Outputs with the same reader, such as ids and their labels, convert a batch's rows once.
        read = self.readers.setdefault(
            (name, column.kind[1:], dtype, reshape),
            functools.partial(_read_numbers, name, column, dtype, reshape),
        )
        is_in_place = isinstance(column, Numbers) and not (reshape or self.table.contents.fetch)
        return Output(name, column if is_in_place else None, read, dtype, item, by_position)

    def convert_valid_rows(self, name: str, column: Column, dtype: np.dtype[Any]) -> Numbers:
        # Arrays are borrowed in their own dtype. Python's integers have none, and may need uint64.
        stored = dtype if column.kind.dtype == _INT64 and dtype == np.uint64 else column.kind.dtype
        if (converted := self.converted.get(name)) is None or converted.kind[1:] != column.kind[1:]:
            converted = self.converted[name] = column.convert(self.table.valid.array(), stored)
        return converted


def _fetch(fetch: Callable[[Any], Contents], rows: Int64Array) -> Contents | None:
    return fetch(tuple(rows.tolist())) if len(rows) else None


def read_objects(name: str, column: Column, rows: Int64Array, fetched: Contents | None) -> Any:
    """Those rows of a column, or what the user's code has `fetched` for them."""
    return column.take(rows) if fetched is None else list(fetched.read(name, range(len(rows))))


def _read_numbers(
    name: str,
    column: Column,
    dtype: np.dtype[Any],
    reshape: Callable[[Numbers], Numbers] | None,
    rows: Int64Array,
    fetched: Contents | None,
) -> Numbers:
    try:
        if fetched is None:
            numbers = column.convert(rows, dtype)
        else:
            items = read_objects(name, column, rows, fetched)
            numbers = numbers_of(items, column.kind, dtype, rows)
    except RowError as error:
        if dtype != _BOOL or role_of(name) not in (ATTENTION_MASK, *LOSS_MASKS):
            raise
        way_out = f"a mask holds only 0 and 1, so for labels pass labels != {NO_LABEL}"
        raise RowError(f"{error.fault.partition(';')[0]}; {way_out}", error.row) from None
    return numbers if reshape is None else reshape(numbers)


def _as_features(sizes: Any, nested: Numbers) -> Numbers:
    """Nested lists whose inner levels have those `sizes`, as rows of steps of that shape."""
    offsets, values = nested.nest()
    if any((np.diff(bounds) != size).any() for bounds, size in zip(offsets[1:], sizes)):
        raise ValueError(f"its steps must all have the shape {sizes} to be packed")
    steps = values.reshape(offsets[0][-1], *sizes, *values.shape[1:])
    return Numbers.of_rows(Ragged(steps, offsets[0]))


def _positions_from_lengths(packs: Numbers) -> Numbers:
    """Each token's position, from the lengths of the sequences in each pack."""
    (bounds,), lengths = packs.nest()
    positions = numbers_between(0, lengths)
    return Numbers.of_rows(Ragged(positions, offsets_from_lengths(lengths)[bounds]))
