"""`MixedOrder`: the addresses of each step's blocks, from a count for each source."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import Blender, periods_of, subkey
from fastbatch.arrays.arguments import as_int, as_position
from fastbatch.arrays.types import Int64Array
from fastbatch.loading.blending import MAX_DRAWS
from fastbatch.loading.order import CANNOT_COUNT_LABELS, Order, Position, Steps
from fastbatch.loading.ranks import Share
from fastbatch.tokens.mixture.sources import MixtureSource, Sources
from fastbatch.tokens.mixture.state import MixtureState, Tally, decode, encode

# Blocks drawn in one call, for all ranks: enough to hide the call, and few enough for the cache.
_DRAWS_AT_ONCE = 8192


class _MixtureProgress(NamedTuple):
    """A place in the sequence. The weights have held since the sources had given `earlier`."""

    steps: int  # of the epoch
    earlier: tuple[int, ...]  # for each source
    blended: tuple[int, ...]  # since then, for each source in the blend
    absent: tuple[tuple[str, Tally], ...] = ()  # sources of an earlier run that this one lacks


def as_epoch_length(steps: int | None, num_batches: int | None) -> int | None:
    """The option that a mixture's loader has two names for."""
    if steps is not None and num_batches is not None:
        raise TypeError("steps and num_batches are the same option; give one of them")
    name, count = ("steps", steps) if num_batches is None else ("num_batches", num_batches)
    return None if count is None else as_int(count, name, 1, MAX_DRAWS)


class MixedOrder(Order):
    """Each step takes the next `world_size * batch_size` blocks, and each rank a run of those.

    With `num_batches`, an epoch is so many steps, and the next goes on where it ended.
    """

    num_rows = None
    batch_size: int

    def __init__(self, sources: Sources, seed: int | None, batch_size: int) -> None:
        self.sources, self.seed, each = sources, seed, sources.each
        self.batch_size = as_int(batch_size, "batch_size", 1, MAX_DRAWS)
        # By name, so that the order in which the user lists the sources changes nothing.
        used = sorted((source.name, i) for i, source in enumerate(each) if source.weight)
        self._used = np.array([i for _, i in used], np.int64)
        self._periods = periods_of([each[i].weight for i in self._used])
        self._keys = None
        if seed is not None:
            self._keys = np.array([subkey(seed, source.number) for source in each], np.uint64)

    def __str__(self) -> str:
        return f"mixture in batches of {self.batch_size:,}"

    def blender(self, known: tuple[int, ...], draws: int) -> Blender:
        """The blend after so many `draws` in all, from the counts at an earlier point."""
        if draws > MAX_DRAWS:
            raise ValueError(f"a mixture gives at most {MAX_DRAWS:,} blocks under the same weights")
        blender = Blender(self._periods, known)
        blender.seek(draws)
        return blender

    def addresses(self, drawn: Int64Array, turns: Int64Array, earlier: Int64Array) -> Int64Array:
        """The blocks of some draws of the blend."""
        sources = self._used[drawn]
        return self.sources.table.addresses(sources, earlier[sources] + turns, self._keys)

    def fits(self, sources: Sources) -> bool:
        """Whether its addresses stand for the same blocks among those `sources`."""
        own, other = (
            (listed.size, [source.identity.rows for source in listed.each])
            for listed in (self.sources, sources)
        )
        return own == other

    def start_of(
        self, epoch: int, loaded: Position | None, world_size: int, num_batches: int | None
    ) -> Position:
        if loaded is None or (epoch < loaded.epoch and num_batches is not None):
            fresh = _MixtureProgress(0, (0,) * len(self.sources.each), (0,) * len(self._used))
            loaded = Position(0, fresh)
        first, progress = loaded
        if epoch == first or num_batches is None:
            return Position(epoch, progress)
        steps = (epoch - first) * num_batches - min(progress.steps, num_batches)
        draws = sum(progress.blended) + steps * world_size * self.batch_size
        blended = self.blender(progress.blended, draws).drawn
        return Position(epoch, progress._replace(steps=0, blended=blended))

    def steps(self, position: Position, share: Share, num_batches: int | None) -> Steps:
        return _MixedSteps(self, position.progress, share, num_batches)

    def encode(self, position: Position) -> dict[str, Any]:
        progress: _MixtureProgress = position.progress
        tallies, blended = dict(progress.absent), dict(zip(self._used.tolist(), progress.blended))
        for i, source in enumerate(self.sources.each):
            own = blended.get(i, 0)
            blocks = progress.earlier[i] + own
            tallies[source.name] = Tally(blocks, own, source.weight, source.identity)
        settings = self.seed, self.sources.size, self.sources.overlap
        return encode(MixtureState(*settings, position.epoch, progress.steps, tallies))

    def decode(self, state: Mapping[str, Any], replan: bool) -> Position:
        saved, each = decode(state), self.sources.each
        settings = self.seed, self.sources.size, self.sources.overlap
        for name, before, now in zip(MixtureState._fields, saved, settings):
            if before != now:
                raise ValueError(
                    f"the mixture's state was saved with {name}={before}, not {name}={now}, so its "
                    "counts stand for other blocks; build the mixture as it was then"
                )
        names = {source.name for source in each}
        absent = {
            name: tally._replace(blended=0, weight=0.0)
            for name, tally in saved.sources.items()
            if name not in names and tally.blocks
        }
        given = [_blocks_given(source, saved.sources, absent) for source in each]
        used = self._used.tolist()
        blended = [0] * len(used)
        weights = {name: tally.weight for name, tally in saved.sources.items() if tally.weight}
        if weights == {each[i].name: each[i].weight for i in used}:  # then the same blend goes on
            blended = [saved.sources[each[i].name].blended for i in used]
        for i, count in zip(used, blended):
            given[i] -= count
        progress = _MixtureProgress(
            saved.steps, tuple(given), tuple(blended), tuple(absent.items())
        )
        return Position(saved.epoch, progress)


