"""Corpora on disk: written row by row, and read through memory maps."""

from fastbatch.store.corpus import Corpus, check_vocabularies, stored_columns
from fastbatch.store.writer import CorpusWriter

__all__ = ["Corpus", "CorpusWriter", "check_vocabularies", "stored_columns"]
