"""One good call of every public function and method, and a walk that spoils each argument in turn.

`python -m tests.public_calls PREFIX` prints what goes wrong, and a crash or a hang ends it.
"""

import faulthandler
import inspect
import itertools
import os
import re
import resource
import signal
import sys
import tempfile
import warnings
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import fastbatch as fb

MEMORY_CAP = 6 * 2**30
CPU_SECONDS = 20
# A call that first fills this much of the cap did not refuse its input at once.
GROWTH_CAP_KB = 2**19
CLEAR_ERRORS = (TypeError, ValueError, IndexError, KeyError, OSError, MemoryError)
# What Python, Cython or our own inner layers say when no check came first.
OBSCURE = re.compile(
    "has incorrect type|an integer is required|expected a contiguous|Cannot convert|truth value"
    "|not supported between|unsupported operand|too large to convert|object cannot be interpreted"
    "|is not iterable|has no len|not subscriptable|unhashable|bad operand|not callable"
)
LENGTHS, ROWS = [3, 0, 2, 5], [[1, 2, 3], [], [4, 5], [6, 7, 8, 9, 10]]


def bad_values():
    loop = []
    loop.append(loop)
    return [
        *(None, "text", b"bytes", 1.5, float("nan"), True, object(), {"a": None}, {1}, loop),
        *(-1, 2**40, 2**63 - 1, 2**63, -(2**63), 10**30, [2**62] * 4, [-1] * 4, range(10**15)),
        *(0, "", [], [[]], {}, [None], [[1], 2], np.array(1), np.empty(0), np.empty((0, 0), int)),
        *(np.ones((4, 2)), np.full(4, 2**64 - 1, np.uint64), np.array(["a"] * 4, object)),
    ]


def public_callables():
    """Every public function, class and method, by dotted name."""
    found = {name: getattr(fb, name) for name in fb.__all__}
    for name, owner in list(found.items()):
        if inspect.isclass(owner):
            members = inspect.getmembers(owner, inspect.isroutine)
            inherited = dir(tuple) if issubclass(owner, tuple) else ()
            found |= {f"{name}.{m}": f for m, f in members if m[0] != "_" and m not in inherited}
    return found


def owners():
    """For each class, how to make the instance whose methods are called."""

    class Rows(fb.Data):
        def get_one(self, idx):
            return {"x": idx}

    def corpus():
        with fb.CorpusWriter(path := tempfile.mkdtemp(dir=".") + "/corpus", "u2") as writer:
            writer.append(ROWS)
        return fb.Corpus.open(path)

    def sampler():
        return fb.BatchSampler(fb.cluster, LENGTHS, max_tokens=8)

    return {
        "BatchSampler": sampler,
        "Blocks": lambda: fb.Blocks(ROWS, 2),
        "CachedDataset": lambda: fb.CachedDataset("abc"),
        "Corpus": corpus,
        "CorpusWriter": lambda: fb.CorpusWriter(tempfile.mkdtemp(dir=".") + "/corpus", "u2"),
        "Data": Rows,
        "DataSet": lambda: fb.DataSet({"x": ROWS, "p": fb.pad(ROWS)}, "train", length_key="x"),
        "LazyPermutation": lambda: fb.LazyPermutation(2000, 0),
        "Loader": lambda: fb.Loader(repr, sampler()),
        "Plan": lambda: fb.cluster(LENGTHS, 2, seed=0),
        "Ragged": lambda: fb.Ragged.from_rows(ROWS),
        "Windows": lambda: fb.Windows([[1] * 9, [2] * 9], 2),
    }


