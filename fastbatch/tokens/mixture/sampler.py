"""The sampler of a mixture: the addresses of each step's blocks, from a count for each source."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch._core import Blender, subkey
from fastbatch.arrays.arguments import as_int, as_position
from fastbatch.arrays.types import Int64Array
from fastbatch.loading.blending import MAX_DRAWS, periods_of
from fastbatch.loading.sampler.protocol import Sampler, Schedule, Start
from fastbatch.tokens.mixture.sources import Source, Sources
from fastbatch.tokens.mixture.state import State, Tally, decode, encode

# Blocks drawn in one call, for all ranks: enough to hide the call, and few enough for the cache.
_DRAWS_AT_ONCE = 8192


class Position(NamedTuple):
    """A place in the sequence. The weights have held since the sources had given `earlier`."""

    steps: int  # of the epoch
    earlier: tuple[int, ...]  # for each source
    blended: tuple[int, ...]  # since then, for each source in the blend
    absent: tuple[tuple[str, Tally], ...] = ()  # sources of an earlier run that this one lacks
    num_batches: int | None = None


class _Order:
    """Which source gives each block, and which of its blocks that is."""

    def __init__(self, sources: Sources, seed: int | None) -> None:
        self.sources, each = sources, sources.each
        # By name, so that the order in which the user lists the sources changes nothing.
        used = sorted((source.name, i) for i, source in enumerate(each) if source.weight)
        self.used = np.array([i for _, i in used], np.int64)
        self._periods = periods_of(np.array([each[i].weight for i in self.used]))
        self._keys = None
        if seed is not None:
            self._keys = np.array([subkey(seed, source.number) for source in each], np.uint64)

    def blender(self, known: tuple[int, ...], draws: int) -> Blender:
        """The blend after so many `draws` in all, from the counts at an earlier point."""
        if draws > MAX_DRAWS:
            raise ValueError(f"a mixture gives at most {MAX_DRAWS:,} blocks under the same weights")
        blender = Blender(self._periods, known)
        blender.seek(draws)
        return blender

    def addresses(self, drawn: Int64Array, turns: Int64Array, earlier: Int64Array) -> Int64Array:
        sources = self.used[drawn]
        return self.sources.table.addresses(sources, earlier[sources] + turns, self._keys)


class MixtureSampler(Sampler[list[int]]):
    """Each step takes the next `world_size * batch_size` blocks, and each rank a run of those.

    With `num_batches`, an epoch is so many steps, and the next goes on where it ended.
    """

    def __init__(
        self,
        sources: Sources,
        seed: int | None,
        batch_size: int,
        steps: int | None,
        rank: int | None,
        world_size: int | None,
    ) -> None:
        self._batch_size = as_int(batch_size, "batch_size", 1, MAX_DRAWS)
        steps = None if steps is None else as_int(steps, "steps", 1, MAX_DRAWS)
        super().__init__(rank, world_size, steps)
        self._sources, self._seed, self._order = sources, seed, _Order(sources, seed)
        self._fresh = Start(0, Position(0, (0,) * len(sources.each), (0,) * len(self._order.used)))
        # Unlike other samplers' epochs, those after a loaded position depend on it.
        self._resumed = self._fresh

    def __repr__(self) -> str:
        steps = "endless" if self.num_batches is None else f"{self.num_batches:,} steps"
        return f"MixtureSampler(batches of {self._batch_size:,}, {steps}{self._ranks.describe()})"

    @property
    def num_rows(self) -> None:
        """A mixture has no end."""
        return None

    @property
    def batch_size(self) -> int:
        """The blocks in each batch."""
        return self._batch_size

    def fits(self, sources: Sources) -> bool:
        """Whether its addresses stand for the same blocks among those `sources`."""
        own, other = (
            (listed.size, [source.identity.rows for source in listed.each])
            for listed in (self._sources, sources)
        )
        return own == other

    def _continued(self, start: Start) -> Start:
        position = start.progress or self._beginning_of(start.epoch)
        return Start(start.epoch, position._replace(num_batches=self.num_batches))

    def _beginning_of(self, epoch: int) -> Position:
        is_after = epoch >= self._resumed.epoch or self.num_batches is None
        first, position = self._resumed if is_after else self._fresh
        assert isinstance(position, Position)
        if epoch == first or self.num_batches is None:
            return position
        steps = (epoch - first) * self.num_batches - min(position.steps, self.num_batches)
        draws = sum(position.blended) + steps * self.world_size * self._batch_size
        blended = self._order.blender(position.blended, draws).drawn
        return position._replace(steps=0, blended=blended)

    def _make_schedule(self, start: Start) -> _MixtureSchedule:
        shape = self.world_size, self._batch_size
        return _MixtureSchedule(self._order, start.progress, self.rank, shape)

    def _encode(self, start: Start, steps: int) -> dict[str, Any]:
        position: Position = start.progress or self._beginning_of(start.epoch)
        counts = position.blended
        if steps:
            schedule = self._schedule(start)
            assert isinstance(schedule, _MixtureSchedule)
            counts = schedule.blender_at(steps).drawn
        tallies, blended = dict(position.absent), dict(zip(self._order.used.tolist(), counts))
        for i, source in enumerate(self._sources.each):
            own = blended.get(i, 0)
            tallies[source.name] = Tally(
                position.earlier[i] + own, own, source.weight, source.identity
            )
        settings = self._seed, self._sources.size, self._sources.overlap
        return encode(State(*settings, start.epoch, position.steps + steps, tallies))

    def _decode(self, state: Mapping[str, Any], replan: bool) -> Start:
        saved, each = decode(state), self._sources.each
        settings = self._seed, self._sources.size, self._sources.overlap
        for name, before, now in zip(State._fields, saved, settings):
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
        used = self._order.used.tolist()
        blended = [0] * len(used)
        weights = {name: tally.weight for name, tally in saved.sources.items() if tally.weight}
        if weights == {each[i].name: each[i].weight for i in used}:  # then the same blend goes on
            blended = [saved.sources[each[i].name].blended for i in used]
        for i, count in zip(used, blended):
            given[i] -= count
        position = Position(saved.steps, tuple(given), tuple(blended), tuple(absent.items()))
        self._resumed = Start(saved.epoch, position)
        return self._resumed


def _blocks_given(source: Source, saved: dict[str, Tally], absent: dict[str, Tally]) -> int:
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


class _Chunk(NamedTuple):
    """The batches of some consecutive steps, and the blend's counts before and after them."""

    first: int
    batches: Int64Array
    before: tuple[int, ...]
    after: tuple[int, ...]


