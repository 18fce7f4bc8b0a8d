"""Padding, its removal, and laying rows end to end."""

import collections
import functools
import itertools

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

import fastbatch as fb
from benchmarks.case import Peer, Race, Setting, case, equal, plain_copy
from benchmarks.lengths import wikipedia

SECTION = "Moving data"
BATCH_SIZE = 64
BATCHES = 1000


def token_rows(setting, count, dtype=np.int32):
    lengths, described = wikipedia(setting, count)
    tokens = np.random.default_rng(0).integers(1, 30_000, lengths.sum(), dtype)
    return fb.Ragged.from_lengths(tokens, lengths), f"{described}, {tokens.dtype}"


def shuffled_batches(setting, count=BATCHES, dtype=np.int32):
    count = setting.size(count)
    rows, described = token_rows(setting, count * BATCH_SIZE, dtype)
    batches = list(fb.group(len(rows), BATCH_SIZE, seed=0))
    return rows, batches, f"{described}, {count:,} shuffled batches of {BATCH_SIZE}"


def each(function, *columns):
    """A call that runs `function` on every batch, and drops the results as a trainer would."""
    return lambda: collections.deque(map(function, *columns), maxlen=0)


def batch_peer(name, package, make, ours, *columns, same=equal):
    """The peer whose function of one batch `make` returns."""

    def agrees(*_):
        return all(map(same, map(ours, *columns), map(make(), *columns)))

    return Peer(name, lambda: each(make(), *columns), package, agrees)


def pad_by_loop(rows, dtype, batch):
    chosen = [rows[i] for i in batch.tolist()]
    padded = np.zeros((len(chosen), max(map(len, chosen))), dtype)
    for i, row in enumerate(chosen):
        padded[i, : len(row)] = row
    return padded


def pad_by_windows(rows, dtype):
    """A function that copies a window of the values for each row, and zeroes what overhangs."""
    starts, lengths = rows.offsets[:-1], np.diff(rows.offsets)
    most = lengths.max()
    windows = sliding_window_view(np.pad(rows.values, (0, most)), most)
    # Row n has n ones. As a view, the table stays in the cache.
    masks = sliding_window_view(np.repeat(np.array([1, 0], rows.dtype), most), most)[::-1]

    def pad(batch):
        chosen = lengths[batch]
        width = chosen.max()
        padded = windows[starts[batch], :width]
        padded *= masks[chosen, :width]
        return padded if dtype is None else padded.astype(dtype)

    return pad


def pad_race(rows, held, batches, described, dtype=None, peers=()):
    """We read `rows`; the NumPy loop reads the same rows `held` in a list."""
    ours = functools.partial(fb.pad, rows, dtype=dtype)
    loop = functools.partial(pad_by_loop, held, dtype or held[0].dtype)
    peer = batch_peer("NumPy loop into np.zeros", "numpy", lambda: loop, ours, batches)
    if isinstance(rows, fb.Ragged):
        name = "NumPy sliding_window_view times masks"
        windows = functools.partial(pad_by_windows, rows, dtype)
        peers = [batch_peer(name, "numpy", windows, ours, batches), *peers]
    return Race(described, each(ours, batches), [peer, *peers])


