"""Runs one case: checks that the outputs agree, then times every contender in turn."""

from __future__ import annotations

import dataclasses
import importlib
import importlib.metadata
import pkgutil
import random
import statistics
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import fastbatch as fb
from benchmarks import cases
from benchmarks.case import CASES, SECTIONS, Case, Race, Setting
from benchmarks.memory import with_peak

# A call shorter than this is timed in a loop that lasts about as long.
SHORTEST_TIMING = 0.002
# A call shorter than this runs untimed before each timing. Otherwise its time depends on what ran
# before: our run on one thread would find the cache filled by our run on all.
LONGEST_REHEARSED = 0.2
# A peer whose first call takes this many seconds, and is this far behind the fastest peer's,
# decides no verdict. That call is its only timing.
SLOW_PEER_SECONDS, SLOW_PEER_FACTOR = 0.5, 4
FEWEST_ROUNDS, MOST_ROUNDS = 3, 21

Result = dict[str, Any]


def load_cases() -> list[Case]:
    for module in pkgutil.iter_modules(cases.__path__):
        importlib.import_module(f"{cases.__name__}.{module.name}")
    return sorted(CASES.values(), key=lambda case: SECTIONS.index(case.section))


def version_of(package: str) -> str | None:
    try:
        return importlib.metadata.version(package)
    except importlib.metadata.PackageNotFoundError:
        return None


class Contender:
    """One call, its times and its peak memory. `threads` is fastbatch's count, if not all."""

    def __init__(self, run: Callable[[], Any], threads: int | None = None) -> None:
        self.run, self.threads, self.calls = run, threads, 1
        self.times: list[float] = []
        self.peak: int | None = None
        self.first_seconds = 0.0

    def warm_up(self) -> Any:
        """Runs the call for its output and its peak memory."""
        (seconds, output), self.peak = with_peak(self._time)
        self.first_seconds = seconds
        while seconds < 50 * SHORTEST_TIMING and self._time()[0] * self.calls < SHORTEST_TIMING:
            self.calls *= 2
        return output

    def time_once(self) -> None:
        if self.first_seconds < LONGEST_REHEARSED:
            self._time()
        self.times.append(self._time()[0])

    def summary(self) -> Result:
        times = self.times or [self.first_seconds]
        return {"seconds": statistics.median(times), "times": times, "peak": self.peak}

    def _time(self) -> tuple[float, Any]:
        # The last output is freed after the clock stops.
        fb.set_num_threads(self.threads)
        run, loop, start = self.run, range(self.calls - 1), time.perf_counter()
        for _ in loop:
            run()
        output = run()
        seconds = (time.perf_counter() - start) / self.calls
        fb.set_num_threads(None)
        return seconds, output


def take_turns(contenders: list[Contender], seconds: float) -> None:
    deadline, generator = time.perf_counter() + seconds, random.Random(0)
    for done in range(MOST_ROUNDS):
        if done >= FEWEST_ROUNDS and time.perf_counter() > deadline:
            return
        # In a fixed order, each would always inherit the cache that the same other one left.
        for contender in generator.sample(contenders, len(contenders)):
            contender.time_once()


def shuffled_rounds(calls: Mapping[Any, Callable[[], Any]], rounds: int) -> list[dict[Any, Any]]:
    """What each call returns in each round, for calls that measure themselves."""
    generator = random.Random(0)
    return [
        {name: calls[name]() for name in generator.sample(list(calls), len(calls))}
        for _ in range(rounds)
    ]


def run_race(name: str, race: Race, seconds: float) -> Result:
    ours = Contender(race.ours)
    needs_one_thread = race.limit or not all(peer.all_cores for peer in race.peers)
    alone = Contender(race.ours, threads=1) if needs_one_thread else None
    limit = None if race.limit is None else Contender(race.limit)
    # First, so that its peak includes the pages and caches of a first call, as a peer's does.
    output = ours.warm_up()
    for contender in filter(None, (alone, limit)):
        contender.warm_up()
    peers, skipped = [], []
    for peer in race.peers:
        if peer.package and version_of(peer.package) is None:
            skipped.append(peer.name)
            continue
        contender = Contender(peer.prepare())
        if not peer.agrees(output, contender.warm_up()):
            raise AssertionError(f"{name}: the output of {peer.name} differs from ours")
        peers.append((peer, contender))
    del output
    fastest = min((timed.first_seconds for _, timed in peers), default=0)
    slow = max(SLOW_PEER_SECONDS, SLOW_PEER_FACTOR * fastest)
    close = [timed for _, timed in peers if timed.first_seconds < slow]
    take_turns([*filter(None, (ours, alone, limit)), *close], seconds)
    return {
        "input": race.input,
        "ours": ours.summary(),
        "one_thread": None if alone is None else alone.summary(),
        "limit": None if limit is None else limit.summary(),
        "peers": [
            {"name": peer.name, "all_cores": peer.all_cores} | timed.summary()
            for peer, timed in peers
        ],
        "skipped": skipped,
        "versions": {peer.package: version_of(peer.package) for peer, _ in peers if peer.package},
    }


def time_ours(case: Case, setting: Setting, factor: float, seconds: float) -> float:
    race = case.build(dataclasses.replace(setting, scale=setting.scale * factor))
    if not isinstance(race, Race):
        raise TypeError(f"{case.name} is not a race, so it has no growth")
    contender = Contender(race.ours)
    contender.warm_up()
    take_turns([contender], seconds)
    return float(contender.summary()["seconds"])


def run_case(name: str, data: Path | None, scale: float, seconds: float, growth: bool) -> Result:
    """The result of one case, as plain JSON values."""
    case = next(case for case in load_cases() if case.name == name)
    result = {key: value for key, value in vars(case).items() if key != "build"}
    with tempfile.TemporaryDirectory(prefix="fastbatch-benchmark-") as scratch:
        setting = Setting(data, scale, Path(scratch))
        built = case.build(setting)
        if not isinstance(built, Race):
            return result | {
                "figures": [dataclasses.asdict(figure) for figure in built],
                "versions": {
                    name: version_of(name) for figure in built for name in figure.packages
                },
            }
        result |= run_race(name, built, seconds)
        del built
        if growth and case.grows:
            result["growth"] = {
                str(factor): time_ours(case, setting, factor, seconds / 4) for factor in (0.1, 10)
            }
    return result
