"""Feeds training loops: samplers that shard and resume, and ordered streaming."""

from fastbatch.pipeline.blending import blend
from fastbatch.pipeline.datasets import CachedDataset, MapDataset
from fastbatch.pipeline.loader import Loader
from fastbatch.pipeline.sampler import BatchSampler
from fastbatch.pipeline.streaming import (
    DatasetOptions,
    Sequential,
    Shuffle,
    dataset_opts,
    stream_from_map,
)

__all__ = [
    "BatchSampler",
    "CachedDataset",
    "DatasetOptions",
    "Loader",
    "MapDataset",
    "Sequential",
    "Shuffle",
    "blend",
    "dataset_opts",
    "stream_from_map",
]
