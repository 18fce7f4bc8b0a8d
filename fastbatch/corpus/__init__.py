"""Corpora on disk: prepared from raw text, or written row by row, and read through memory maps."""

from fastbatch.corpus.preparation import prepare
from fastbatch.corpus.store import Corpus
from fastbatch.corpus.writer import CorpusWriter

__all__ = ["Corpus", "CorpusWriter", "prepare"]