def _blocks_given(source: MixtureSource, saved: dict[str, Tally], absent: dict[str, Tally]) -> int:
    """How many blocks of `source` a saved run has used, unless it was another source then."""
    tally = saved.get(source.name)
    if tally and tally.blocks:
        if not tally.identity.matches(source.identity):
            raise ValueError(
                f"the rows of source {source.name!r} have changed since the state was saved, so "
                "its count stands for other blocks; restore them, or give the source a new name "
                "to start it from its beginning"
            )
        return tally.blocks
    for name, other in absent.items():
        if other.identity.matches(source.identity):
            raise ValueError(
                f"source {source.name!r} has the rows that the state calls {name!r}, and would "
                "repeat their blocks; keep the old name"
            )
    return 0


class _BlendedChunk(NamedTuple):
    """The batches of some consecutive steps, and the blend's counts before and after them."""

    first: int
    batches: Int64Array
    before: tuple[int, ...]
    after: tuple[int, ...]


class _MixedSteps(Steps):
    shuffled = False  # the next epoch is no other order of these blocks, but the next blocks

    def __init__(
        self, order: MixedOrder, start: _MixtureProgress, share: Share, num_batches: int | None
    ) -> None:
        self._order, self._start, self._share = order, start, share
        self._earlier = np.array(start.earlier, np.int64)
        self._draws = share.world_size * order.batch_size  # in a step
        self._chunk_steps = max(_DRAWS_AT_ONCE // self._draws, 1)
        self._cached = _BlendedChunk(-1, np.empty(0, np.int64), start.blended, start.blended)
        self.taken, self._length = start.steps, None
        if num_batches is not None:
            self.taken = min(start.steps, num_batches)
            self._length = num_batches - self.taken

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("a mixture is endless; for a loader with a length, pass steps")
        return self._length

    def __iter__(self) -> Iterator[Int64Array]:
        chunks = map(self._batches_from, itertools.count(0, self._chunk_steps))
        return itertools.islice(itertools.chain.from_iterable(chunks), self._length)

    def __getitem__(self, step: int) -> Int64Array:
        is_endless = self._length is None
        step = as_int(step, "step") if is_endless else as_position(step, len(self), "step")
        place = step % self._chunk_steps
        return np.asarray(self._batches_from(step - place)[place])

    def end_after(self, steps: int) -> bool:
        return steps == self._length

    def progress_after(self, steps: int) -> _MixtureProgress:
        blended = self._blender_at(steps).drawn
        return self._start._replace(steps=self._start.steps + steps, blended=blended)

    def step_tokens(self, labels: bool) -> Int64Array:
        if labels:
            raise ValueError(CANNOT_COUNT_LABELS)
        return np.full(self.epoch_length, self._draws * self._order.sources.size, np.int64)

    def _blender_at(self, step: int) -> Blender:
        """The blend before `step`, found from the nearest counts that are known."""
        draws, cached = sum(self._start.blended) + step * self._draws, self._cached
        known = (cached.after, cached.before, self._start.blended)
        return self._order.blender(next(c for c in known if sum(c) <= draws), draws)

    def _batches_from(self, first: int) -> Int64Array:
        """The addresses of the chunk that begins with step `first`, in a row for each step."""
        cached = self._cached  # read once, since Keras asks from several threads
        if cached.first != first:
            blender, (rank, world_size) = self._blender_at(first), self._share
            before, draws = blender.drawn, blender.draw(self._chunk_steps * self._draws)
            shape = self._chunk_steps, world_size, -1
            drawn, turns = (each.reshape(shape)[:, rank].ravel() for each in draws)
            addresses = self._order.addresses(drawn, turns, self._earlier)
            batches = addresses.reshape(self._chunk_steps, -1)
            self._cached = cached = _BlendedChunk(first, batches, before, blender.drawn)
        return cached.batches
