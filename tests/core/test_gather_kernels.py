"""The kernels that find, place, stack and label a batch's rows, on each of their paths.

Rows here are longer than a vector, and batches have more rows than are found at once.
"""

import ctypes
import mmap
import os
import pickle
import sysconfig
import tracemalloc

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch._core import Gather, Output, RowTable, Slices, StackLayout, join_rows
from fastbatch.dataset.batch_format import BatchFormat, Options
from fastbatch.dataset.gathering import Extras, epoch_gather
from fastbatch.dataset.table import table_of
from fastbatch.tables.columns import Numbers
from tests.arrays.layouts import SIDES, held, joined, many_rows
from tests.platforms import IS_WINDOWS
from tests.reference import collate, padding

INTEGERS = ["i1", "u1", "i2", "u2", "i4", "u4", "i8", "u8"]
LENGTHS = st.lists(st.integers(0, 20) | st.sampled_from([63, 64, 65, 130]), min_size=1, max_size=6)
few_examples = settings(max_examples=20)


def rows_of(lengths, low=1, high=100):
    generator = np.random.default_rng(len(lengths))
    return [generator.integers(low, high, length, endpoint=True).tolist() for length in lengths]


def contiguous(rows, dtype):
    return fb.Ragged(*joined(rows, dtype))


def draw_indices(data, count):
    """Some, or more than one group of them."""
    indices = data.draw(st.lists(st.integers(-count, count - 1), min_size=1, max_size=5))
    return indices * data.draw(st.sampled_from([1, 1, 33]))


def as_lists(batch):
    return {key: np.asarray(value).tolist() for key, value in batch.items()}


@pytest.mark.parametrize("stored", INTEGERS)
@few_examples
@given(LENGTHS, SIDES, st.sampled_from([None, "i8"]), st.sampled_from([0, 77]), st.data())
def test_rows_are_placed_as_the_reference_does(simd, stored, lengths, side, dtype, fill, data):
    limits = np.iinfo(stored)
    rows = rows_of(lengths, limits.min, min(limits.max, 2**63 - 1))
    ragged = data.draw(st.just(contiguous(rows, stored)) | held(rows, stored))
    indices = draw_indices(data, len(rows))
    chosen = [rows[i] for i in indices]

    options = {"fill": fill, "dtype": dtype}
    padded, mask = fb.pad(ragged, indices, side=side, return_mask=True, **options)
    assert padded.tolist() == padding.pad(chosen, fill=fill, side=side)[0]
    assert mask.tolist() == padding.pad(padding.all_true(chosen, 1), fill=False, side=side)[0]
    length = sum(map(len, chosen)) + data.draw(st.sampled_from([0, 1, 70]))
    flat = fb.flatten(ragged, indices, length=length, **options)
    expected = padding.flatten([chosen], length, fill)[:3]
    assert [[array.tolist()] for array in flat[:3]] == list(expected)
    assert ragged.take(indices).tolist() == chosen


@pytest.mark.parametrize(("stored", "wanted"), [("i1", "u8"), ("i4", "u8"), ("u8", "i8")])
@pytest.mark.parametrize("at", [0, 7, 8, 18])
def test_a_value_is_refused_in_any_lane_and_only_if_it_is_read(simd, stored, wanted, at):
    values = np.ones(22, stored)
    values[3 + at] = np.array(-1).astype(stored)
    ragged = fb.Ragged.from_lengths(values, [3, 19])
    with pytest.raises(ValueError, match="row 1"):
        fb.pad(ragged, dtype=wanted)
    fill = np.iinfo(wanted).min or 2**63
    assert fb.pad(ragged, [0], dtype=wanted, length=4, fill=fill).tolist() == [[1, 1, 1, fill]]


