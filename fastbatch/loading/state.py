"""A position in an epoch, and its stored form: a small dict that survives JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from fastbatch.arrays.arguments import as_flag, as_int, check_choice
from fastbatch.arrays.order import as_seed_part
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.plan.sharding import TAILS, Tail, as_world_size
from fastbatch.loading.planner import BUILT_IN, Planner, PlannerName
from fastbatch.system.stamped import CRC32

# A state is written in the lowest version that holds it.
VERSIONS = (1, 2, 3)

T = TypeVar("T")


class Phase(NamedTuple):
    """A part of an epoch that ran on one number of ranks and one planner: an entry of `legs`."""

    world_size: int
    steps: int
    tail: Tail
    num_batches: int | None
    planner: PlannerName | None  # None for a user's own planner, which a state cannot name


class Waiting(NamedTuple):
    """Batches that were planned and not yet taken, as the lists of a `Plan`."""

    indices: list[int]
    offsets: list[int]
    costs: list[int] | None
    shuffled: bool

    @staticmethod
    def of(plan: Plan) -> Waiting:
        costs = None if plan.costs is None else plan.costs.tolist()
        return Waiting(plan.indices.tolist(), plan.offsets.tolist(), costs, plan.shuffled)

    def as_plan(self) -> Plan:
        return Plan(self.indices, self.offsets, costs=self.costs, shuffled=self.shuffled)


class ReplayPoint(NamedTuple):
    """Where a buffered epoch is replayed from: a batch in a buffer's plan, after some steps.

    Any `waiting` batches come before it.
    """

    buffer: int = 0
    batch: int = 0
    steps: int = 0
    waiting: Waiting | None = None

    def first_buffer(self, size: int) -> int:
        """The earliest buffer whose rows are still needed, in a stream."""
        return min(self.waiting.indices) // size if self.waiting else self.buffer


class Progress(NamedTuple):
    """What has been done in an epoch. `plan` is a fingerprint of the plans that it was done in."""

    phases: tuple[Phase, ...] = ()
    plan: str | None = None
    point: ReplayPoint = ReplayPoint()
    split_early: bool = False  # whether a buffered epoch split batches ahead of its last buffers

    def continued(self, fresh: Phase) -> Progress:
        """This progress, ending in the phase that a sampler with the settings of `fresh` runs."""
        if not self.phases:
            return self._replace(phases=(fresh,))
        if self.phases[-1]._replace(steps=0, num_batches=fresh.num_batches) == fresh:
            return self
        # num_batches counts a whole epoch on one number of ranks, and says nothing of a remainder.
        return self._replace(phases=(*self.phases, fresh._replace(num_batches=None)))

    def after(self, steps: int) -> Progress:
        *earlier, last = self.phases
        return self._replace(phases=(*earlier, last._replace(steps=last.steps + steps)))


class SamplerState(NamedTuple):
    """`lengths`, `options` and `rows` are fingerprints. `buffer` is a buffer's size, if any."""

    seed: int | None
    epoch: int
    lengths: str
    options: str
    rows: str | None
    buffer: int | None
    progress: Progress

    def progress_under(self, planner: Planner, buffer: int | None, replan: bool) -> Progress:
        """The progress, unless it would mean something else to a sampler with these settings."""
        phases = self.progress.phases
        is_named = all(phase.planner for phase in phases)
        if self.seed != planner.seed:
            raise self.refusal(f"with seed={self.seed}, not seed={planner.seed}")
        if self.buffer != buffer:
            raise self.refusal(f"with buffer={self.buffer}, not buffer={buffer}")
        if replan and not is_named:
            raise self.refusal(
                "in version 1 or under a planner of your own, so replan=True cannot tell which "
                "rows were used"
            )
        if self.options != planner.fingerprint and not replan:
            hint = " (replan=True takes those)" if is_named else ""
            raise self.refusal(f"with another planner or other options{hint}")
        named = (phase._replace(planner=phase.planner or planner.stored_name) for phase in phases)
        return self.progress._replace(phases=tuple(named))

    def refusal(self, difference: str) -> ValueError:
        return ValueError(
            f"the sampler state was saved {difference}; build the sampler as it was then, or "
            f"start that epoch again with set_epoch({self.epoch})"
        )


