"""Turns variable-length data into training batches.

>>> import fastbatch as fb
>>> data = fb.DataSet.open({"tokens": [[1, 2, 3], [4], [5, 6]], "label": [0, 1, 0]})
>>> for batch in data.loader(batch_size=2):
...     print(batch["tokens"].tolist(), batch["label"].tolist())
[[1, 2, 3], [4, 0, 0]] [0, 1]
[[5, 6]] [0]

Where to go next:

- `DataSet.open` reads a table or files, and `DataSet.loader` gives padded or packed batches.
- `prepare` tokenizes text or chats into a corpus on disk.
- `Blocks` and `Mixture` cut corpora into blocks for pre-training.
- `Windows` slides windows over time series.
- `cluster`, `bucket` and `pack` plan batches from lengths alone; `pad` and `flatten` build them.
"""

import importlib
from typing import TYPE_CHECKING

try:
    # Until it is built, `fastbatch._core` is only the folder of sources, which has no names.
    from fastbatch._core import MAX_THREADS as _MAX_THREADS  # noqa: F401
except ImportError as error:
    if error.name != "fastbatch._core":
        raise
    raise ImportError(
        f"the compiled core is missing from {__path__[0]}. In a checkout, run `make build` and "
        "use .venv/bin/python; to use an installed fastbatch, run Python from another folder"
    ) from None

from fastbatch.arrays.batching import cluster, group
from fastbatch.arrays.bucketing import bucket, bucket_boundaries
from fastbatch.arrays.flattening import Flat, PaddedFlat, flatten
from fastbatch.arrays.order import LazyPermutation, argsort, permutation
from fastbatch.arrays.packing import balance, pack
from fastbatch.arrays.padding import pad, unpad
from fastbatch.arrays.plan import Plan, PlanStats
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.threads import get_num_threads, set_num_threads
from fastbatch.classic import Data, batched, grouper, index
from fastbatch.dataset import DataSet, IndexedDataSet

__version__ = "0.2.0"

__all__ = [
    "BatchSampler", "Blocks", "BufferedSampler", "CachedDataset", "Corpus", "CorpusWriter", "Data",
    "DataSet", "DatasetOptions", "Flat", "IndexedDataSet", "LazyPermutation", "Loader",
    "MapDataset", "Mixture", "PaddedFlat", "Plan", "PlanStats", "Ragged", "Sequential", "Shuffle",
    "Windows",
    "argsort", "balance", "batch_stream", "batched", "blend", "bucket", "bucket_boundaries",
    "cluster", "dataset_opts", "flatten", "get_num_threads", "group", "grouper", "index", "pack",
    "pad", "permutation", "prepare", "set_num_threads", "stream_from_map", "unpad", "window_starts",
]  # fmt: skip

if TYPE_CHECKING:
    from fastbatch.loading import (
        BatchSampler,
        BufferedSampler,
        CachedDataset,
        DatasetOptions,
        Loader,
        MapDataset,
        Sequential,
        Shuffle,
        batch_stream,
        blend,
        dataset_opts,
        stream_from_map,
    )
    from fastbatch.preparing import prepare
    from fastbatch.series import Windows, window_starts
    from fastbatch.store import Corpus, CorpusWriter
    from fastbatch.tokens import Blocks, Mixture
else:
    # These layers load at first use, which keeps the import short. Other names are in `loading`.
    _LAYERS = {
        "Blocks": "tokens",
        "Corpus": "store",
        "CorpusWriter": "store",
        "Mixture": "tokens",
        "Windows": "series",
        "prepare": "preparing",
        "window_starts": "series",
    }

    def __getattr__(name: str) -> object:
        if name == "integrations":
            return importlib.import_module("fastbatch.integrations")
        if name not in __all__:
            raise AttributeError(f"module 'fastbatch' has no attribute {name!r}")
        layer = importlib.import_module(f"fastbatch.{_LAYERS.get(name, 'loading')}")
        value = globals()[name] = getattr(layer, name)
        return value

    def __dir__() -> list[str]:
        return sorted({*globals(), *__all__})
