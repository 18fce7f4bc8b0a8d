"""The compiled core."""

# ruff: noqa
from fastbatch._core.balance import (
    as_batches as as_batches,
    deal_to_cheapest as deal_to_cheapest,
    dearest_first as dearest_first,
    even_out as even_out,
)
from fastbatch._core.batches import (
    cut_batches as cut_batches,
    jittered as jittered,
    measure_batches as measure_batches,
    shuffle_batches as shuffle_batches,
)
from fastbatch._core.blend import Blender as Blender, blend_draws as blend_draws
from fastbatch._core.blocks import (
    BlockTable as BlockTable,
    FIRST_ADDRESS as FIRST_ADDRESS,
    TokenStream as TokenStream,
)
from fastbatch._core.buckets import (
    batch_slots as batch_slots,
    cheapest_buckets as cheapest_buckets,
    cut_buckets as cut_buckets,
    find_buckets as find_buckets,
)
from fastbatch._core.classic.columns import (
    measure as measure,
    refuse_mask as refuse_mask,
    take_column as take_column,
    take_columns as take_columns,
)
from fastbatch._core.classic.groups import (
    LazyGroups as LazyGroups,
    filled_groups as filled_groups,
    row_tuples as row_tuples,
    sample_positions as sample_positions,
    shortened_groups as shortened_groups,
)
from fastbatch._core.classic.leaves import Encoder as Encoder, survey as survey
from fastbatch._core.classic.paths import (
    add_followed as add_followed,
    follow_column as follow_column,
    longest_sentences as longest_sentences,
    walk as walk,
)
from fastbatch._core.classic.sets import batch_reader as batch_reader
from fastbatch._core.filemap import map_file as map_file
from fastbatch._core.fingerprint import fingerprint as fingerprint
from fastbatch._core.flattening import (
    flatten_rows as flatten_rows,
    unpad_by_fill as unpad_by_fill,
    unpad_by_lengths as unpad_by_lengths,
    unpad_by_mask as unpad_by_mask,
)
from fastbatch._core.histogram import Histogram as Histogram, sort_by_length as sort_by_length
from fastbatch._core.integers import (
    as_int as as_int,
    as_int64 as as_int64,
    as_integers as as_integers,
    check_offsets as check_offsets,
    length_range as length_range,
    offsets_from_lengths as offsets_from_lengths,
    seed_key as seed_key,
    subkey as subkey,
)
from fastbatch._core.nesting import Walk as Walk, array_of as array_of
from fastbatch._core.order import (
    Lazy as Lazy,
    shuffled_range as shuffled_range,
    sort_rows as sort_rows,
    sorted_order as sorted_order,
)
from fastbatch._core.packing import (
    best_fit as best_fit,
    deal_rows as deal_rows,
    fill_packs as fill_packs,
    fill_slots as fill_slots,
    least_packs as least_packs,
    next_fit as next_fit,
    price_patterns as price_patterns,
)
from fastbatch._core.padding import (
    TooLong as TooLong,
    cast_array as cast_array,
    pad_nest as pad_nest,
    pad_rows as pad_rows,
)
from fastbatch._core.rows import RowTable as RowTable
from fastbatch._core.runs import (
    draw_windows as draw_windows,
    find_good_runs as find_good_runs,
    find_unbroken_runs as find_unbroken_runs,
    intersect_runs as intersect_runs,
    steps_before as steps_before,
)
from fastbatch._core.runtime import (
    MAX_THREADS as MAX_THREADS,
    enter_worker as enter_worker,
    simd_path as simd_path,
)
from fastbatch._core.windows import WindowTable as WindowTable
