"""What a table's columns mean: which gives a row's length, and which go with that one.

Each answer comes from the whole table, at its first use, so that all views of it agree.
"""

from __future__ import annotations

import copy
import enum
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from fastbatch._core import misaligned_error
from fastbatch.arrays.arguments import as_int64, counted_from_start
from fastbatch.arrays.types import Int64Array
from fastbatch.tables.columns import Column, Numbers, Objects, RowNumbers, in_pieces, is_whole
from fastbatch.tables.kinds import naming

T = TypeVar("T")
LengthKey: TypeAlias = str | Callable[[Any], Any] | None

NO_LABEL = -100  # what PyTorch's cross entropy ignores

# The names that tokenizers, transformers and TRL use. Each may have a prefix, which ties it to
# the ids with that prefix: `chosen_loss_mask` belongs to `chosen_input_ids`.
IDS, LABELS, AUDIO = "input_ids", "labels", "input_values"
ATTENTION_MASK, TOKEN_TYPES, POSITIONS = "attention_mask", "token_type_ids", "position_ids"
PACK_LENGTHS = "seq_lengths"
LOSS_MASKS = ("loss_mask", "completion_mask", "assistant_masks")
TOKEN_COLUMNS = (ATTENTION_MASK, *LOSS_MASKS, "special_tokens_mask", TOKEN_TYPES, POSITIONS)

_LENGTHS_AT_ONCE = 1 << 20
_ROWS_AT_ONCE = 1024
# Tags do not equal the ids by chance this often, so a large table need not be read to its end.
_LABELS_THAT_DECIDE = 1 << 16


def check_length_key(key: object) -> None:
    if not (key is None or isinstance(key, str) or callable(key)):
        raise TypeError(
            "length_key must be the name of a column or a function of the row number, "
            f"not {type(key).__name__}"
        )


def prefix_of(name: str, *roles: str) -> str | None:
    """What stands before one of `roles` in `name`: "" or "chosen_". None if it has no such role."""
    for role in roles:
        if name == role or name.endswith(f"_{role}"):
            return name.removesuffix(role)
    return None


@functools.lru_cache(maxsize=4096)  # making a loader asks many times for each column
def role_of(name: str) -> str | None:
    """`name` without its prefix, if it is one of the names that go with ids."""
    roles = (LABELS, PACK_LENGTHS, *TOKEN_COLUMNS)
    return next((role for role in roles if prefix_of(name, role) is not None), None)


class TokenColumns(NamedTuple):
    """The names of the columns that go with one column of ids.

    Attributes:
        attention: The mask that is false on stored padding.
        pack_lengths, positions: Either shows where the sequences begin in a stored pack.
        labels: Stored lists of integers: the ids' own, tags, or a translation.
        is_causal: Whether the labels are the ids wherever they are not -100, or none are stored.
    """

    ids: str
    attention: str | None
    pack_lengths: str | None
    positions: str | None
    token_types: str | None
    loss_masks: list[str]
    labels: str | None
    is_causal: bool


class _Match(enum.Enum):
    """How a column's lengths compare with those of the `length_key`."""

    ALL = enum.auto()
    ALL_BUT_CONSTANT = enum.auto()  # which may be chance, as with vectors of one size
    MOST = enum.auto()
    FEW = enum.auto()


_IN_EVERY_ROW = (_Match.ALL, _Match.ALL_BUT_CONSTANT)


