"""Rows laid end to end and cut into blocks of one size, from one source or a mixture."""

from fastbatch.tokens.blocks import Blocks
from fastbatch.tokens.mixture import Mixture

__all__ = ["Blocks", "Mixture"]
