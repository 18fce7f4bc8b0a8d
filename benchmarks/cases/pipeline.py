"""Streaming, resuming, blending, and how evenly a step's work falls on the ranks."""

import collections
import functools
import importlib.machinery
import importlib.metadata
import importlib.util
import itertools
import statistics
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case
from benchmarks.lengths import WIKIPEDIA_ROWS, read_lengths, wikipedia
from benchmarks.measure import shuffled_rounds


def streamed(dataset, workers):
    with fb.stream_from_map(fb.dataset_opts(workers), dataset) as (samples, _):
        return list(samples)


def stream_race(workers, usual, setting: Setting):
    """Both sides keep as many samples in flight, which decides how often a thread must wake."""
    samples = list(range(setting.size(usual)))
    most = workers * fb.dataset_opts(workers).data_buffer_size

    def pooled():
        with ThreadPoolExecutor(workers) as pool:
            ahead, results = collections.deque(), []
            for key in range(len(samples)):
                if len(ahead) == most:
                    results.append(ahead.popleft().result())
                ahead.append(pool.submit(samples.__getitem__, key))
            return results + [future.result() for future in ahead]

    peer = Peer(f"ThreadPoolExecutor with the same prefetch of {most}", lambda: pooled)
    described = f"{len(samples):,} trivial samples, dataset_opts({workers})"
    return Race(described, lambda: streamed(samples, workers), [peer])


for workers in (1, 2, 8):
    case(f"stream/workers={workers}", "Scale", target=1)(
        functools.partial(stream_race, workers, 3000)
    )
for count in (32, 1000):
    case(f"stream/{count}", "Small inputs", target=1)(functools.partial(stream_race, 2, count))


@case("stream/unbounded", "Scale")
def stream_against_unbounded(setting: Setting):
    samples = list(range(setting.size(3000)))

    def pooled():
        with ThreadPoolExecutor(1) as pool:
            return list(pool.map(samples.__getitem__, range(len(samples))))

    peer = Peer("ThreadPoolExecutor.map, which does not bound its prefetch", lambda: pooled)
    described = f"{len(samples):,} trivial samples, dataset_opts(1)"
    return Race(described, lambda: streamed(samples, 1), [peer])


class Slow(list):
    def __getitem__(self, key):
        time.sleep(0.001)
        return key


@case("stream/waits", "Scale", target=7)
def stream_with_waits(setting: Setting):
    dataset = Slow(range(setting.size(400)))
    one = Peer("the same with one worker", lambda: lambda: streamed(dataset, 1))
    described = f"{len(dataset):,} samples that each wait 1 ms, 8 workers"
    return Race(described, lambda: streamed(dataset, 8), [one])


def seconds_of(call):
    start = time.perf_counter()
    call()
    return time.perf_counter() - start


@case("resume", "Scale")
def resume(setting: Setting):
    """From a new sampler to its first batch, against making that epoch's plan."""
    lengths, described = wikipedia(setting, setting.size(WIKIPEDIA_ROWS))

    def sampler(world_size, state=None):
        made = fb.BatchSampler(fb.cluster, lengths, max_tokens=16384, rank=0, world_size=world_size)
        if state:
            made.load_state_dict(state)
        return made

    def run(world_size, share, state=None):
        """The state after `share` of what is left, and the batch that comes next."""
        running = sampler(world_size, state)
        batches = iter(running)
        for _ in itertools.islice(batches, int(running.remaining * share)):
            pass
        return running.state_dict(), next(batches)

    plan_epoch = functools.partial(fb.cluster, lengths, max_tokens=16384, seed=0)
    positions = {f"at {share:.0%}": run(8, share) for share in (0, 0.5, 0.99)}
    positions["after 8, 6 and 8 ranks"] = run(8, 0.3, run(6, 0.3, run(8, 0.3)[0])[0])
    figures = []
    for label, (state, expected) in positions.items():

        def first_batch(state=state, expected=expected):
            assert next(iter(sampler(8, state))) == expected

        calls = {"resume": first_batch, "plan": plan_epoch}
        timings = {name: functools.partial(seconds_of, call) for name, call in calls.items()}
        ratio = statistics.median(t["resume"] / t["plan"] for t in shuffled_rounds(timings, 5))
        label = f"resume {label}, {described}"
        figures.append(Figure(label, ratio, "× one plan", "1", ratio <= 1))
    return figures


