"""Threads that fetch ahead of a consumer, and hand over their results in order."""

import itertools
import os
import reprlib
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

import numpy as np

from fastbatch._core import MAX_THREADS, enter_worker
from fastbatch.arrays.arguments import as_int
from fastbatch.system.thread_pool import ThreadPool

K = TypeVar("K")
T = TypeVar("T")
# Where one key's outcome arrives, as (result, None) or (None, exception).
Slot: TypeAlias = "SimpleQueue[tuple[Any, BaseException | None]]"

MAX_BUFFER = 1 << 16
# How long Ctrl-C waits for fetches in progress before it leaves their threads behind.
INTERRUPT_GRACE_SECONDS = 1.0
# How often a waiting consumer checks that it is not a forked copy, which has no workers.
FORK_CHECK_SECONDS = 1.0


def as_worker_count(num_workers: object) -> int:
    return as_int(num_workers, "num_workers", 0, MAX_THREADS)


def fetch_in_order(
    fetch: Callable[[K], T], keys: Iterable[K], num_workers: int, buffer_size: int, noun: str
) -> Generator[T, None, None]:
    """The results of `fetching`, whose threads run until these end or are dropped."""
    if num_workers:
        with fetching(fetch, keys, num_workers, buffer_size, noun) as results:
            yield from results
        return
    for key in keys:
        try:
            result = fetch(key)
        except BaseException as error:
            _add_note(error, noun, key)
            raise
        yield result


@contextmanager
def fetching(
    fetch: Callable[[K], T], keys: Iterable[K], num_workers: int, buffer_size: int, noun: str
) -> Iterator[Iterator[T]]:
    """`map(fetch, keys)`, at most `num_workers * buffer_size` keys ahead of the consumer.

    Only the consumer's thread reads `keys`. An exception's note calls its key `noun`.
    """

    def fetch_into(key: K, slot: Slot) -> None:
        try:
            slot.put((fetch(key), None))
        except BaseException as error:
            try:
                _add_note(error, noun, key)
            finally:
                slot.put((None, error))

    pool = ThreadPool(fetch_into, num_workers, "fastbatch", enter_worker)
    ahead, grace = _FetchedAhead(pool, iter(keys)), None
    try:
        if num_workers:
            ahead.submit_first(num_workers * buffer_size)
            yield ahead.results()
        else:
            yield fetch_in_order(fetch, ahead.keys_while_open(), 0, 0, noun)
    except KeyboardInterrupt:
        grace = INTERRUPT_GRACE_SECONDS
        raise
    finally:
        pool.stop(grace)
        ahead.slots.clear()


class _FetchedAhead:
    """Any free thread takes the next key; the order is that of the slots, which the consumer owns.

    A key is given out only when a slot is free, which is what bounds the memory.
    """

    def __init__(self, pool: ThreadPool, keys: Iterator[Any]) -> None:
        self._pool, self._keys, self._process = pool, keys, os.getpid()
        self.slots: deque[Slot] = deque()

    def submit_first(self, count: int) -> None:
        try:
            for key in itertools.islice(self._keys, count):
                self.slots.append(SimpleQueue())
                self._pool.submit(key, self.slots[-1])
        except Exception as error:
            self._end_with(error)

    def results(self) -> Iterator[Any]:
        slots, pool = self.slots, self._pool
        self._check_open()
        while slots:
            slot = slots.popleft()
            result, error = self._wait_for(slot) if slot.empty() else slot.get()
            if error is not None:
                try:
                    raise error
                finally:
                    del error  # or its traceback and this frame would keep each other alive
            try:
                for key in self._keys:
                    slots.append(slot)
                    pool.enqueue((key, slot))
                    break
            except Exception as keys_error:
                self._end_with(keys_error)
            if not slots:
                yield result
                return
            yield result
            if pool.is_stopped:
                self._check_open()

    def keys_while_open(self) -> Iterator[Any]:
        for key in self._keys:
            self._check_open()
            yield key

    def _end_with(self, error: Exception) -> None:
        """Puts an error from reading the keys in its place, after the keys already given out."""
        self._keys = iter(())
        self.slots.append(SimpleQueue())
        self.slots[-1].put((None, error))

    def _wait_for(self, slot: Slot) -> tuple[Any, BaseException | None]:
        while True:
            try:
                return slot.get(True, FORK_CHECK_SECONDS)
            except Empty:
                pass
            self._check_open()
            if os.getpid() != self._process:
                raise RuntimeError("threads do not survive fork: open the stream in the child")

    def _check_open(self) -> None:
        if self._pool.is_stopped:
            raise ValueError("the stream is closed: read it inside its with block")


def _add_note(error: BaseException, noun: str, key: object) -> None:
    key = key.tolist() if isinstance(key, np.ndarray) else key
    shown = repr(key) if isinstance(key, (str, os.PathLike)) else reprlib.repr(key)
    # What add_note does from Python 3.11 on.
    vars(error).setdefault("__notes__", []).append(f"while fetching {noun} {shown}")
