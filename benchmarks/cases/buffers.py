"""Planning a buffer at a time: a billion rows, and streams."""

import functools
import itertools
import time

import numpy as np

import fastbatch as fb
from benchmarks.case import EXACT, Figure, Peer, Race, Setting, case
from benchmarks.lengths import WIKIPEDIA_ROWS, wikipedia
from benchmarks.memory import with_peak
from fastbatch.loading.order import Position
from fastbatch.loading.state import Progress, ReplayPoint

BUFFER = 100_000


@case("buffered/billion", "Any size")
def billion(setting: Setting):
    rows, path = setting.size(10**9), setting.scratch / "lengths.u16"
    some = wikipedia(setting, min(rows, WIKIPEDIA_ROWS))[0].astype(np.uint16)
    with path.open("wb") as file:
        for start in range(0, rows, len(some)):
            file.write(some[: rows - start])

    def sampler(lengths=None):
        lengths = np.memmap(path, np.uint16, "r") if lengths is None else lengths
        return fb.BufferedSampler(fb.pack, lengths, BUFFER, rank=3, world_size=64, max_tokens=512)

    def first_batch(lengths, state):
        started, resumed = time.perf_counter(), sampler(lengths)
        if state:
            resumed.load_state_dict(state)
        return next(iter(resumed)), time.perf_counter() - started

    # Training up to there would take minutes, so the sampler that saves is put at that buffer.
    saving = sampler()
    saving._seek(Position(0, Progress(point=ReplayPoint(rows // BUFFER * 9 // 10))))
    batches = iter(saving)
    list(itertools.islice(batches, 1000))
    positions = {"the first batch": (None, next(iter(sampler())))}
    positions["a resume at 90%"] = saving.state_dict(), next(batches)
    figures = []
    for name, (state, expected) in positions.items():
        call = functools.partial(first_batch, np.memmap(path, np.uint16, "r"), state)
        (batch, seconds), with_file = with_peak(call)
        # The second time the file's pages are mapped already, so what is left is the process's own.
        own = with_peak(call)[1]
        assert batch == expected
        label = f"BufferedSampler(pack), {rows:,} mapped lengths, rank 3 of 64: {name}"
        figures.append(Figure(label, seconds, "s", "under 1 s", seconds < 1))
        if own is not None:
            figures.append(
                Figure(f"{name}: its own memory", own / 1e6, "MB", "under 200 MB", own < 2e8)
            )
            figures.append(
                Figure("  with the shared page cache that it maps", with_file / 1e6, "MB")
            )
    return figures


@case("buffered/quality", "Any size")
def quality(setting: Setting):
    lengths, described = wikipedia(setting, setting.size(WIKIPEDIA_ROWS))
    sampler = fb.BufferedSampler(fb.pack, lengths, BUFFER, rank=3, world_size=64, max_tokens=512)
    more = 100 * (64 * len(sampler) / len(fb.pack(lengths, 512)) - 1)
    label = f"packs from buffers of {BUFFER:,} on 64 ranks, beyond best fit over all {described}"
    lengths = lengths[:200_000].tolist()
    packs = sum(1 for _ in fb.batch_stream(fb.pack, lengths, 1000, length=int, max_tokens=512))
    full = 100 * sum(lengths) / (512 * packs)
    return [
        Figure(label, more, "%", "under 0.1%", more < 0.1),
        Figure(
            "batch_stream(pack), buffers of 1,000",
            full,
            "% full",
            "99.5%",
            full >= 99.5,
            digits=EXACT,
        ),
    ]


@case("buffered/randomness", "Any size", by_default=False)
def randomness(setting: Setting):
    """How well batches of 256 mix a corpus whose first tenth is a domain of its own."""
    rows, figures = setting.size(10_000_000), []
    samplers = {"a whole shuffle": fb.BatchSampler(fb.group, rows, batch_size=256)}
    for buffer in (10_000, BUFFER, 1_000_000):
        sampler = fb.BufferedSampler(fb.group, rows, buffer, batch_size=256)
        samplers[f"buffers of {buffer:,}"] = sampler
    for name, sampler in samplers.items():
        batches = np.sort([batch for batch in sampler if len(batch) == 256])
        spread = 100 * (batches < rows // 10).mean(axis=1).std()
        neighbours = 100 * (np.diff(batches) == 1).mean()
        figures.append(
            Figure(f"{name}: the deviation of the domain's share", spread, "points", digits=EXACT)
        )
        figures.append(Figure(f"{name}: rows in a batch with the next row", neighbours, "%"))
    return figures


@case("batch_stream", "Any size", target=10)
def stream(setting: Setting):
    """From a stream of token arrays to packs with segment ids and positions."""
    lengths, described = wikipedia(setting, setting.size(20_000))
    items = [np.full(length, 1 + row % 9, np.int32) for row, length in enumerate(lengths)]

    def ours():
        packs = fb.batch_stream(fb.pack, iter(items), 1000, max_tokens=512)
        return [fb.flatten(pack, length=512).values for pack in packs]

    def grain_first_fit():
        import grain

        records = grain.MapDataset.source([{"ids": item} for item in items])
        source = records.to_iter_dataset(grain.ReadOptions(num_threads=0, prefetch_buffer_size=0))
        packs = grain.experimental.FirstFitPackIterDataset(
            source, length_struct={"ids": 512}, num_packing_bins=1024
        )
        return lambda: [pack["ids"] for pack in packs]

    def same_tokens(ours, theirs):
        counts = (np.bincount(np.concatenate(packs))[1:] for packs in (ours, theirs))
        return np.array_equal(*counts)

    peer = Peer("Grain's first fit, 1,024 open bins", grain_first_fit, "grain", same_tokens)
    return Race(f"{described}, buffers of 1,000", ours, [peer])
