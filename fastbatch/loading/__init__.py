"""Feeds training loops: samplers that shard and resume, and ordered streaming."""

from fastbatch.loading.batch_samplers import BatchSampler, BufferedSampler
from fastbatch.loading.blending import blend
from fastbatch.loading.buffered import BufferedOrder
from fastbatch.loading.datasets import CachedDataset, MapDataset
from fastbatch.loading.loader import Loader, make_loader
from fastbatch.loading.order import RowSource
from fastbatch.loading.planned import PlannedOrder
from fastbatch.loading.planner import pack_steps
from fastbatch.loading.sampler import Sampler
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
    "BufferedOrder",
    "BufferedSampler",
    "CachedDataset",
    "DatasetOptions",
    "Loader",
    "MapDataset",
    "PlannedOrder",
    "RowSource",
    "Sampler",
    "Sequential",
    "Shuffle",
    "batch_stream",
    "blend",
    "dataset_opts",
    "make_loader",
    "pack_steps",
    "stream_from_map",
]
