"""Turns variable-length data into training batches."""

import importlib
from typing import Any

__version__ = "0.1.0"

_MODULES = {
    "arrays.ragged": "Ragged",
    "arrays.plan": "Plan PlanStats",
    "arrays.threads": "set_num_threads get_num_threads",
    "arrays.order": "permutation LazyPermutation argsort",
    "arrays.batching": "group cluster",
    "arrays.bucketing": "bucket bucket_boundaries",
    "arrays.packing": "pack",
    "arrays.padding": "pad unpad",
    "arrays.flattening": "flatten Flat",
    "arrays.windows": "window_starts Windows",
    "arrays.blocks": "Blocks",
    "dataset": "grouper index Data DataSet",
    "pipeline": "MapDataset CachedDataset Sequential Shuffle DatasetOptions dataset_opts "
    "stream_from_map BatchSampler Loader blend",
    "corpus": "Corpus CorpusWriter prepare",
}
_HOMES = {name: module for module, names in _MODULES.items() for name in names.split()}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fastbatch' has no attribute {name!r}")
    value = globals()[name] = getattr(importlib.import_module(f"fastbatch.{_HOMES[name]}"), name)
    return value
