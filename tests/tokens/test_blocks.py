import contextlib
import itertools
import json
import pickle

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from tests.loading.test_sampler import take
from tests.reference import windows as reference
from tests.reference.mixture import block
from tests.store.stores import FIXTURES


@pytest.mark.filterwarnings("ignore:there are no blocks")
@given(
    st.lists(st.lists(st.integers(0, 999), max_size=9), max_size=60),
    st.integers(1, 12),
    st.integers(0, 11),
    st.none() | st.integers(0, 9),
    st.booleans(),
)
def test_agrees_with_the_oracle(rows, size, overlap, seed, as_strided_arrays):
    overlap %= size
    source = [np.repeat(np.array(row, "u2"), 2)[::2] for row in rows] if as_strided_arrays else rows
    b = fb.Blocks(source, size, overlap=overlap, seed=seed, epoch=4)
    if seed is not None:
        rows = [rows[i] for i in fb.LazyPermutation(len(rows), seed, 4).take(range(len(rows)))]
    expected, rest = reference.blocks(rows, size, overlap)
    assert b.take(range(len(b))).tolist() == [block.tolist() for block in b] == expected
    assert b.remainder == len(rest)
    assert_flattens(b, rows, size, overlap)


def assert_flattens(b, rows, size, overlap=0):
    flat = b.flatten(range(len(b)))
    expected = [block(rows, i * (size - overlap), size) for i in range(len(b))]
    assert list(zip(*(field.tolist() for field in flat[:3]))) == expected
    lengths = [ids.count(i) for _, _, ids in expected for i in range(1, ids[-1] + 1)]
    assert np.diff(flat.cu_seqlens).tolist() == lengths
    assert (flat.cu_seqlens.dtype, flat.max_length) == (np.int32, max(lengths, default=0))


@pytest.mark.filterwarnings("ignore:there are no blocks")
@given(
    st.lists(st.lists(st.lists(st.integers(0, 99), max_size=5), max_size=40), min_size=3),
    st.sampled_from([slice(None), slice(3, -2), slice(None, None, -2), [0, 1, 0] * 9]),
    st.sampled_from([None, "start", "end", "split"]),
    st.integers(1, 9),
    st.none() | st.integers(0, 9),
)
def test_views_of_parts_of_any_dtypes_are_cut_like_their_rows(parts, chosen, cut, size, seed):
    stack = np.arange(8, dtype="u1").reshape(4, 2)
    typed = map(fb.Ragged.from_rows, parts[:3], ("u2", "i4", "i1"))
    view = fb.Ragged.concatenate([*typed, stack]).select(chosen)
    if cut:
        view = view.split(2)[0] if cut == "split" else view.truncate(2, cut)
    view = fb.Ragged.concatenate([view, view.select(slice(1, None))])
    rows = view.take(fb.LazyPermutation(len(view), seed)[:]).tolist()
    b = fb.Blocks(view, size, seed=seed)
    assert b.take(range(len(b))).tolist() == reference.blocks(rows, size)[0]
    assert_flattens(b, rows, size)


@pytest.mark.parametrize("power", [0, 1, 8])
def test_positions_are_found_however_the_lengths_are_spread(power, threads, simd):
    lengths = (np.linspace(0, 1, 20_000) ** power * 60).astype(int)
    positions = np.arange(lengths.sum()) - np.repeat(lengths.cumsum() - lengths, lengths)
    flat = fb.Blocks(fb.Ragged.from_lengths(positions, lengths), 100).flatten(range(1000))
    expected = positions[:100_000].reshape(-1, 100)
    assert np.array_equal(flat.values, expected)
    assert np.array_equal(flat.position_ids, np.minimum(expected, np.arange(100)))


