"""The classic `grouper`, `index`, `Data` and `get_batches`, which move Python objects."""

from fastbatch.classic.data import Data
from fastbatch.classic.groups import batched, grouper, index

__all__ = ["Data", "batched", "grouper", "index"]
