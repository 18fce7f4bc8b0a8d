"""A position in an epoch, and its stored form: a small dict that survives JSON."""

from __future__ import annotations

import json
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

from fastbatch.arrays.arguments import as_int, check_choice
from fastbatch.arrays.order import as_seed_part
from fastbatch.arrays.plan.sharding import TAILS, Tail, as_world_size
from fastbatch.loading.sampler.planner import BUILT_IN, Planner, Planning
from fastbatch.system.stamped import CRC32

# A state is written in the lowest version that holds it.
VERSIONS = (1, 2)

T = TypeVar("T")


class Stretch(NamedTuple):
    """A part of an epoch that ran on one number of ranks and one planner, and its steps."""

    world_size: int
    steps: int
    tail: Tail
    num_batches: int | None
    planning: Planning | None  # None for the sampler's own planner, which a state cannot name


class Anchor(NamedTuple):
    """Where a buffered epoch is replayed from: a batch in a buffer's plan, after some steps."""

    buffer: int = 0
    batch: int = 0
    steps: int = 0


class Progress(NamedTuple):
    """What has been done in an epoch. `plan` is a fingerprint of the plans that it was done in."""

    stretches: tuple[Stretch, ...] = ()
    plan: str | None = None
    anchor: Anchor = Anchor()

    def continued(self, fresh: Stretch) -> Progress:
        """This progress, ending in the stretch that a sampler with the settings of `fresh` runs."""
        if not self.stretches:
            return self._replace(stretches=(fresh,))
        last = self.stretches[-1]
        if last._replace(steps=0, num_batches=fresh.num_batches) == fresh:
            return self
        # num_batches counts a whole epoch on one number of ranks, and says nothing of a remainder.
        return self._replace(stretches=(*self.stretches, fresh._replace(num_batches=None)))

    def after(self, steps: int) -> Progress:
        *earlier, last = self.stretches
        return self._replace(stretches=(*earlier, last._replace(steps=last.steps + steps)))


class State(NamedTuple):
    """`lengths` and `options` are fingerprints. `buffer` is the size of a buffer, if any."""

    seed: int | None
    epoch: int
    lengths: str
    options: str
    buffer: int | None
    progress: Progress

    def progress_under(self, planner: Planner, buffer: int | None, replan: bool) -> Progress:
        """The progress, unless it would mean something else to a sampler with these settings."""
        stretches = self.progress.stretches
        is_named = all(stretch.planning for stretch in stretches)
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
        named = (s._replace(planning=s.planning or planner.planning) for s in stretches)
        return self.progress._replace(stretches=tuple(named))

    def refusal(self, difference: str) -> ValueError:
        return ValueError(
            f"the sampler state was saved {difference}; build the sampler as it was then, or "
            f"start that epoch again with set_epoch({self.epoch})"
        )


def encode(state: State) -> dict[str, Any]:
    stretches = [stretch for stretch in state.progress.stretches if stretch.steps]
    is_plain = state.buffer is None and not any(stretch.planning for stretch in stretches)
    legs = []
    for *settings, planning in stretches:
        planner = planning and {"name": planning.name, "options": json.loads(planning.options)}
        legs.append(settings if is_plain else [*settings, planner])
    fields = {"version": 1 if is_plain else 2, "seed": state.seed, "epoch": state.epoch}
    content: dict[str, Any] = {
        **fields,
        "legs": legs,
        "lengths": state.lengths,
        "options": state.options,
    }
    content["plan"] = state.progress.plan if legs else None
    if not is_plain:
        content["buffer"] = state.buffer and [state.buffer, *state.progress.anchor]
    return CRC32.add(content)


def decode(stored: object) -> State:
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


def _parse(stored: Mapping[str, Any], version: int) -> State:
    seed, plan = stored["seed"], stored["plan"]
    stretches = tuple(_parse_stretch(leg, version) for leg in _as_list(stored["legs"], "legs"))
    if (plan is None) != (not stretches):
        raise ValueError("plan must be null just where legs is empty")
    buffer, anchor = None, Anchor()
    if version > 1 and stored["buffer"] is not None:
        buffer, *numbers = (as_int(n, "buffer") for n in _as_list(stored["buffer"], "buffer", 4))
        anchor = Anchor(*numbers)
    return State(
        None if seed is None else as_seed_part(seed, "seed"),
        as_seed_part(stored["epoch"], "epoch"),
        _as_text(stored["lengths"], "lengths"),
        _as_text(stored["options"], "options"),
        buffer,
        Progress(stretches, None if plan is None else _as_text(plan, "plan"), anchor),
    )


def _parse_stretch(leg: object, version: int) -> Stretch:
    world_size, steps, tail, num_batches, *rest = _as_list(leg, "a leg", 4 if version == 1 else 5)
    check_choice(tail, "tail", TAILS)
    planning = None
    if rest and (planner := rest[0]) is not None:
        check_choice(planner["name"], "a planner's name", BUILT_IN)
        planning = Planning(planner["name"], json.dumps({**planner["options"]}, sort_keys=True))
    return Stretch(
        as_world_size(world_size),
        as_int(steps, "steps", 1),
        tail,
        None if num_batches is None else as_int(num_batches, "num_batches"),
        planning,
    )


def _as_list(value: object, name: str, size: int | None = None) -> list[Any]:
    if not isinstance(value, (list, tuple)) or size not in (None, len(value)):
        raise TypeError(f"{name} must be a list" + (f" of {size} entries" if size else ""))
    return list(value)


def _as_text(value: object, name: str) -> str:
    if not isinstance(value, str):
        raise TypeError(f"{name} must be a string, not {type(value).__name__}")
    return value