class _MixtureSchedule(Schedule):
    def __init__(self, order: _Order, start: Position, rank: int, shape: tuple[int, int]) -> None:
        self._order, self._start, self._rank, self._shape = order, start, rank, shape
        self._earlier = np.array(start.earlier, np.int64)
        self._draws = shape[0] * shape[1]  # in a step
        self._chunk_steps = max(_DRAWS_AT_ONCE // self._draws, 1)
        self._latest = _Chunk(0, np.empty((0, shape[1]), np.int64), start.blended, start.blended)
        self.taken, self._length = start.steps, None
        if start.num_batches is not None:
            self.taken = min(start.steps, start.num_batches)
            self._length = start.num_batches - self.taken

    def __len__(self) -> int:
        if self._length is None:
            raise TypeError("a mixture is endless; for a loader with a length, pass steps")
        return self._length

    def __iter__(self) -> Iterator[list[int]]:
        steps = itertools.count() if self._length is None else range(self._length)
        return map(self._batch, steps)

    def __getitem__(self, step: int) -> list[int]:
        if self._length is None:
            return self._batch(as_int(step, "step"))
        return self._batch(as_position(step, self._length, "step"))

    def ends_after(self, steps: int) -> bool:
        return steps == self._length

    def step_tokens(self) -> Int64Array:
        return np.full(self.taken + len(self), self._draws * self._order.sources.size, np.int64)

    def blender_at(self, step: int) -> Blender:
        """The blend before `step`, found from the nearest counts that are known."""
        draws, latest = sum(self._start.blended) + step * self._draws, self._latest
        known = (latest.after, latest.before, self._start.blended)
        return self._order.blender(next(c for c in known if sum(c) <= draws), draws)

    def _batch(self, step: int) -> list[int]:
        latest = self._latest  # read once, since Keras asks from several threads
        if not 0 <= step - latest.first < len(latest.batches):
            self._latest = latest = self._chunk(step - step % self._chunk_steps)
        return latest.batches[step - latest.first].tolist()  # type: ignore[no-any-return]

    def _chunk(self, first: int) -> _Chunk:
        blender = self.blender_at(first)
        before, draws = blender.drawn, blender.draw(self._chunk_steps * self._draws)
        drawn, turns = (each.reshape(-1, *self._shape)[:, self._rank].ravel() for each in draws)
        addresses = self._order.addresses(drawn, turns, self._earlier)
        return _Chunk(first, addresses.reshape(self._chunk_steps, -1), before, blender.drawn)
