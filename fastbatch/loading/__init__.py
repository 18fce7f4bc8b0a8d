"""Feeds training loops: samplers that shard and resume, and ordered streaming."""

from fastbatch.loading.blending import blend
from fastbatch.loading.datasets import CachedDataset, MapDataset
from fastbatch.loading.loader import Loader
from fastbatch.loading.sampler import BatchSampler, BufferedSampler
from fastbatch.loading.stream_batches import batch_stream
from fastbatch.loading.streaming import (
    DatasetOptions,
    Sequential,
    Shuffle,
    dataset_opts,
    stream_from_map,
)

__all__ = [
    "BatchSampler",
    "BufferedSampler",
    "CachedDataset",
    "DatasetOptions",
    "Loader",
    "MapDataset",
    "Sequential",
    "Shuffle",
    "batch_stream",
    "blend",
    "dataset_opts",
    "stream_from_map",
]
