from collections import defaultdict
from collections.abc import (
    Callable,
    Collection,
    Iterable,
    Iterator,
    Mapping,
    MutableMapping,
    Sequence,
)
from random import Random
from typing import Any, TypeAlias, TypeVar, final, overload

import numpy as np
from numpy.typing import NDArray
from typing_extensions import disjoint_base

_Int64: TypeAlias = NDArray[np.int64]

# _core/status.pxi

class RowError(ValueError):
    fault: str
    row: Any  # an int, but a classic DataSet may have other keys for its rows
    label: str
    def __init__(self, fault: str, row: object = None, label: str = "row {}") -> None: ...

# _core/cpus.pxi

def usable_cpus(root: str = "") -> int: ...

# _core/runtime.pxi

MAX_THREADS: int

def thread_count() -> int: ...
def choose_thread_count(count: int) -> None: ...
def enter_worker() -> None: ...
def simd_paths() -> tuple[str, ...]: ...
def simd_path() -> str: ...
def limit_simd(name: str) -> None: ...

# _core/integers.pxi

def as_int(value: object, name: str, low: int = 0, high: int | None = None) -> int: ...
def check_choice(value: object, name: str, choices: Collection[str]) -> None: ...
def is_sequence(item: object) -> bool: ...
def one_for_each(value: Any, name: str, columns: int) -> tuple[int, ...]: ...
@overload
def seed_key(seed: int, epoch: int) -> int: ...
@overload
def seed_key(seed: int | None, epoch: int) -> int | None: ...
def subkey(key: int, part: int) -> int: ...
def as_integers(values: object, name: str) -> NDArray[np.integer[Any]]: ...
def as_int64(values: object, name: str) -> _Int64: ...
def length_range(lengths: NDArray[np.integer[Any]]) -> tuple[int, int]: ...
def offsets_from_lengths(lengths: NDArray[np.integer[Any]]) -> _Int64: ...
def check_offsets(offsets: _Int64, limit: int, item: str, within: str) -> None: ...

# _core/fingerprint.pxi

def fingerprint(values: NDArray[np.integer[Any]], are_lengths: bool = False) -> int: ...

# _core/scatter.pxi

def place_in_groups(groups: NDArray[Any], group_count: int) -> tuple[_Int64, bool]: ...
def scatter(
    columns: Iterable[NDArray[Any]], destinations: NDArray[Any] | None, target: NDArray[Any]
) -> None: ...

# _core/filemap.pxi

def map_file(file: int, size: int) -> NDArray[np.uint8]: ...

# _core/values.pxi

@final
class Values:
    pieces: list[NDArray[Any]]
    dtypes: list[np.dtype[Any]]
    borrows: bool

# _core/nesting.pxi

def array_of(item: object) -> NDArray[Any] | None: ...

@final
class Walk:
    offsets: list[_Int64]
    step_shape: tuple[int, ...]
    values: Values
    blocks: list[NDArray[Any]] | None
    closed: bool
    def __new__(cls, rows: Any, indices: _Int64 | None, nested: bool, label: str) -> Walk: ...

# _core/rows.pxi

@final
class RowTable:
    dtype: np.dtype[Any]
    step_shape: tuple[int, ...]
    view: Any
    depth: int
    widens: bool
    has_gaps: bool
    def __new__(
        cls,
        values: Iterable[NDArray[Any]],
        offsets: Sequence[_Int64 | None] | None,
        dtype: np.dtype[Any],
        step_shape: tuple[int, ...],
    ) -> RowTable: ...
    @staticmethod
    def of_view(view: Any) -> RowTable: ...
    @property
    def values(self) -> tuple[NDArray[Any], ...]: ...
    @property
    def offsets(self) -> tuple[_Int64 | None, ...]: ...
    def block_of(self, row: int) -> tuple[int, int]: ...
    def __len__(self) -> int: ...
    def row(self, row: int) -> NDArray[Any]: ...
    def lengths(self, indices: _Int64 | None = None) -> _Int64: ...
    def take(self, indices: _Int64 | None = None) -> tuple[NDArray[Any], _Int64]: ...
    def split(self, max_length: int) -> tuple[RowTable, _Int64]: ...

# _core/casts.pxi

def cast_array(values: NDArray[Any], dtype: np.dtype[Any]) -> NDArray[Any] | None: ...

# _core/padding.pxi

class TooLong(Exception): ...

