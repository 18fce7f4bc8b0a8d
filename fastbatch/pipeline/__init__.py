"""Feeds training loops: samplers that shard and resume, and ordered streaming."""

from fastbatch.pipeline.sampler import BatchSampler

__all__ = ["BatchSampler"]