def idle_share(plan, lengths, world_size):
    """The share of the ranks' time spent waiting for a step's largest padded batch."""
    parts = [plan.shard(rank, world_size) for rank in range(world_size)]
    slots = np.array(
        [
            part.sizes * np.maximum.reduceat(lengths[part.indices], part.offsets[:-1])
            for part in parts
        ]
    )
    return 1 - slots.mean(axis=0).sum() / slots.max(axis=0).sum()


@case("shard/balance", "Scale", by_default=False)
def shard_balance(setting: Setting):
    if setting.data is None:
        sets = {"synthetic": (wikipedia(setting, setting.size(100_000))[0], 16384)}
    else:
        sets = {
            "Wikipedia": (read_lengths(setting.data, "wikipedia_512.csv"), 16384),
            "SQuAD": (read_lengths(setting.data, "squad_384.csv"), 8192),
            "OpenChat": (read_lengths(setting.data, "openchat.txt"), 16384),
            "LibriSpeech": (read_lengths(setting.data, "librispeech_samples.txt"), 3_200_000),
        }
    figures = []
    for name, (lengths, budget) in sets.items():
        for option, value in {"batch_size": 32, "max_tokens": budget}.items():
            plan = fb.cluster(lengths, seed=0, **{option: value})
            in_turn = fb.Plan(plan.indices, plan.offsets)
            for how, dealt in {"dealt in turn": in_turn, "balanced": plan}.items():
                label = f"{name}, {option}={value}, 8 ranks, {how}"
                figures.append(Figure(label, 100 * idle_share(dealt, lengths, 8), "% idle"))
    return figures


def megatron_helpers():
    """Megatron's compiled helpers alone: its package imports much that they do not need."""
    folder = importlib.metadata.distribution("megatron-core").locate_file("megatron/core/datasets")
    spec = importlib.machinery.PathFinder.find_spec("helpers_cpp", [str(folder)])
    module = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(module)
    return module


def blend_race(sources, usual, setting: Setting):
    n, generator = setting.size(usual), np.random.default_rng(0)
    weights, sizes = generator.dirichlet(np.ones(sources)), np.full(sources, n)

    def megatron():
        build = megatron_helpers().build_blending_indices

        def run():
            source, row = np.empty(n, np.int16), np.empty(n, np.int64)
            build(source, row, weights, sources, n, False)
            return source, row

        return run

    def at_random():
        source = generator.choice(sources, n, p=weights)
        return source, generator.integers(sizes[source])

    def within(draws, ours, theirs):
        counts = [np.bincount(source, minlength=sources) for source, _ in (ours, theirs)]
        return np.abs(counts[0] - counts[1]).max() <= draws

    peers = [
        Peer(
            "Megatron's build_blending_indices, which checks nothing",
            megatron,
            "megatron-core",
            functools.partial(within, 5),
        ),
        Peer(
            "NumPy choice and integers, which only keep the weights on average",
            lambda: at_random,
            "numpy",
            functools.partial(within, 3 * n**0.5),
        ),
    ]
    return Race(f"{n:,} draws from {sources} sources", lambda: fb.blend(sizes, weights, n), peers)


case("blend/sources=4", "Planning", target=1, goal=2, equal_threads=True)(
    functools.partial(blend_race, 4, 1_000_000)
)
case("blend/sources=256", "Planning")(functools.partial(blend_race, 256, 1_000_000))
for count in (32, 1000):
    case(f"blend/{count}", "Small inputs", target=1.1)(functools.partial(blend_race, 4, count))