def join_rows(
    first: RowTable, second: RowTable, indices: _Int64 | None, dtype: np.dtype[Any]
) -> RowTable | None: ...
def pad_rows(
    table: RowTable,
    indices: _Int64 | None,
    dtype: np.dtype[Any],
    fill: bytes,
    length: int | None,
    multiple: int,
    left: bool,
    truncate: bool,
    with_mask: bool,
    out: NDArray[Any] | None,
) -> tuple[NDArray[Any], Any] | None: ...
def pad_nest(
    offsets: list[_Int64],
    values: NDArray[Any],
    fill: bytes,
    lengths: tuple[int | None, ...],
    multiples: tuple[int, ...],
    left: bool,
    truncate: bool,
    with_mask: bool,
    out: NDArray[Any] | None,
) -> tuple[NDArray[Any], Any]: ...

# _core/flattening.pxi

def unpad_by_lengths(padded: NDArray[Any], lengths: _Int64, left: bool) -> RowTable: ...
def unpad_by_mask(padded: NDArray[Any], mask: NDArray[Any]) -> RowTable: ...
def unpad_by_fill(padded: NDArray[Any], bits: int, low: int, high: int, left: bool) -> RowTable: ...
def flatten_rows(
    table: RowTable,
    indices: _Int64 | None,
    packs: _Int64 | None,
    length: int | None,
    dtype: np.dtype[Any],
    fill: bytes,
    row_multiple: int | None,
) -> tuple[Any, ...] | None: ...

# _core/order.pxi

@final
class Sorted:
    order: NDArray[Any]
    lengths: _Int64
    ends: _Int64 | None

@final
class Lazy:
    def __new__(cls, count: int, key: int | None) -> Lazy: ...
    def take(self, positions: _Int64) -> _Int64: ...
    def between(self, start: int, stop: int) -> _Int64: ...

def shuffled_range(count: int, key: int) -> _Int64: ...
def sorted_order(lengths: NDArray[Any], descending: bool, key: int | None) -> _Int64: ...
def sort_rows(lengths: NDArray[Any], key: int | None, narrow: bool) -> Sorted: ...

# _core/histogram.pxi

@final
class Histogram:
    order: NDArray[Any]
    lengths: _Int64
    ends: _Int64
    def counts(self) -> _Int64: ...
    def up_to(self, longest: int) -> Histogram: ...

def sort_by_length(lengths: NDArray[Any], key: int | None, narrow: bool = True) -> Histogram: ...

# _core/batches.pxi

def cut_batches(
    lengths: _Int64,
    ends: _Int64 | None,
    columns: int,
    max_rows: int,
    multiple_of: int,
    max_tokens: tuple[int, ...] | None,
) -> tuple[_Int64, _Int64]: ...
def take_batches(order: NDArray[Any], offsets: _Int64, chosen: _Int64) -> tuple[_Int64, _Int64]: ...
def shuffle_batches(
    order: NDArray[Any], offsets: _Int64, costs: _Int64, key: int
) -> tuple[_Int64, _Int64, _Int64]: ...
def join_batches(
    indices: list[_Int64],
    offsets: list[_Int64],
    numbers: list[NDArray[Any]] | None,
    key: int | None,
) -> tuple[_Int64, _Int64, _Int64]: ...
def jittered(lengths: NDArray[Any], scale: int, jitter: float, key: int) -> _Int64: ...
def measure_batches(
    lengths: NDArray[Any], indices: _Int64, offsets: _Int64
) -> tuple[_Int64, _Int64]: ...

# _core/buckets.pxi

def cheapest_buckets(lengths: _Int64, ends: _Int64, penalty: int) -> _Int64: ...
def find_buckets(lengths: NDArray[np.integer[Any]], bounds: _Int64) -> NDArray[np.uint32]: ...
def cut_buckets(
    bounds: _Int64, ends: _Int64, max_rows: int, max_tokens: int
) -> tuple[_Int64, _Int64]: ...
def batch_slots(offsets: _Int64, widths: _Int64) -> _Int64: ...

# _core/packing.pxi

_Capacity: TypeAlias = tuple[int, int]
_Patterns: TypeAlias = tuple[_Int64, _Int64, _Int64]