@pytest.fixture
def guarded_page():
    """A page of memory between two that cannot be touched."""
    size = mmap.PAGESIZE
    memory = np.frombuffer(mmap.mmap(-1, 3 * size), np.uint8)
    for start in (0, 2 * size):
        page = ctypes.c_void_p(memory.ctypes.data + start), ctypes.c_size_t(size)
        if IS_WINDOWS:
            no_access, before = 1, ctypes.byref(ctypes.c_ulong())
            assert ctypes.windll.kernel32.VirtualProtect(*page, no_access, before)
        else:
            assert ctypes.CDLL(None).mprotect(*page, 0) == 0
    return memory[size : 2 * size]


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(("stored", "wanted"), [("u1", "u1"), ("u2", "i8"), ("i4", "i8")])
def test_nothing_beside_the_rows_is_touched(simd, guarded_page, side, stored, wanted):
    # The sanitizers do not see masked loads and stores, but the processor does.
    values = guarded_page.view(stored)
    values[:] = 5
    ragged = fb.Ragged.from_lengths(values, [3, len(values) - 6, 3, 0])
    expected, _ = padding.pad([[5] * 3, [], [5] * 3], length=[9], side=side)
    options = {"length": 9, "side": side, "dtype": wanted}
    assert fb.pad(ragged, [0, 3, 2], **options).tolist() == expected
    ragged = contiguous([[5] * 3, [], [5] * 3], stored)
    for out in (guarded_page.view(wanted)[:27], guarded_page.view(wanted)[-27:]):
        assert fb.pad(ragged, out=out.reshape(3, 9), **options).tolist() == expected


@pytest.mark.parametrize("side", ["right", "left"])
@pytest.mark.parametrize(("count", "longest"), [(5000, 30), (300, 1100), (40, 9000)])
def test_many_and_long_rows_get_their_ids_mask_and_labels(threads, simd, side, count, longest):
    ragged, indices = many_rows(count, longest), fb.permutation(count, 0)
    table = table_of(fb.DataSet.open({"input_ids": ragged}))
    options = Options(side=side, causal_labels=True)
    extras = Extras(for_model=True, masked="input_ids")
    batch = epoch_gather(BatchFormat(table, options), extras)(indices)

    lengths = ragged.lengths[indices]
    steps = np.arange(lengths.max()) - (lengths.max() - lengths[:, None]) * (side == "left")
    mask = (steps >= 0) & (steps < lengths[:, None])
    ids = np.zeros(mask.shape, np.int64)
    ids[mask] = np.concatenate([ragged[row] for row in indices])
    assert np.array_equal(batch["input_ids"], ids)
    assert np.array_equal(batch["labels"], np.where(mask & (steps > 0), ids, -100))
    assert np.array_equal(batch["attention_mask"], mask)
    assert batch["attention_mask"].dtype == np.int64
    assert np.array_equal(fb.pad(ragged, indices, side=side, return_mask=True)[1], mask)


@given(st.lists(st.sampled_from([1, 2, 3, 50, 400]), min_size=2, max_size=30))
def test_each_row_is_found_among_blocks_of_any_sizes(sizes):
    numbers = np.arange(sum(sizes))
    blocks = np.split(numbers[:, None], np.cumsum(sizes)[:-1])
    ragged = fb.Ragged._of(RowTable(blocks, None, numbers.dtype, ()))
    assert np.array_equal(fb.pad(ragged, numbers[::-1])[::-1, 0], numbers)


@pytest.mark.parametrize("row", [0, 63, 64, 149])
def test_damaged_offsets_name_their_row_in_any_group(row):
    offsets = np.arange(151)
    table = RowTable([np.arange(150)], [offsets], np.dtype(np.int64), ())
    offsets[row + 1] = 999
    for read in (table.lengths, table.take, lambda rows: fb.pad(fb.Ragged._of(table), rows)):
        for rows in (None, np.arange(150)):
            with pytest.raises(ValueError, match=f"offsets of row {row} "):
                read(rows)


@few_examples
@given(LENGTHS, SIDES, st.booleans(), st.data())
def test_labels_agree_with_the_reference(threads, simd, lengths, side, packed, data):
    columns = {"input_ids": rows_of([9, *lengths]), "loss_mask": rows_of([9, *lengths], 0, 1)}
    table = [dict(zip(columns, row)) for row in zip(*columns.values())]
    stored = data.draw(st.sampled_from(["u1", "i4", "i8"]))
    ds = fb.DataSet.open({name: contiguous(rows, stored) for name, rows in columns.items()})
    positions = draw_indices(data, len(table))
    options = {"fill": 0, "masks": False, "length": None, "multiple_of": 4}
    options |= {"side": side, "packed": packed, "causal_labels": True}
    expected = collate.collate(table, [], positions, **options)
    assert ds.collate(positions, **options)["labels"].tolist() == expected["labels"]