def too_many_steps(steps: int, most: int) -> ValueError:
    return ValueError(f"the sampler state has taken {steps} steps, but there are only {most}")


def encode(state: SamplerState) -> dict[str, Any]:
    phases, (*point, waiting) = state.progress.phases, state.progress.point
    version = 2 if state.buffer or any(phase.planner for phase in phases) else 1
    version = 3 if state.rows is not None or waiting or state.progress.split_early else version
    legs = []
    for *settings, name in phases:
        planner = name and {"name": name.name, "options": json.loads(name.options)}
        legs.append(settings if version == 1 else [*settings, planner])
    content: dict[str, Any] = {"version": version, "seed": state.seed, "epoch": state.epoch}
    content["legs"] = legs
    content |= {"lengths": state.lengths, "options": state.options, "plan": state.progress.plan}
    if version > 1:
        content["buffer"] = state.buffer and [state.buffer, *point]
    if version > 2:
        content |= {"rows": state.rows, "waiting": waiting and waiting._asdict()}
        content["split_early"] = state.progress.split_early
    return CRC32.add(content)


def decode(stored: object) -> SamplerState:
    """The state that `encode` stored. Anything else is a `ValueError`."""
    return read_checked(stored, "sampler state", VERSIONS, _parse, encode)


def read_checked(
    stored: object,
    noun: str,
    versions: tuple[int, ...],
    parse: Callable[[Mapping[str, Any], int], T],
    write: Callable[[T], dict[str, Any]],
) -> T:
    """What `parse` makes of a state in one of `versions`, if `write` gives it the same checksum."""
    if not isinstance(stored, Mapping):
        raise TypeError(f"state must be the dict from state_dict(), not {type(stored).__name__}")
    try:
        version = as_int(stored["version"], "version")
        if version in versions:
            # Checked as it was parsed: a checkpoint may have turned its integers into NumPy's.
            state = parse(stored, version)
            again = write(state)
            if (again["version"], again["checksum"]) != (version, stored["checksum"]):
                raise ValueError("its checksum is wrong")
            return state
    except KeyError as error:
        raise ValueError(f"this is not a whole {noun}: it has no {error}") from None
    except (TypeError, ValueError, RecursionError) as error:
        raise ValueError(f"the {noun} is damaged: {error}") from None
    raise ValueError(
        f"the {noun} has version {version}, but this fastbatch reads up to version "
        f"{versions[-1]}; use the release that saved it, or a later one"
    )


def _parse(stored: Mapping[str, Any], version: int) -> SamplerState:
    seed, plan = stored["seed"], stored["plan"]
    phases = tuple(_parse_phase(entry, version) for entry in stored["legs"])
    if (plan is None) != (not phases):
        raise ValueError("plan must be null just where legs is empty")
    buffer, point, rows = None, ReplayPoint(), stored["rows"] if version > 2 else None
    if version > 1 and stored["buffer"] is not None:
        buffer, first, batch, steps = (as_int(number, "buffer") for number in stored["buffer"])
        point = ReplayPoint(first, batch, steps)
    if version > 2 and stored["waiting"] is not None:
        waiting = Waiting(**stored["waiting"]).as_plan()
        as_int(waiting.indices.min(), "a waiting row")
        point = point._replace(waiting=Waiting.of(waiting))
    split_early = version > 2 and as_flag(stored["split_early"], "split_early")
    seed = None if seed is None else as_seed_part(seed, "seed")
    epoch = as_seed_part(stored["epoch"], "epoch")
    # The fingerprints are only ever compared, so the checksum is all the check that they need.
    progress = Progress(phases, plan, point, split_early)
    return SamplerState(seed, epoch, stored["lengths"], stored["options"], rows, buffer, progress)


def _parse_phase(entry: Any, version: int) -> Phase:
    if version == 1:  # which names no planner
        entry = [*entry, None]
    world_size, steps, tail, num_batches, planner = entry
    check_choice(tail, "tail", TAILS)
    name = None
    if planner is not None:
        check_choice(planner["name"], "a planner's name", BUILT_IN)
        name = PlannerName(planner["name"], json.dumps({**planner["options"]}, sort_keys=True))
    return Phase(
        as_world_size(world_size),
        as_int(steps, "steps", 1),
        tail,
        None if num_batches is None else as_int(num_batches, "num_batches"),
        name,
    )