def best_fit(
    lengths: _Int64, counts: _Int64, capacity: _Capacity, start: _Patterns | None = None
) -> _Patterns: ...
def fill_packs(
    lengths: _Int64, counts: _Int64, capacity: _Capacity, steps: int, by_rows: bool = False
) -> tuple[_Patterns, _Int64]: ...
def fill_slots(lengths: _Int64, counts: _Int64, slots: _Patterns) -> tuple[_Patterns, _Int64]: ...
def price_patterns(
    lengths: _Int64, prices: _Int64, capacity: _Capacity, threshold: int
) -> tuple[int, _Patterns]: ...
def least_packs(lengths: _Int64, counts: _Int64, capacity: _Capacity) -> int: ...
def expand_patterns(
    lengths: _Int64,
    counts: _Int64,
    patterns: _Patterns,
    tokens: int,
    order: NDArray[np.integer[Any]],
    key: int | None,
) -> tuple[_Int64, _Int64, _Int64, _Int64]: ...
def next_fit(
    lengths: NDArray[np.integer[Any]], capacity: _Capacity
) -> tuple[_Int64, _Int64, int]: ...

# _core/budgets.pxi

def fill_in_order(lengths: _Int64, budgets: _Int64, max_rows: int) -> _Int64: ...
def fill_largest_first(
    kinds: _Int64, counts: _Int64, budgets: _Int64, max_rows: int, by_room: bool
) -> tuple[_Int64, _Int64]: ...

# _core/balance.pxi

def assign_to_cheapest(
    costs: NDArray[np.float64],
    lengths: _Int64,
    capacity: tuple[int, int],
    parts: int,
    more: int,
) -> tuple[_Int64, int] | None: ...
def even_out(
    costs: NDArray[np.float64],
    lengths: _Int64,
    capacity: tuple[int, int],
    parts: int,
    part_of: _Int64,
) -> None: ...
def costliest_first(
    costs: NDArray[Any], lengths: _Int64 | None
) -> tuple[_Int64, NDArray[np.float64], _Int64]: ...
def number_keys(values: _Int64) -> tuple[_Int64, int]: ...
def fit_groups(
    sizes: _Int64,
    lengths: _Int64,
    keys: _Int64,
    max_rows: int,
    max_tokens: _Int64,
    multiple_of: int,
    packed: bool,
    step: int,
    patience: int,
) -> tuple[_Int64, int]: ...
def as_batches(rows: _Int64, part_of: _Int64, parts: int) -> tuple[_Int64, _Int64]: ...

# _core/blend.pxi

@final
class Blender:
    def __new__(cls, periods: Sequence[float], drawn: Sequence[int] | None = None) -> Blender: ...
    @property
    def drawn(self) -> tuple[int, ...]: ...
    def seek(self, time: int) -> None: ...
    def draw(self, count: int) -> tuple[_Int64, _Int64]: ...

def as_weight(weight: object, source: object) -> float: ...
def as_weights(weights: object, count: int, sources: str) -> list[float]: ...
def periods_of(weights: list[float]) -> list[float]: ...
def blend_draws(
    sizes: _Int64, weights: list[float], start: int, count: int, key: int | None
) -> tuple[_Int64, _Int64]: ...

# _core/blocks.pxi

FIRST_ADDRESS: int

@final
class TokenStream(Compiled):
    def __new__(
        cls,
        rows: Any,
        order: _Int64 | None = None,
        label: str = "",
        are_full: bool = False,
        is_indexed: bool = False,
    ) -> TokenStream: ...
    @property
    def tokens(self) -> int: ...

@final
class BlockTable(Compiled):
    def __new__(cls, streams: Iterable[TokenStream], size: int, stride: int) -> BlockTable: ...
    def __len__(self) -> int: ...
    @property
    def counts(self) -> list[int]: ...
    def take(self, indices: object) -> NDArray[Any]: ...
    def flatten(
        self, indices: object, addresses: bool = False, as_ids: bool = False
    ) -> tuple[NDArray[Any], _Int64, NDArray[np.int32], _Int64]: ...
    def addresses(
        self, sources: _Int64, turns: _Int64, keys: NDArray[np.uint64] | None
    ) -> _Int64: ...

# _core/runs.pxi

_Runs: TypeAlias = tuple[_Int64, _Int64, _Int64]

def window_starts(lengths: NDArray[Any], span: int, stride: int) -> _Int64: ...
def find_good_runs(values: RowTable) -> _Runs: ...
def find_unbroken_runs(times: RowTable, step: float | None) -> _Runs: ...
def intersect_runs(a: tuple[_Int64, ...], b: tuple[_Int64, ...]) -> _Runs: ...
def steps_before(times: RowTable, time: float) -> _Int64: ...
def draw_windows(
    shares: _Int64, first_window: _Int64, key: int, start: int, count: int
) -> _Int64: ...

# _core/windows.pxi

