"""Which share of the batches this process takes."""

import os
import sys
from typing import NamedTuple

from fastbatch.arrays.plan.sharding import MAX_WORLD_SIZE, as_rank, as_world_size


class Share(NamedTuple):
    """One of the ranks that read different batches."""

    rank: int
    world_size: int


class Ranks:
    """A rank and a world size.

    What the user left out comes from an adapter, else from the process group, else is 0 of 1.
    That last resort never sticks: Lightning starts its process group after the user has made the
    sampler, asked for its length, or looked at a batch.
    """

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        self._world_size = None if world_size is None else as_world_size(world_size)
        self._rank = None if rank is None else as_rank(rank, self._world_size or MAX_WORLD_SIZE)
        self._settled: Share | None = None
        self.are_assigned = False
        if self._rank is not None and self._world_size is not None:
            self._settled = Share(self._rank, self._world_size)

    def describe(self) -> str:
        """What a `repr` adds about the ranks, once they are settled."""
        share = self._settled
        return f", rank {share.rank} of {share.world_size}" if share else ""

    def can_settle(self) -> bool:
        """Whether more is known than the last resort."""
        return self._settled is not None or _group_share() is not None

    def current(self) -> Share:
        """The share of a pass that would start now."""
        if self._settled:
            return self._settled
        default = _group_share() or Share(0, 1)
        world_size = self._world_size or default.world_size
        rank = default.rank if self._rank is None else self._rank
        return Share(as_rank(rank, world_size), world_size)

    def settle(self) -> Share:
        """The share of a pass that does start. It still holds once the process group is gone."""
        share = self.current()
        if self.can_settle() and not self.conflict():
            self._settled = share
        return share

    def assign(self, true: Share, framework: str) -> None:
        """Settles on what a framework knows, unless the user gave something else."""
        way_out = "leave rank and world_size out, and the sampler is given the right ones"
        if self._world_size not in (None, true.world_size):
            raise ValueError(
                f"the sampler has world_size={self._world_size}, but {framework} runs "
                f"{true.world_size} data-parallel ranks; {way_out}"
            )
        if self._rank not in (None, true.rank):
            raise ValueError(
                f"the sampler has rank={self._rank}, but this process is data-parallel rank "
                f"{true.rank} of {true.world_size} under {framework}; {way_out}"
            )
        self._settled, self.are_assigned = true, True

    def conflict(self) -> str | None:
        """Why the processes would repeat or lose rows, if they would."""
        if self.are_assigned:
            return None
        share, group = self.current(), _group_share()
        if self._rank is None and self._settled is None:
            # Only this variable counts: the tasks of SLURM and MPI are often independent.
            launched = os.environ.get("WORLD_SIZE", "")
            if group is None and self._world_size is None and launched.isdecimal():
                return _no_group(f"WORLD_SIZE is {launched}") if int(launched) > 1 else None
            given = f"the sampler has world_size={share.world_size} but no rank"
            if group is None and share.world_size > 1:
                return _no_group(given)
            if group and share.world_size > group.world_size:
                return (
                    f"{given}, and the process group has only {group.world_size} processes, so "
                    "the other ranks' rows would be lost; pass rank, or leave world_size out"
                )
        # With fewer ranks than processes, several may rightly share a model and its batches.
        if group and share.world_size == group.world_size and share.rank != group.rank:
            return (
                f"the sampler has rank={share.rank}, but this process is rank {group.rank} of "
                f"{group.world_size} in the process group, so rows could be repeated and others "
                "lost; leave rank out"
            )
        return None


def _no_group(evidence: str) -> str:
    return (
        f"{evidence}, and no process group has started, so every process would take the same "
        "rows; start the group first, pass rank and world_size, or for independent processes "
        "pass rank=0, world_size=1"
    )


def _group_share() -> Share | None:
    """That of an initialised `torch.distributed` or `jax.distributed`. Neither is imported here."""
    torch = sys.modules.get("torch.distributed")
    if torch is not None and torch.is_available() and torch.is_initialized():
        return Share(torch.get_rank(), torch.get_world_size())
    # Asking JAX any earlier would start its backend, after which it cannot be initialised.
    is_initialized = getattr(sys.modules.get("jax.distributed"), "is_initialized", None)
    if is_initialized is not None and is_initialized():
        jax = sys.modules["jax"]
        return Share(jax.process_index(), jax.process_count())
    return None
