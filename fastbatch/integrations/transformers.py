"""Padded and packed batches for Hugging Face models and their `Trainer`."""

from fastbatch.integrations.collator import Collator
from fastbatch.integrations.packing_check import check_packing
from fastbatch.integrations.trainer import BatchSamplerMixin

__all__ = ["BatchSamplerMixin", "Collator", "check_packing"]
