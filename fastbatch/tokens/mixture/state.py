"""The position in a mixture as it is stored: a small dict that survives JSON."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, NamedTuple

from fastbatch._core import as_weight
from fastbatch.arrays.arguments import as_int
from fastbatch.arrays.order import as_seed_part
from fastbatch.loading.blending import MAX_DRAWS
from fastbatch.loading.state import read_checked
from fastbatch.system.stamped import CRC32
from fastbatch.tokens.mixture.sources import Identity

VERSION = 1
_MAX_BLOCKS = 1 << 62


class Tally(NamedTuple):
    """What a source has given: `blocks` in all, and `blended` since any weight last changed."""

    blocks: int
    blended: int
    weight: float
    identity: Identity


class MixtureState(NamedTuple):
    """`sources` also has those that were left out on the way, so that they can come back."""

    seed: int | None
    size: int
    overlap: int
    epoch: int
    steps: int
    sources: dict[str, Tally]


def encode(state: MixtureState) -> dict[str, Any]:
    sources = {name: tally._asdict() for name, tally in sorted(state.sources.items())}
    return CRC32.add({"version": VERSION, **state._asdict(), "sources": sources})


def decode(stored: object) -> MixtureState:
    """The state that `encode` stored. Anything else is a `ValueError`."""
    if isinstance(stored, Mapping) and "legs" in stored:
        raise ValueError("this state is another kind of loader's, not a mixture's")
    return read_checked(stored, "mixture state", (VERSION,), _parse, encode)


def _parse(stored: Mapping[str, Any], version: int) -> MixtureState:
    return MixtureState(
        None if stored["seed"] is None else as_seed_part(stored["seed"], "seed"),
        as_int(stored["size"], "size"),
        as_int(stored["overlap"], "overlap"),
        as_seed_part(stored["epoch"], "epoch"),
        as_int(stored["steps"], "steps", 0, MAX_DRAWS),
        {name: _parse_tally(name, tally) for name, tally in {**stored["sources"]}.items()},
    )


def _parse_tally(name: object, stored: Any) -> Tally:
    if not isinstance(stored, Mapping):
        raise TypeError(f"each source must be a dict, not {type(stored).__name__}")
    blocks = as_int(stored["blocks"], "blocks", 0, _MAX_BLOCKS)
    blended = as_int(stored["blended"], "blended", 0, min(blocks, MAX_DRAWS))
    identity = Identity(*stored["identity"])
    if not all(isinstance(text, str) for text in (name, *identity)):
        raise TypeError("a source's name and identity must be strings")
    return Tally(blocks, blended, as_weight(stored["weight"], name), identity)