def good_arguments():
    """Arguments that work, for each callable that takes any. Defaults are spoiled too."""
    make = owners()
    Path("text.txt").write_text("one\ntwo\n")
    make["Plan"]().save("plan")
    corpus, state = make["Corpus"]().path, make["BatchSampler"]().state_dict()
    seeded = {"seed": 0}
    return {
        "BatchSampler": {"planner": fb.cluster, "lengths": LENGTHS, "batch_size": 2},
        "BatchSampler.load_state_dict": {"state": state},
        "BatchSampler.set_epoch": {"epoch": 1},
        "Blocks": {"rows": ROWS, "size": 2, **seeded},
        "Blocks.batches": {"batch_size": 2, **seeded},
        "Blocks.take": {"indices": [0]},
        "CachedDataset": {"samples": "abc"},
        "CachedDataset.get_item": {"key": 0},
        "Corpus": {"path": corpus},
        "Corpus.open": {"path": corpus},
        "Corpus.to_megatron": {"prefix": "megatron", "overwrite": True},
        "CorpusWriter": {"path": "written", "dtype": "u2", "overwrite": True},
        "CorpusWriter.append": {"rows": ROWS},
        "Data.get_by_idxs": {"idxs": [0]},
        "DataSet": {"data": {"x": ROWS}, "data_type": "train"},
        "DataSet.divide": {"integer": 2},
        "DataSet.get_batches": {"batch_size": 2, "shuffle": True},
        "DataSet.get_by_idxs": {"idxs": [0]},
        "DataSet.get_multi_batches": {"batch_size": 2, "num_batches_per_step": 2, "shuffle": True},
        "DataSet.get_one": {"idx": 0},
        "DataSet.iter_plan": {"plan": fb.group(4, 2)},
        "DataSet.pad": {"key": "x"},
        "DataSet.set_data": {"data": {"x": ROWS}},
        "DataSet.unpad": {"key": "p", "fill": 0},
        "DataSet.windows": {"key": "x", "size": 2},
        "DatasetOptions": {"data_buffer_size": 1, "num_workers": 1, "shuffle": fb.Sequential()},
        "LazyPermutation": {"n": 5, **seeded},
        "LazyPermutation.take": {"positions": [0]},
        "Loader": {"fetch": repr, "sampler": make["BatchSampler"]()},
        "Loader.load_state_dict": {"state": state},
        "Loader.set_epoch": {"epoch": 1},
        "Plan": {"indices": [0, 1, 2, 3], "offsets": [0, 1, 2, 3, 4]},
        "Plan.load": {"path": "plan"},
        "Plan.restore": {"outputs": list("abcd")},
        "Plan.save": {"path": "saved"},
        "Plan.shard": {"rank": 0, "world_size": 2},
        "Plan.shuffle": seeded,
        "Plan.stats": {"lengths": LENGTHS},
        "Ragged": {"values": [1, 2, 3, 4], "offsets": [0, 4]},
        "Ragged.from_arrow": {"array": make["Ragged"]().__arrow_array__()},
        "Ragged.from_lengths": {"values": [1, 2, 3, 4], "lengths": [4]},
        "Ragged.from_rows": {"rows": ROWS},
        "Ragged.split": {"max_length": 2},
        "Ragged.take": {"indices": [0]},
        "Shuffle": seeded,
        "Windows": {"series": ROWS, "size": 2, "targets": ROWS},
        "Windows.batches": {"batch_size": 2, **seeded},
        "Windows.from_table": {"table": table(), "size": 2, "by": "id", "features": ["x"]},
        "Windows.locate": {"i": 0},
        "Windows.split": {"fractions": (0.5, 0.5)},
        "Windows.take": {"indices": [0]},
        "argsort": {"lengths": LENGTHS, **seeded},
        "blend": {"sizes": [2, 3, 4, 5], "weights": [1, 1, 1, 1], "n": 4, **seeded},
        "bucket": {"lengths": LENGTHS, "buckets": 2, "batch_size": 2, **seeded},
        "bucket_boundaries": {"lengths": LENGTHS, "num_buckets": 2},
        "cluster": {"lengths": LENGTHS, "batch_size": 2, **seeded},
        "dataset_opts": {"num_workers": 2},
        "flatten": {"rows": ROWS},
        "group": {"indices": 4, "batch_size": 2, **seeded},
        "grouper": {"iterable": "abc", "n": 2},
        "index": {"nested": ROWS, "path": [0, 1]},
        "pack": {"lengths": LENGTHS, "max_tokens": 8, **seeded},
        "pad": {"rows": ROWS},
        "permutation": {"n": 4, **seeded},
        "prepare": {"inputs": "text.txt", "out": "prepared", "workers": 1, "overwrite": True},
        "set_num_threads": {"n": 1},
        "stream_from_map": {"options": fb.dataset_opts(1), "dataset": ["a", "b"]},
        "unpad": {"padded": fb.pad(ROWS), "lengths": LENGTHS},
        "window_starts": {"lengths": LENGTHS, "size": 2},
    }


# Records that check nothing, and interfaces that users implement.
NOTHING_TO_SPOIL = ("Flat", "PlanStats", "MapDataset", "Data.get_one")


def table():
    import pyarrow

    return pyarrow.table({"id": [1, 1, 1], "x": [1.0, 2.0, 3.0]})


def parameters_of(function):
    found = inspect.signature(function).parameters.values()
    return [p.name for p in found if p.name != "self" and p.kind is not p.VAR_KEYWORD]


def use(result):
    """Much is checked only at first use."""
    if hasattr(result, "__enter__"):
        with result as entered:
            use(entered[0] if isinstance(entered, tuple) else None)
    elif isinstance(result, (Iterator, fb.BatchSampler, fb.Loader)):
        list(itertools.islice(result, 2))


def call(name, arguments):
    owner, _, method = name.partition(".")
    function = getattr(owners()[owner](), method) if method else getattr(fb, name)
    arguments = dict(arguments)
    spread = arguments.pop("fractions", ())
    use(function(*(spread if isinstance(spread, tuple) else [spread]), **arguments))


def peak_kb():
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
    return peak // 1024 if sys.platform == "darwin" else peak


def walk(prefix):
    good, faults = good_arguments(), 0
    for name, function in public_callables().items():
        if not name.startswith(prefix) or name.startswith(NOTHING_TO_SPOIL):
            continue
        for parameter in parameters_of(function):
            call(name, good.get(name, {}))
            for value in bad_values():
                attempt = f"{name}({parameter}={' '.join(repr(value).split()):.40})"
                Path("attempt").write_text(attempt)
                signal.setitimer(signal.ITIMER_PROF, CPU_SECONDS)
                peak = peak_kb()
                try:
                    call(name, good.get(name, {}) | {parameter: value})
                except Exception as error:
                    if not is_clear(name, error):
                        print(f"{attempt}: {error!r:.200}", flush=True)
                        faults += 1
                if peak_kb() - peak > GROWTH_CAP_KB:
                    print(f"{attempt}: took {peak_kb() - peak} kB", flush=True)
                    faults += 1
    return faults


def is_clear(name, error):
    if name == "index":  # defined as plain indexing, whose errors it passes on
        return isinstance(error, CLEAR_ERRORS)
    classic = name == "grouper" and isinstance(error, AssertionError)
    return (classic or isinstance(error, CLEAR_ERRORS)) and not OBSCURE.search(str(error))


if __name__ == "__main__":
    faulthandler.enable()
    warnings.simplefilter("ignore")
    if "FASTBATCH_SANITIZER" not in os.environ:  # which reserves terabytes, and has its own cap
        resource.setrlimit(resource.RLIMIT_AS, (MEMORY_CAP, MEMORY_CAP))
    sys.exit(min(walk(sys.argv[1]), 1))