@case("pad", SECTION, target=3, goal=4, equal_threads=True, grows=True)
def pad(setting: Setting):
    rows, batches, described = shuffled_batches(setting)

    def pad_sequence():
        import torch

        tensors = [torch.from_numpy(row) for row in rows]
        join = functools.partial(torch.nn.utils.rnn.pad_sequence, batch_first=True)
        return lambda batch: join([tensors[i] for i in batch.tolist()]).numpy()

    ours = functools.partial(fb.pad, rows)
    by_torch = batch_peer("torch pad_sequence", "torch", pad_sequence, ours, batches)
    race = pad_race(rows, list(rows), batches, described, peers=[by_torch])
    limit = plain_copy(rows.values, rows.values.nbytes // len(batches))
    return Race(race.input, race.ours, race.peers, limit)


@case("pad/widening", SECTION, by_default=False)
def pad_widening(setting: Setting):
    rows, batches, described = shuffled_batches(setting, dtype=np.uint16)
    return pad_race(rows, list(rows), batches, f"{described}, to int64", np.int64)


@case("pad/arrays", SECTION)
def pad_arrays(setting: Setting):
    rows, batches, described = shuffled_batches(setting)
    held = list(rows)
    return pad_race(held, held, batches, f"{described}, from a list of arrays")


@case("pad/lists", SECTION)
def pad_lists(setting: Setting):
    rows, batches, described = shuffled_batches(setting, BATCHES // 10)
    held = rows.tolist()
    return pad_race(held, held, batches, f"{described}, from Python lists", np.int32)


def unpad_race(rows, batches, described):
    padded, masks = zip(*(fb.pad(rows, batch, return_mask=True) for batch in batches))

    def ours(batch, mask):
        return fb.unpad(batch, mask=mask)

    def same(ragged, values):
        return np.array_equal(ragged.values, values)

    select = np.ndarray.__getitem__
    peer = batch_peer("NumPy padded[mask]", "numpy", lambda: select, ours, padded, masks, same=same)
    # The least that can be read is the masks and the tokens.
    read = np.concatenate([rows.values.view(np.uint8), *(mask.ravel() for mask in masks)])
    limit = plain_copy(read, len(read) // len(batches)) if len(batches) > 1 else None
    return Race(described, each(ours, padded, masks), [peer], limit)


@case("unpad", SECTION, target=2, goal=5)
def unpad(setting: Setting):
    return unpad_race(*shuffled_batches(setting))


def flatten_by_numpy(rows, batch):
    chosen = [rows[i] for i in batch.tolist()]
    lengths = np.fromiter(map(len, chosen), np.int64, len(chosen))
    bounds = np.zeros(len(chosen) + 1, np.int32)
    np.cumsum(lengths, out=bounds[1:])
    positions = np.arange(bounds[-1]) - np.repeat(bounds[:-1], lengths)
    segments = np.repeat(np.arange(1, len(chosen) + 1, dtype=np.int32), lengths)
    return np.concatenate(chosen), positions, segments, bounds, lengths.max()


def numpy_flatten_peer(rows, batches):
    theirs = functools.partial(flatten_by_numpy, list(rows))
    ours = functools.partial(fb.flatten, rows)
    name = "NumPy concatenate and repeat"
    return batch_peer(name, "numpy", lambda: theirs, ours, batches)


@case("flatten", SECTION)
def flatten(setting: Setting):
    rows, batches, described = shuffled_batches(setting, BATCHES // 10)
    ours = functools.partial(fb.flatten, rows)

    def collator():
        from transformers import DataCollatorWithFlattening

        collate = DataCollatorWithFlattening(
            return_tensors="np", return_flash_attn_kwargs=True, return_seq_idx=True
        )
        features = [{"input_ids": row} for row in rows.tolist()]
        return lambda batch: collate([features[i] for i in batch.tolist()])

    def same(flat, batch):
        arrays = batch["input_ids"][0], batch["position_ids"][0], batch["seq_idx"][0] + 1
        return equal(flat, (*arrays, batch["cu_seq_lens_q"], batch["max_length_q"]))

    name = "transformers DataCollatorWithFlattening (makes labels too)"
    peers = [
        numpy_flatten_peer(rows, batches),
        batch_peer(name, "transformers", collator, ours, batches, same=same),
    ]
    written = np.ones(rows.values.size * 16, np.uint8)  # a token, its position and its segment
    limit = plain_copy(written, len(written) // len(batches))
    return Race(described, each(ours, batches), peers, limit)


def small_pad(rows, batches, described):
    return pad_race(rows, list(rows), batches, described)


def small_flatten(rows, batches, described):
    ours = functools.partial(fb.flatten, rows)
    return Race(described, each(ours, batches), [numpy_flatten_peer(rows, batches)])


def small(race, count, setting: Setting):
    rows, described = token_rows(setting, count)
    return race(rows, [fb.permutation(count, 0)], f"{described}, one batch")


for count, (name, race) in itertools.product(
    (32, 1000), {"pad": small_pad, "unpad": unpad_race, "flatten": small_flatten}.items()
):
    case(f"{name}/{count}", "Small inputs", target=1)(functools.partial(small, race, count))
