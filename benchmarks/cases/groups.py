"""`batched` against that of itertools, which came with Python 3.12, and a lazy `grouper`."""

import collections
import functools
import itertools

import fastbatch as fb
from benchmarks.case import Peer, Race, Setting, case
from fastbatch.classic import batched

SECTION = "The classic API"
GROUP_SIZE = 60


def batched_race(count, kind, source_of, kept=None, n=GROUP_SIZE):
    if not hasattr(itertools, "batched"):
        return []
    items = list(range(count))

    def call(function):
        return lambda: list(collections.deque(function(source_of(items), n), kept))

    peer = Peer("itertools.batched", lambda: call(itertools.batched), agrees=list.__eq__)
    described = f"{kind} of {count:,} ints, n={n}"
    return Race(described, call(batched), [peer], limit=lambda: tuple(items))


@case("batched", SECTION, target=1.5, goal=3)
def batched_list(setting: Setting):
    return batched_race(setting.size(1_000_000), "a list", lambda items: items)


@case("batched/iterator", SECTION, target=1)
def batched_iterator(setting: Setting):
    return batched_race(setting.size(1_000_000), "an iterator", iter)


# Where all groups are kept, much of the peer's time is the garbage collector's. A loop keeps none.
@case("batched/loop", SECTION, target=1.5)
def batched_list_in_a_loop(setting: Setting):
    return batched_race(setting.size(1_000_000), "a loop over a list", lambda items: items, kept=1)


@case("batched/loop/iterator", SECTION, target=1)
def batched_iterator_in_a_loop(setting: Setting):
    return batched_race(setting.size(1_000_000), "a loop over an iterator", iter, kept=1)


def small_batched(n, setting: Setting):
    return batched_race(setting.size(1_000_000), "a loop over a list", lambda items: items, 1, n)


def small_filled(n, setting: Setting):
    items = list(range(setting.size(1_000_000)))

    def loop(grouper):
        return lambda: list(collections.deque(grouper(items, n, incomplete="fill"), 1))

    def more_itertools():
        from more_itertools import grouper

        return loop(grouper)

    peer = Peer("more-itertools' grouper", more_itertools, "more-itertools")
    return Race(f"a loop over a list of {len(items):,} ints, n={n}", loop(fb.grouper), [peer])


for n in (2, 4):
    case(f"batched/loop/n={n}", SECTION, target=1.1)(functools.partial(small_batched, n))
    case(f"grouper/fill/n={n}", SECTION, target=1.1)(functools.partial(small_filled, n))