def test_a_trillion_rows_need_no_index():
    rows = fb.Ragged.from_rows(np.broadcast_to(np.arange(3, dtype="u2"), (10**12, 3)))
    both = fb.Ragged.concatenate([rows, [[70_000]], rows]).select(slice(1, None))
    flat = fb.Blocks(both, 4).flatten([3 * 10**12 // 4 - 1])
    assert (flat.values.tolist(), flat.segment_ids.tolist()) == (
        [[2, 70_000, 0, 1]],
        [[1, 2, 3, 3]],
    )


def test_large_batches_of_many_short_rows(threads):
    rng = np.random.default_rng(0)
    lengths = rng.permutation([100_000, *rng.integers(0, 9, 50_000)])
    b = fb.Blocks(fb.Ragged.from_lengths(np.arange(lengths.sum()), lengths), 513, overlap=1)
    chosen = rng.integers(-len(b), len(b), 500)
    assert np.array_equal(b.take(chosen), chosen[:, None] % len(b) * 512 + np.arange(513))


def test_steps_may_have_features():
    b = fb.Blocks([np.ones((3, 2)), np.zeros((1, 2))], 2)
    assert b[-1].tolist() == [[1, 1], [0, 0]]


def test_batches_hold_every_block_once():
    firsts = np.concatenate(list(fb.Blocks([range(100)], 4).batches(7, seed=0)))[:, 0].tolist()
    assert firsts != sorted(firsts) == list(range(0, 100, 4))


def test_tokens_are_borrowed_and_may_pass_32_bits():
    last = np.zeros(3, "u2")
    b = fb.Blocks([np.broadcast_to(np.uint16(1), 2**40 + 1), last], 4)
    last[:] = 5
    assert (len(b), b[-1].tolist()) == (2**38 + 1, [1, 5, 5, 5])


def test_too_few_tokens_give_a_warning():
    with pytest.warns(UserWarning, match="4 tokens are needed, and the rows have 3"):
        assert fb.Blocks([[1, 2], [3]], 4).remainder == 3


def test_pickles_with_its_order():
    b = fb.Blocks([[i] * 3 for i in range(20)], 8, overlap=1, seed=1, epoch=2)
    copy = pickle.loads(pickle.dumps(b))
    assert repr(copy) == "Blocks(8 of 8 tokens, overlap 1, 3 left)"
    assert np.array_equal(copy.take(range(8)), b.take(range(8)))


@pytest.mark.parametrize("seed", [None, 0])
def test_offsets_changed_later_are_an_error(seed):
    offsets = np.array([0, 2, 4])
    b = fb.Blocks(fb.Ragged(np.arange(4), offsets), 2, seed=seed)
    offsets[1] = 10**12
    for gather, error in itertools.product((b.take, b.flatten), (ValueError, RuntimeError)):
        with pytest.raises(error, match=r"offsets of row \d go backwards.*changed"):
            gather([0, 1])
    offsets[:] = 0, 2, 2
    with pytest.raises(RuntimeError, match="changed"):
        b.take([0, 1])


def test_take_gives_the_same_blocks_before_and_after_it_indexes_the_rows():
    offsets = np.cumsum([0, *np.arange(640) % 5])
    b = fb.Blocks(fb.Ragged(np.arange(offsets[-1]), offsets), 3)
    assert np.concatenate(list(b)).tolist() == list(range(3 * len(b)))
    offsets[3] -= 1  # moves a bound and no token, so only an index notices
    assert b.flatten([1]).values.tolist() == [[3, 4, 5]]
    with pytest.raises(RuntimeError, match="changed"):
        b.take([1])


@given(st.lists(st.integers(-(2**63), 2**63 - 1) | st.integers(0, 40), min_size=11, max_size=11))
def test_damaged_offsets_never_lead_outside_the_values(damage):
    values, offsets = np.arange(-40, 80), np.arange(0, 41, 4)
    b = fb.Blocks(fb.Ragged(values[40:80], offsets), 7)
    offsets[:] = damage
    for i in range(len(b)):
        with contextlib.suppress(ValueError, RuntimeError):
            assert set(b.flatten([i]).values[0]) <= set(range(40))


NUMBERED = np.split(np.arange(103, dtype="u2"), [4, 5, 5, 30, 61])


def starts(batches):
    return [start for batch in batches for start in batch["input_ids"][:, 0].tolist()]


def test_an_unseeded_loader_gives_the_flattened_blocks_as_int64():
    b = fb.Blocks(NUMBERED, 6, overlap=1)
    loader = b.loader(len(b))
    for _ in range(2):
        (batch,) = loader
        assert list(batch) == ["input_ids", "position_ids", "segment_ids"]
        assert [array.dtype for array in batch.values()] == [np.int64, np.int64, np.int32]
        assert all(map(np.array_equal, batch.values(), b.flatten(range(len(b)))))
    assert loader.step_tokens().tolist() == [len(b) * 6]


def test_a_seeded_loader_cuts_anew_in_each_epoch():
    loader = fb.Blocks(NUMBERED, 6, overlap=1).loader(3, seed=0)
    epochs = [list(loader) for _ in range(5)]
    for batches in epochs:
        firsts = starts(batches)
        assert firsts != sorted(firsts) == list(range(min(firsts), 100, 5))
        found = [
            fields for batch in batches for fields in zip(*map(np.ndarray.tolist, batch.values()))
        ]
        assert found == [block(NUMBERED, start, 6) for start in firsts]
    assert sorted(min(starts(batches)) for batches in epochs) == [0, 1, 2, 3, 4]
    assert starts(epochs[1])[:6] == [55, 30, 60, 80, 85, 40]


def test_a_loader_resumes_on_other_ranks_and_batch_sizes():
    b = fb.Blocks(NUMBERED, 5)
    first = [b.loader(2, seed=1, rank=rank, world_size=2) for rank in range(2)]
    seen = [batch for loader in first for batch in take(loader, 2)]
    state = json.loads(json.dumps(first[0].state_dict()))
    for rank in range(3):
        loader = pickle.loads(pickle.dumps(b.loader(3, seed=1, rank=rank, world_size=3)))
        loader.load_state_dict(state, replan=True)
        seen += loader
    assert sorted(starts(seen)) == sorted(starts(b.loader(4, seed=1)))
    with pytest.raises(ValueError, match="other data"):
        fb.Blocks(NUMBERED[::-1], 5).loader(2, seed=1).load_state_dict(state)


def test_the_stored_state_of_version_2_loads():
    stored = json.loads((FIXTURES / "blocks_state_v2.json").read_text())
    rows = [range(n % 7) for n in range(100)]
    saved, resumed = (fb.Blocks(rows, 8, overlap=1).loader(2, seed=3) for _ in range(2))
    batches = iter(saved)
    next(batches)
    resumed.load_state_dict(stored)
    assert resumed.state_dict() == saved.state_dict()
    assert [b["input_ids"].tolist() for b in resumed] == [b["input_ids"].tolist() for b in batches]


def test_a_loader_keeps_other_dtypes_and_features():
    (batch,) = fb.Blocks([np.ones((3, 2), "f4"), np.zeros((1, 2), "f4")], 2).loader(2)
    assert (batch["input_ids"].shape, batch["input_ids"].dtype) == ((2, 2, 2), np.float32)
    assert batch["position_ids"].tolist() == [[0, 1], [0, 0]]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        ({"size": 0}, ValueError),
        ({"size": 2.0}, TypeError),
        ({"size": 2**63}, ValueError),
        ({"overlap": 2}, ValueError),
        ({"overlap": -1}, ValueError),
        ({"seed": -1}, ValueError),
        ({"epoch": "1"}, TypeError),
        ({"rows": None}, TypeError),
    ],
)
def test_bad_arguments_are_named(options, error):
    with pytest.raises(error, match=next(iter(options))):
        fb.Blocks(**{"rows": [[1, 2, 3]], "size": 2} | options)


@pytest.mark.parametrize("index", [2, -3, 2**62, -(2**63)])
def test_a_block_out_of_range_is_an_index_error(index):
    b = fb.Blocks([[1, 2, 3, 4, 5]], 2)
    for call in (b.__getitem__, lambda i: b.take([0, i]), lambda i: b.flatten([i])):
        with pytest.raises(IndexError, match=f"block {index} is out of range: there are 2"):
            call(index)
