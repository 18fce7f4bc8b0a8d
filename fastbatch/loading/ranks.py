"""Which share of the batches this process takes."""

import sys
import warnings
from typing import NamedTuple

from fastbatch.arrays.plan.sharding import MAX_WORLD_SIZE, as_rank, as_world_size


class Share(NamedTuple):
    """One of the ranks that read different batches."""

    rank: int
    world_size: int


class Ranks:
    """A rank and a world size.

    What the user left out comes from an adapter, else from `torch.distributed`, else is 0 of 1.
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
        return self._settled is not None or _torch_share() is not None

    def current(self) -> Share:
        """The share of a pass that would start now."""
        if self._settled:
            return self._settled
        default = _torch_share() or Share(0, 1)
        world_size = self._world_size or default.world_size
        rank = default.rank if self._rank is None else self._rank
        return Share(as_rank(rank, world_size), world_size)

    def settle(self) -> Share:
        """The share of a pass that does start. It still holds once the process group is gone."""
        share = self.current()
        if doubt := None if self.are_assigned else self._doubt(share):
            warnings.warn(doubt, stacklevel=4)
        if self.can_settle():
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

    def _doubt(self, share: Share) -> str | None:
        """Why some rank's batches may go to no process."""
        group = _torch_share()
        processes = group.world_size if group else 1
        if self._rank is None and self._settled is None and share.world_size > processes:
            harm = "is not initialised, so every process takes the batches of rank 0"
            if group:
                harm = f"runs only {processes} processes, so the other ranks' rows are lost"
            return (
                f"the sampler has world_size={share.world_size} but no rank, and "
                f"torch.distributed {harm}; pass rank, or leave world_size out"
            )
        # With fewer ranks than processes, several may rightly share a model and its batches.
        if group and share.world_size == group.world_size and share.rank != group.rank:
            return (
                f"the sampler has rank={share.rank}, but this process is rank {group.rank} of "
                f"{group.world_size} in torch.distributed. If another process has that rank too, "
                "rows are repeated and others lost; leave rank out"
            )
        return None


def _torch_share() -> Share | None:
    """That of an initialised `torch.distributed`, which is never imported here."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not (distributed.is_available() and distributed.is_initialized()):
        return None
    return Share(distributed.get_rank(), distributed.get_world_size())