@pytest.mark.parametrize("at", [0, 8, 40])
def test_a_negative_id_is_refused_wherever_it_lies(simd, at):
    rows = [[1] * 3, [1] * 41]
    rows[1][at] = -100
    ds = fb.DataSet.open({"input_ids": contiguous(rows, "i4")})
    with pytest.raises(ValueError, match="row 1 holds an id outside"):
        ds.collate(causal_labels=True)


@few_examples
@given(st.lists(LENGTHS, min_size=1, max_size=4), st.integers(0, 20))
def test_rows_that_are_packs_are_split_as_the_reference_does(threads, simd, packs, spare):
    positions = [[step for length in pack for step in range(length)] for pack in [[2, 1], *packs]]
    rows = rows_of(list(map(len, positions)))
    ds = fb.DataSet.open({"input_ids": rows, "position_ids": positions})
    length = sum(map(len, rows)) + spare
    batch = as_lists(ds.collate(packed=True, length=length, causal_labels=True))

    sequences = [part for pair in zip(rows, positions) for part in padding.sequences_in(*pair)]
    names = "input_ids", "position_ids", "segment_ids", "cu_seqlens"
    assert [batch[name] for name in names] == list(padding.flatten([sequences], length, 0)[:4])
    labels = [collate.causal_labels_of({"input_ids": ids}) for ids in sequences]
    assert batch["labels"] == padding.flatten([labels], length, collate.NO_LABEL)[0]


@pytest.mark.parametrize("stored", ["?", "u1", "i2", "i4", "f4", "i8", "c16"])
@few_examples
@given(st.lists(st.integers(0, 100), min_size=1, max_size=9), st.integers(1, 3), st.data())
def test_single_numbers_are_stacked(simd, stored, numbers, stride, data):
    column = np.array(numbers).astype(stored).repeat(stride)[::stride]
    positions = draw_indices(data, len(column))
    batch = fb.DataSet.open({"y": column}).collate(positions, num_rows=len(positions) + 1)
    assert batch["y"].tolist() == [column[position] for position in positions] + [0]


@pytest.mark.parametrize("stored", ["u1", "i2", "i4", "i8"])
@given(st.lists(st.integers(1, 80), min_size=1, max_size=4), st.data())
def test_numbers_with_offsets_are_stacked_from_any_block(simd, stored, sizes, data):
    numbers = (np.arange(sum(sizes)) % 101).astype(stored)
    positions = draw_indices(data, len(numbers))
    blocks = np.split(numbers, np.cumsum(sizes)[:-1])
    offsets = [np.arange(size + 1) for size in sizes]
    if data.draw(st.booleans()):  # then a row's number is not its item's
        blocks[0], offsets[0] = np.insert(blocks[0], 0, 127), offsets[0] + 1
    rows = fb.Ragged._of(RowTable(blocks, offsets, numbers.dtype, ()))
    output = Output("y", Numbers.of_rows(rows), None, np.dtype(np.int64), bytes(8), False)
    batch = Gather([StackLayout(output, ())], ["y"])(positions)
    assert batch["y"].tolist() == numbers[positions].tolist()


@pytest.mark.parametrize("row", [0, 64, 99])
def test_a_number_that_does_not_fit_is_named_in_any_group(simd, row):
    numbers = np.zeros(100, np.int64)
    numbers[row] = 300
    with pytest.raises(ValueError, match=f"row {row} .*300"):
        fb.DataSet.open({"y": numbers}).collate(dtype={"y": "u1"})


