"""Samplers: one rank's batches, epoch after epoch, from a position that can be saved."""

from fastbatch.loading.sampler import packs  # noqa: F401  (a state may name its planner)
from fastbatch.loading.sampler.buffered import BufferedSampler
from fastbatch.loading.sampler.protocol import Sampler
from fastbatch.loading.sampler.sampler import BatchSampler

__all__ = ["BatchSampler", "BufferedSampler", "Sampler"]