class Schema:
    """The columns of a table, and what they mean.

    Args:
        length_key: The user's choice: a name, or a function from row numbers to their lengths.
        aligned: The user's list of the columns that are cut and packed with the `length_key`.
            A dict answers only for the columns that it names.
    """

    def __init__(
        self,
        columns: Mapping[str, Column],
        length_key: LengthKey = None,
        aligned: Iterable[str] | Mapping[str, bool] | None = None,
    ) -> None:
        self._columns, self._chosen_key = dict(columns), length_key
        if aligned is not None and not isinstance(aligned, Mapping):
            chosen = set(map(self.find, aligned))
            aligned = {name: name in chosen for name in columns}
        self._chosen_aligned: Mapping[str, bool] = aligned or {}
        if isinstance(length_key, str):
            self._chosen_key = self.find(length_key)
        self.identity = object()  # shared by its views
        self._all_rows = range(len(next(iter(columns.values()), ())))
        self._valid_rows: Callable[[], RowNumbers] | None = None
        self._answers: dict[Hashable, Any] = {}
        self._answers_of_valid: dict[Hashable, Any] = {}

    def for_view(self, valid_rows: Callable[[], RowNumbers]) -> Schema:
        """The same schema. Where the whole table has a bad row, the valid rows decide."""
        view = copy.copy(self)
        view._valid_rows, view._answers_of_valid = valid_rows, {}
        return view

    def with_key(self, key: str) -> Schema:
        """The same schema, with another column as its `length_key`."""
        other = copy.copy(self)
        other._chosen_key = key
        return other

    @property
    def names(self) -> list[str]:
        return list(self._columns)

    def __contains__(self, name: object) -> bool:
        return name in self._columns

    def find(self, name: Any, option: str = "") -> str:
        """The name of a column that the user asks for, in that `option`. `*x` stands for `x`."""
        where = option and f"in {option}, "
        if not isinstance(name, str):
            raise TypeError(f"{where}key must be the name of a column, not {type(name).__name__}")
        if name.removeprefix("*") not in self._columns:
            raise KeyError(f"{where}there is no column {name!r}; the columns are {self.names}")
        return name.removeprefix("*")

    def column(self, name: str) -> Column:
        """A column, with its kind known."""
        column = self._columns[name]
        if column.kind is None and isinstance(column, Objects):
            return self._decided(("column", name), column.surveyed)
        return column

    def holds_lists(self, name: str) -> bool:
        """Whether there is such a column, and each of its rows has a length."""
        return name in self and self.column(name).kind.has_lists

    def holds_tokens(self, name: str) -> bool:
        """Whether each row is a list of integers, in a list or in a two-dimensional array."""
        dtype, depth, step_shape = self.column(name).kind
        return dtype is not None and dtype.kind in "iu" and depth + len(step_shape) == 1

    def lists(self, name: str) -> Column:
        """A column that `holds_lists`, as lists even if it is stored as one array."""
        column = self.column(name)
        return column if column.kind.depth else column.as_lists()

    @property
    def length_key(self) -> LengthKey:
        """What gives a row's length. None if the user has not said, and it is not plain."""
        return self._chosen_key or self._decided("length_key", lambda _: self._default_key())

    @property
    def length_column(self) -> str | None:
        """The `length_key`, if it names a column."""
        return self.length_key if isinstance(self.length_key, str) else None

    def required_key(self, purpose: str) -> str | Callable[[Any], Any]:
        """The `length_key`, without which `purpose` cannot go on."""
        if (key := self.length_key) is not None:
            return key
        if candidates := self._candidates() or self.numeric_lists():
            raise ValueError(
                f"{purpose} needs to know which column gives a row's length; pass length_key= "
                f"with one of {candidates} when you make the set"
            )
        raise ValueError(
            f"{purpose} needs a column of numeric rows, but {self.names} has none; turn text into "
            "ids with encode or prepare, or pass length_key= when you make the set"
        )

    @property
    def main_ids(self) -> str | None:
        """The column that a model reads: `input_ids`, or else the `length_key` if that is one."""
        return IDS if self.holds_lists(IDS) else self.length_column

    def named_ids(self) -> list[str]:
        """The columns named `input_ids`, with any prefix."""
        return [name for name in self._columns if prefix_of(name, IDS) is not None]

    def all_ids(self, purpose: str) -> list[str]:
        """The `named_ids`, or else the `length_key`."""
        if named := self.named_ids():
            return named
        if callable(key := self.required_key(purpose)):
            raise ValueError(f"{purpose} needs a column {IDS!r}, or a length_key that names one")
        return [key]

    def token_columns(self, ids: str, *, labels: bool = True, masks: bool = True) -> TokenColumns:
        """What goes with the column `ids`. Whatever could train on the wrong tokens is refused.

        A caller that has no use for the stored `labels`, or for the `masks` of the loss, turns
        them off. They are then neither read nor refused.
        """
        stored = self._own(ids, LABELS) if labels else None
        if stored is not None and not self.holds_tokens(stored):
            raise ValueError(
                f"column {stored!r} must hold an integer for each token of {ids!r}; convert or "
                f"rename it. If it is a classifier's targets, give Collator labels={stored!r}"
            )
        positions = self._own(ids, POSITIONS)
        return TokenColumns(
            ids,
            attention=self._own(ids, ATTENTION_MASK),
            pack_lengths=self._own(ids, PACK_LENGTHS),
            positions=positions if positions and self.holds_tokens(positions) else None,
            token_types=self._own(ids, TOKEN_TYPES),
            loss_masks=self._loss_masks(ids) if masks else [],
            labels=stored,
            is_causal=stored is None or self._are_causal(stored, ids),
        )

    def is_aligned(self, name: str, purpose: str | None = None) -> bool:
        """Whether a column is cut and packed with the `length_key` column.

        Where that is unclear it is not, and with a `purpose` that is an error.
        """
        key = self.length_key
        if key is None or not self.holds_lists(name):
            return False
        return self._is_aligned_with(key, name, purpose)

    def is_as_long(self, name: str) -> bool:
        """Whether a column is aligned, or has the `length_key`'s lengths if only by chance."""
        if self.is_aligned(name):
            return True
        return self._match(self.length_key, name) is _Match.ALL_BUT_CONSTANT

    def check_lengths(self, name: str, ids: str, rows: RowNumbers) -> None:
        """Refuses the first of `rows` that has other lengths in the two columns."""
        if name == ids or self._match(ids, name) in _IN_EVERY_ROW:
            return
        done = 0
        for piece in in_pieces(rows, _LENGTHS_AT_ONCE):
            own, wanted = self.lengths(name, piece), self.lengths(ids, piece)
            if len(odd := np.flatnonzero(own != wanted)):
                raise misaligned_error(done + odd[0], ids, wanted[odd[0]], name, own[odd[0]])
            done += len(piece)

    def lengths(self, key: str | Callable[[Any], Any], rows: RowNumbers) -> Int64Array:
        if callable(key):
            return as_int64(key(as_int64(rows, "valid_idxs")), "lengths")
        with naming(key):
            column = self.column(key)
            if isinstance(column, Numbers) and column.kind.depth == 1 and is_whole(rows, column):
                return column.values.lengths  # ten times as fast as looking each row up
            return column.lengths(as_int64(rows, "valid_idxs"))

    def level_sizes(self, name: str) -> tuple[int | None, ...]:
        """For each level of nested lists, the one size of all its lists, or None if they vary."""

        def measure(rows: RowNumbers) -> tuple[int | None, ...]:
            sizes: list[set[int]] = [set() for _ in range(self.lists(name).kind.depth)]
            for ((offsets, _),) in self._values(rows, name):
                for seen, lengths in zip(sizes, map(np.diff, offsets)):
                    seen.update([int(lengths.min()), int(lengths.max())] if len(lengths) else [])
                if all(len(seen) > 1 for seen in sizes):
                    break
            return tuple(seen.pop() if len(seen) == 1 else None for seen in sizes)

        return self._decided(("level_sizes", name), measure)

    def holds_causal_labels(self, name: str) -> bool:
        """Whether a column is the labels of a causal model, rather than tags or anything else."""
        if role_of(name) != LABELS or not self.holds_lists(name):
            return False
        ids = self._ids_by_name(name) or self.length_key
        return isinstance(ids, str) and ids != name and self._are_causal(name, ids)

    def holds_packs(self, tokens: TokenColumns) -> bool:
        """Whether some rows are packs already, by their lengths or by positions that restart."""

        def search(rows: RowNumbers) -> bool:
            names = filter(None, (tokens.positions, tokens.attention))
            for ((bounds, *_), positions), *attention in self._values(rows, *names):
                restarts = np.diff(positions.astype(np.int64)) != 1
                if attention and (mask := attention[0].values != 0).shape == positions.shape:
                    restarts &= mask[1:] & mask[:-1]  # stored padding has any positions
                if not np.isin(np.flatnonzero(restarts) + 1, bounds).all():
                    return True
            return False

        if tokens.pack_lengths is not None:
            return True
        return tokens.positions is not None and self._decided(("packs", tokens.ids), search)

    def is_all_zero(self, name: str) -> bool:
        def search(rows: RowNumbers) -> bool:
            return not any(nest.values.any() for (nest,) in self._values(rows, name))

        return self._decided(("zero", name), search)

    def _ids_by_name(self, name: str) -> str | None:
        """The ids that a name points to: `x_loss_mask` goes with `x_input_ids`, or else `x`."""
        prefix = name.removesuffix(role_of(name) or name)
        return next(filter(self.holds_lists, (prefix + IDS, prefix.removesuffix("_"))), None)

    def _own(self, ids: str, role: str) -> str | None:
        """The column of lists that has that `role` for `ids`: by its name, or else by lengths."""
        names = [name for name in self._columns if name != ids and role_of(name) == role]
        named = [name for name in names if self._ids_by_name(name) == ids]
        found = named or [name for name in names if self._fits(name, ids)]
        return next(filter(self.holds_lists, found), None)

    def _fits(self, name: str, ids: str) -> bool:
        """Whether a column goes with `ids`, though its name does not say so."""
        has_prefix, is_loss_mask = name != role_of(name), role_of(name) in LOSS_MASKS
        if self._ids_by_name(name) is not None:
            # `input_ids` may be just the prompts, while a plain `loss_mask` covers the answers.
            return is_loss_mask and not has_prefix and self._match(ids, name) in _IN_EVERY_ROW
        if has_prefix and not is_loss_mask:
            return False  # such as Longformer's `global_attention_mask`
        if name == PACK_LENGTHS or (name == LABELS and prefix_of(ids, IDS) is None):
            return True  # these need not have an entry for each token
        return self._match(ids, name) is not _Match.FEW

    def _loss_masks(self, ids: str) -> list[str]:
        masks = [mask for role in LOSS_MASKS if (mask := self._own(ids, role))]
        for name in self._columns:
            if role_of(name) in LOSS_MASKS and name not in masks and not self._is_others(name, ids):
                raise ValueError(
                    f"column {name!r} is a mask of the loss, but would go unused: it does not have "
                    f"one entry for each token of {ids!r}, or those have such a mask already. Mend "
                    "it, or rename it to train without it"
                )
        return masks

    def _is_others(self, mask: str, ids: str) -> bool:
        """Whether a mask of the loss goes with other ids than `ids`."""
        if (named := self._ids_by_name(mask)) is None:
            return any(self._own(other, str(role_of(mask))) == mask for other in self.named_ids())
        return named != ids and (mask != role_of(mask) or self._match(named, mask) != _Match.FEW)

    def _are_causal(self, labels: str, ids: str) -> bool:
        def compare(rows: RowNumbers) -> bool:
            compared = 0
            for piece in self._without_nulls(rows, _ROWS_AT_ONCE, labels, ids):
                # A row of another length is named where it is read.
                is_even = self.lengths(labels, piece) == self.lengths(ids, piece)
                even = as_int64(piece, "rows")[is_even]
                for (_, own), (_, tokens) in self._values(even, labels, ids):
                    is_label = own.astype(np.int64) != NO_LABEL
                    if (own != tokens)[is_label].any():
                        return False
                    compared += int(is_label.sum())
                if compared > _LABELS_THAT_DECIDE:
                    break
            return self._match(ids, labels) is not _Match.FEW

        is_of_ids = self.holds_tokens(labels) and self.holds_tokens(ids)
        return is_of_ids and self._decided(("causal", labels, ids), compare)

    def _decided(self, question: Hashable, decide: Callable[[RowNumbers], T]) -> T:
        """The answer to a question, which is worked out once."""
        for answers in (self._answers, self._answers_of_valid):
            if question in answers:
                return answers[question]  # type: ignore[no-any-return]
        try:
            answer = decide(self._all_rows)
        except (TypeError, ValueError, LookupError):
            if self._valid_rows is None:
                raise
            answer = self._answers_of_valid[question] = decide(self._valid_rows())
        # Once one answer rests on this view's rows, later ones may too. Other views get none.
        answers = self._answers_of_valid if self._answers_of_valid else self._answers
        answers[question] = answer
        return answer

    def numeric_lists(self) -> list[str]:
        """The columns whose rows are lists of numbers."""
        kinds = {}
        for name in self._columns:
            try:
                kinds[name] = self.column(name).kind
            except TypeError:
                continue  # a mixed column is refused only when it is read
        return [name for name, kind in kinds.items() if kind.depth and kind.dtype is not None]

    def _candidates(self) -> list[str]:
        return [name for name in self.numeric_lists() if role_of(name) is None]

    def _default_key(self) -> str | None:
        for name in (IDS, AUDIO):
            if self.holds_lists(name) and self.column(name).kind.dtype is not None:
                return name
        candidates = self._candidates()
        if candidates and all(self._is_aligned_with(candidates[0], n) for n in candidates[1:]):
            return candidates[0]
        return None

    def _is_aligned_with(self, key: Any, name: str, purpose: str | None = None) -> bool:
        if name == key or self._chosen_aligned.get(name):
            return True
        role = role_of(name)
        if role in TOKEN_COLUMNS and isinstance(key, str) and self._own(key, role) == name:
            return True
        if role in TOKEN_COLUMNS and (ids := self._ids_by_name(name)):
            return self._is_aligned_with(key, ids, purpose)
        if self.holds_causal_labels(name):
            return self._is_aligned_with(key, self._ids_by_name(name) or key, purpose)
        # Beside rows that are lists, the rows of an array are vectors and not sequences.
        key_is_array = self.holds_lists(key) and not self.column(key).kind.depth
        is_vector = not self.column(name).kind.depth and not key_is_array
        if name in self._chosen_aligned or is_vector or role == PACK_LENGTHS:
            return False
        match = self._match(key, name)
        if match is _Match.ALL or (match is _Match.ALL_BUT_CONSTANT and role == LABELS):
            return True
        if purpose is not None and match is not _Match.FEW:
            raise self._unclear(key, name, purpose)
        return False

    def _unclear(self, key: Any, name: str, purpose: str) -> ValueError:
        odd, first, _ = self._compared(key, name)
        doubt = f"except in row {first} ({odd:,} in all)" if odd else "but they never vary"
        return ValueError(
            f"{purpose} cannot tell whether column {name!r} has an entry for each token: it has "
            f"the lengths of the length_key, {doubt}. Say so with aligned=[{name!r}] in "
            "DataSet.open, or pass an aligned= without it"
        )

    def _match(self, key: Any, name: str) -> _Match:
        if key is None or not self.holds_lists(name):
            return _Match.FEW
        return self._compared(key, name)[2]

    def _compared(self, key: Any, name: str) -> tuple[int, int, _Match]:
        """How many rows have another length in `name` than by `key`, the first, and the verdict."""

        def compare(rows: RowNumbers) -> tuple[int, int, _Match]:
            count = odd = first = 0
            sizes = set()
            for piece in self._without_nulls(rows, _LENGTHS_AT_ONCE, name, key):
                wanted = self.lengths(key, piece)
                differing = np.flatnonzero(self.lengths(name, piece) != wanted)
                first = int(piece[differing[0]]) if len(differing) and not odd else first
                count, odd = count + len(piece), odd + len(differing)
                sizes.update([wanted.min(), wanted.max()])
            if odd:
                return odd, first, _Match.MOST if 2 * odd <= count else _Match.FEW
            return 0, 0, _Match.ALL_BUT_CONSTANT if len(sizes) == 1 else _Match.ALL

        return self._decided(("lengths", key, name), compare)

    def _without_nulls(self, rows: RowNumbers, size: int, *keys: Any) -> Iterator[RowNumbers]:
        """Some of `rows` at a time. A range stays one where those columns have no null."""
        nulls = np.concatenate([self.column(key).nulls for key in keys if isinstance(key, str)])
        for start in range(0, len(rows), size):
            piece = rows[start : start + size]
            if len(nulls):
                piece = as_int64(piece, "rows")
                piece = piece[~np.isin(counted_from_start(piece, len(self._all_rows)), nulls)]
            if len(piece):
                yield piece

    def _values(self, rows: RowNumbers, *names: str) -> Iterator[list[Any]]:
        """The numbers in those columns, as a `Nest` for each, some rows at a time."""
        columns = list(map(self.lists, names))
        for piece in self._without_nulls(rows, _ROWS_AT_ONCE, *names):
            numbers = as_int64(piece, "rows")
            yield [column.convert(numbers, column.kind.dtype).nest() for column in columns]