@pytest.mark.parametrize("source", ["packs", "view", "blocks", "mixture"])
def test_a_pickled_loader_gives_the_same_labels_and_bounds(source):
    ids, positions = [[1, 2, 3, 4], [5, 6, 7]] * 2, [[0, 1, 0, 1], [0, 1, 2]] * 2
    ds = fb.DataSet.open({"input_ids": ids, "position_ids": positions})
    if source in ("packs", "view"):
        ds = ds.select([3, 0]) if source == "view" else ds
        loader = ds.loader(max_tokens=8, packed=True, causal_labels=True)
    elif source == "blocks":
        loader = fb.Blocks(ids, 4).loader(2, causal_labels=True)
    else:
        loader = fb.Mixture([ids, ids], [1, 1], 4).loader(2, causal_labels=True, num_batches=2)
    copy = pickle.loads(pickle.dumps(loader))
    assert list(map(as_lists, copy)) == list(map(as_lists, loader)) != []


@given(st.lists(st.tuples(st.integers(0, 9), st.integers(0, 9)).map(sorted)))
def test_slices_are_those_of_numpy(bounds):
    rows, (starts, stops) = np.arange(9), np.array(bounds, np.int64).reshape(-1, 2).T
    rows.flags.writeable = False
    found = list(Slices(rows, starts, stops))
    assert [each.tolist() for each in found] == [rows[a:b].tolist() for a, b in bounds]
    assert not any(each.flags.writeable for each in found)


@pytest.mark.parametrize(("start", "stop"), [(-1, 2), (2, 1), (0, 4)])
def test_a_slice_outside_the_rows_is_refused(start, stop):
    with pytest.raises(ValueError, match="outside a plan of 3"):
        next(Slices(np.arange(3), [start], [stop]))


@few_examples
@given(LENGTHS, st.sampled_from(["u2", "i8"]), st.booleans(), st.data())
def test_rows_are_joined_one_by_one(threads, simd, lengths, dtype, is_constant, data):
    heads, tails = rows_of(lengths), rows_of(lengths[::-1], 200, 300)
    first, second = data.draw(held(heads, "i1")), data.draw(held(tails, "u2"))
    if is_constant:
        heads, offsets = [[7] * length for length in lengths], np.cumsum([0, *lengths])
        first = fb.Ragged(np.broadcast_to(np.int8(7), offsets[-1]), offsets)
    indices = np.array(draw_indices(data, len(heads)))
    table = join_rows(first._table, second._table, indices, np.dtype(dtype))
    assert fb.Ragged._of(table).tolist() == [heads[i] + tails[i] for i in indices]
    fits = not any(tails[i] for i in indices)
    assert (join_rows(first._table, second._table, indices, np.dtype("i1")) is not None) == fits


def test_a_batch_outlives_later_ones_and_can_be_made_writeable_again():
    ragged = contiguous([[1, 2], [3, 4]], "i4")
    kept = fb.pad(ragged, [0])[0]
    for _ in range(100):
        fb.pad(ragged, [1])
    kept.base.flags.writeable = False
    kept.base.flags.writeable = True
    assert kept.tolist() == [1, 2]


def test_arrays_that_are_kept_never_share_the_memory_of_those_that_were_dropped():
    generator, kept = np.random.default_rng(0), {}
    ragged = fb.Ragged.from_lengths(np.empty(0, np.uint8), [0])
    for number, width in enumerate(np.geomspace(1, 40_000, 3000).astype(int).tolist() * 2):
        kept[generator.integers(40)] = number % 256, fb.pad(ragged, length=width, fill=number % 256)
        if number % 20 == 0:
            assert all((array == fill).all() for fill, array in kept.values())


@pytest.mark.skipif(
    bool(sysconfig.get_config_var("Py_GIL_DISABLED"))
    or os.environ.get("FASTBATCH_SANITIZER") == "address",
    reason="this build reuses no memory",
)
def test_the_memory_of_small_arrays_is_reused_and_little_of_it_is_kept():
    ragged = fb.Ragged.from_lengths(np.empty(0, np.uint8), [0])
    widths = np.geomspace(1, 100_000, 1000).astype(int).tolist()
    tracemalloc.start()
    try:
        arrays = [fb.pad(ragged, length=width) for width in widths * 2]
        arrays.clear()
        kept = tracemalloc.get_traced_memory()[0]
        arrays += [fb.pad(ragged, length=width) for width in (10_000, 20_000, 30_000)]
        grown = tracemalloc.get_traced_memory()[0] - kept
    finally:
        tracemalloc.stop()
    assert kept < 2 * 2**20
    assert grown < 10_000
