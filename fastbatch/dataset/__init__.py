"""`DataSet`: a table's rows, views of them, and their batches."""

from fastbatch.dataset.dataset import DataSet, IndexedDataSet

__all__ = ["DataSet", "IndexedDataSet"]
