"""Several corpora as one endless sequence of blocks."""

from fastbatch.tokens.mixture.mixture import Mixture

__all__ = ["Mixture"]
