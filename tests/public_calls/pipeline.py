import fastbatch as fb
from tests.public_calls import values as v
from tests.public_calls.values import LENGTHS


def sampler():
    return fb.BatchSampler(fb.cluster, LENGTHS, max_tokens=8)


def buffered():
    return fb.BufferedSampler(fb.cluster, LENGTHS, 2, max_tokens=8)


OWNERS = {
    "BufferedSampler": buffered,
    "BatchSampler": sampler,
    "CachedDataset": lambda: fb.CachedDataset("abc"),
    "Loader": lambda: fb.Loader(repr, sampler()),
}


def good_arguments():
    state = sampler().state_dict()
    return {
        "BatchSampler": {"planner": fb.cluster, "lengths": LENGTHS, "batch_size": 2},
        "BatchSampler.load_state_dict": {"state": state},
        "BatchSampler.set_epoch": {"epoch": 1},
        "BufferedSampler": {
            "planner": fb.cluster,
            "lengths": LENGTHS,
            "buffer": 2,
            "batch_size": 2,
        },
        "BufferedSampler.load_state_dict": {"state": buffered().state_dict()},
        "BufferedSampler.set_epoch": {"epoch": 1},
        "batch_stream": {"planner": fb.cluster, "items": ["ab"], "buffer": 2, "batch_size": 2},
        "CachedDataset": {"samples": "abc"},
        "CachedDataset.get_item": {"key": 0},
        "DatasetOptions": {"data_buffer_size": 1, "num_workers": 1, "shuffle": fb.Sequential()},
        "Loader": {"fetch": repr, "sampler": sampler()},
        "Loader.load_state_dict": {"state": state},
        "Loader.set_epoch": {"epoch": 1},
        "Shuffle": {"seed": 0},
        "blend": {"sizes": [2, 3, 4, 5], "weights": [1, 1, 1, 1], "n": 4, "seed": 0},
        "dataset_opts": {"num_workers": 2},
        "stream_from_map": {"options": fb.dataset_opts(1), "dataset": ["a", "b"]},
    }


ACCEPTED = {
    "BufferedSampler": {"buffer": v.POSITIVE, "lengths": v.USUALLY_ACCEPTED["lengths"] | v.ZERO},
    "BufferedSampler.load_state_dict": {"replan": v.FLAG},
    "BufferedSampler.state_dict": {"consumed": v.ZERO},
    "BufferedSampler.step_tokens": {"labels": v.FLAG},
    # The items are read only by a loop.
    "batch_stream": {"items": v.COLLECTIONS, "buffer": v.POSITIVE},
    "BatchSampler.load_state_dict": {"replan": v.FLAG},
    "BatchSampler.state_dict": {"consumed": v.ZERO},
    "BatchSampler.step_tokens": {"labels": v.FLAG},
    "CachedDataset": {"samples": v.ITERABLES},
    "CachedDataset.get_item": {"key": v.COUNT | v.NEGATIVE},
    "DatasetOptions": {"data_buffer_size": v.POSITIVE},
    # A batch is whatever the sampler yields, and only `fetch` reads it.
    "Loader": {"sampler": v.COLLECTIONS, "prefetch": v.POSITIVE},
    "Loader.load_state_dict": {"replan": v.FLAG},
    "Loader.state_dict": {"consumed": v.ZERO},
    "Loader.step_tokens": {"labels": v.FLAG},
    "blend": {
        "sizes": v.HUGE_ITEMS,
        "weights": v.HUGE_ITEMS | v.UINT64_ITEMS,
        "n": v.COUNT,
        "start": v.COUNT,
    },
    "stream_from_map": {"dataset": v.COLLECTIONS},
}