@final
class WindowPart(Compiled): ...

@final
class WindowLayout(Layout):
    @property
    def names(self) -> tuple[str, ...]: ...
    @property
    def is_named(self) -> bool: ...
    @property
    def shapes(self) -> dict[str, tuple[int, ...]]: ...
    def __len__(self) -> int: ...
    def take(self, indices: object, out: object = None) -> Any: ...
    def locate(self, indices: object) -> tuple[_Int64, _Int64]: ...

# _core/classic/columns.pxi

def refuse_mask(rows: Sequence[Any], name: str) -> None: ...
def decode_texts(
    chunks: tuple[tuple[NDArray[Any], ...], ...], first_rows: _Int64, rows: _Int64
) -> list[str]: ...
def ask_row(column: Any, row: Any, key: object) -> Any: ...
def take_column(column: Any, rows: Iterable[Any], key: object) -> list[Any]: ...
def take_columns(
    data: Mapping[Any, Any], rows: Iterable[Any], ragged: type
) -> defaultdict[Any, Any]: ...
def measure(items: list[Any], key: object) -> _Int64: ...

# _core/classic/groups.pxi

def shortened_groups(iterable: Iterable[Any], n: int) -> list[tuple[Any, ...]]: ...
def filled_groups(iterable: Iterable[Any], n: int, fillvalue: Any) -> list[tuple[Any, ...]]: ...

@final
class LazyGroups:
    def __new__(
        cls,
        iterable: Iterable[Any],
        size: int,
        incomplete: str,
        fillvalue: Any = None,
        position: int = 0,
    ) -> LazyGroups: ...
    def __iter__(self) -> LazyGroups: ...
    def __next__(self) -> tuple[Any, ...]: ...

def row_tuples(
    rows: Sequence[Any], positions: _Int64, offsets: _Int64
) -> Iterator[tuple[Any, ...]]: ...
def sample_positions(generator: Random, count: int) -> _Int64: ...

# _core/classic/leaves.pxi

def survey(rows: list[Any]) -> dict[tuple[int, type | None, tuple[int, ...]], int]: ...

@final
class Encoder:
    faults: int
    first_fault: Any
    def __new__(cls, ids: dict[Any, int], unknown: int | None) -> Encoder: ...
    def encode(self, item: Any) -> Any: ...
    def first_faulty(self, rows: list[Any]) -> int | None: ...

# _core/classic/paths.pxi

def walk(nested: Any, path: Any) -> Any: ...
def follow_column(paths: Iterable[Any], shared: Any, key: str) -> list[Any]: ...
def add_followed(data: MutableMapping[Any, Any], shared: Any) -> None: ...
def longest_sentences(column: Iterable[Any], shared: Any) -> _Int64: ...

# _core/classic/sets.pxi

_Set = TypeVar("_Set")

def batch_reader(
    cls: type[_Set], ragged: type, general: Callable[[_Set, tuple[Any, ...]], _Set]
) -> Callable[[_Set, tuple[Any, ...]], _Set]: ...

# _core/gather.pxi and _core/layouts.pxi

def with_column_name(error: Exception, name: object) -> Exception: ...
def misaligned_error(row: Any, ids: str, tokens: Any, name: str, length: Any) -> RowError: ...
def checked_positions(positions: Any, count: int) -> _Int64: ...
def numbers_at(rows: Any, positions: _Int64) -> _Int64: ...

@final
class Slices:
    def __new__(cls, rows: _Int64, starts: _Int64, stops: _Int64) -> Slices: ...
    def __iter__(self) -> Slices: ...
    def __next__(self) -> _Int64: ...

_Compiled = TypeVar("_Compiled", bound=Compiled)

@disjoint_base
class Compiled:
    def __new__(cls: type[_Compiled], *arguments: Any, **keywords: Any) -> _Compiled: ...

@disjoint_base
class Layout(Compiled): ...

@final
class Output(Compiled): ...

@final
class Labels(Compiled): ...

@final
class ListLayout(Layout): ...

@final
class StackLayout(Layout): ...

@final
class PadLayout(Layout): ...

@final
class PackLayout(Layout): ...

@final
class PackFiller(Layout): ...

@final
class BlockLayout(Layout): ...

@final
class ReadAhead(Compiled):
    def __call__(self, batches: Any) -> Any: ...

@final
class Gather(Compiled):
    def __call__(
        self, positions: Any, packs: _Int64 | None = None, width: int | None = None
    ) -> dict[str, Any]: ...  # with is_named=False, an array or a tuple
