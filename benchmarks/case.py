"""What a benchmark case is: a function from a `Setting` to a `Race`, or to a list of `Figure`s.

Import peers inside the functions that use them, so that a missing one is only skipped.
"""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

SECTIONS = (
    "Whole jobs",
    "Any size",
    "Balance",
    "The classic API",
    "Planning",
    "Packing quality",
    "Moving data",
    "Scale",
    "Small inputs",
)
EXACT = 4


@dataclass(frozen=True)
class Setting:
    data: Path | None  # the folder of real data; without it, a case makes a seeded input
    scale: float  # 1 is the usual size
    scratch: Path  # an empty folder, removed afterwards

    def size(self, usual: int) -> int:
        return max(1, round(usual * self.scale))


def equal(ours: Any, theirs: Any) -> bool:
    """Deep equality of arrays, and of lists and tuples that may hold them."""
    if isinstance(ours, np.ndarray) or isinstance(theirs, np.ndarray):
        return bool(np.array_equal(ours, theirs))
    if isinstance(ours, (list, tuple)) and isinstance(theirs, (list, tuple)):
        return len(ours) == len(theirs) and all(map(equal, ours, theirs))
    return bool(ours == theirs)


def same_batch(ours: dict[str, Any], theirs: dict[str, Any]) -> bool:
    """Whether two dicts of arrays or tensors have the same keys, dtypes, shapes and values."""
    pairs = ((np.asarray(ours[key]), np.asarray(theirs[key])) for key in ours)
    return ours.keys() == theirs.keys() and all(
        a.dtype == b.dtype and equal(a, b) for a, b in pairs
    )


def exhaust(batches: Iterable[Any]) -> None:
    """Drops each batch as it comes, as a training loop does."""
    collections.deque(batches, maxlen=0)


@dataclass(frozen=True)
class Peer:
    # It stands beside the verdict, so it says what the peer leaves out, if that does less than we.
    name: str
    # Does the untimed set-up, and returns the call to time.
    prepare: Callable[[], Callable[[], Any]]
    # The distribution whose version is recorded; the peer is skipped where it is not installed.
    package: str | None = None
    # Given our output and the peer's, before any timing. A case whose timed call drops its
    # batches as it goes compares them itself, batch by batch, in here.
    agrees: Callable[[Any, Any], bool] = equal
    # Whether it works on every core, as we do. Most peers can use only one.
    all_cores: bool = False


@dataclass(frozen=True)
class Race:
    input: str  # what was run on, real or synthetic, and its size
    ours: Callable[[], Any]
    peers: list[Peer]
    # For a copy-bound case: a plain copy of the same bytes, as from `plain_copy`.
    limit: Callable[[], Any] | None = None


@dataclass(frozen=True)
class Figure:
    """A measurement that is not a race against the clock."""

    label: str
    value: float
    unit: str
    target: str = ""  # in words, as "under 100 MB"
    met: bool | None = None  # worked out from the value; None where there is no target
    packages: tuple[str, ...] = ()  # the peers behind it, whose versions are recorded
    digits: int = 2  # the significant ones: two of a timing, and EXACT of what no run changes


@dataclass(frozen=True)
class Case:
    name: str
    section: str
    build: Callable[[Setting], Race | list[Figure]] = field(repr=False)
    target: float | None  # times faster than the peer
    goal: float | None
    equal_threads: bool  # whether target and goal allow us no more threads than the peer
    goal_share: float | None  # or this share of the limit's speed, both on one thread
    grows: bool  # whether --growth times ours at a tenth of the size, and at ten times
    by_default: bool  # whether it runs without being named; slow side studies do not


CASES: dict[str, Case] = {}


def case(
    name: str,
    section: str,
    *,
    target: float | None = None,
    goal: float | None = None,
    equal_threads: bool = False,
    goal_share: float | None = None,
    grows: bool = False,
    by_default: bool = True,
) -> Callable[[Any], Any]:
    """Registers the decorated function under `name`, such as "pad" or "pad/32"."""
    if section not in SECTIONS or name in CASES:
        raise ValueError(f"case {name!r} is repeated, or its section is not one of {SECTIONS}")

    def register(build: Any) -> Any:
        CASES[name] = Case(
            name, section, build, target, goal, equal_threads, goal_share, grows, by_default
        )
        return build

    return register


def plain_copy(source: np.ndarray, piece_bytes: int) -> Callable[[], None]:
    """Copies the bytes of `source` in order, on one thread, into one buffer of `piece_bytes`."""
    data = memoryview(source.reshape(-1).view(np.uint8))
    buffer = memoryview(bytearray(piece_bytes))

    def copy() -> None:
        for start in range(0, len(data), piece_bytes):
            piece = data[start : start + piece_bytes]
            buffer[: len(piece)] = piece

    return copy
