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
        del result  # so that the next one can reuse its memory, which is still in the cache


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
    slots, grace = _submit_each(pool, keys), None
    ahead: deque[Slot] = deque()
    try:
        ahead.extend(itertools.islice(slots, num_workers * buffer_size))
        if num_workers:
            yield _results(pool, ahead, slots, os.getpid())
        else:
            yield fetch_in_order(fetch, _while_open(pool, keys), 0, 0, noun)
    except KeyboardInterrupt:
        grace = INTERRUPT_GRACE_SECONDS
        raise
    finally:
        pool.stop(grace)
        ahead.clear()


def _submit_each(pool: ThreadPool, keys: Iterable[Any]) -> Iterator[Slot]:
    """Gives the pool a key for each slot that is asked for. An error in `keys` fills the last."""
    slot: Slot = SimpleQueue()
    try:
        for key in keys:
            pool.submit(key, slot)
            yield slot
            slot = SimpleQueue()
        return
    except Exception as error:
        slot.put((None, error))
    yield slot


def _results(
    pool: ThreadPool, ahead: deque[Slot], later: Iterator[Slot], process: int
) -> Iterator[Any]:
    """The slots' results in order. A key is given out only as one is taken, to bound the memory."""
    _check_open(pool)
    while ahead:
        result, error = _wait_for(ahead.popleft(), pool, process)
        if error is not None:
            try:
                raise error
            finally:
                del error  # or its traceback and this frame would keep each other alive
        if slot := next(later, None):
            ahead.append(slot)
        has_more = bool(ahead) or pool.is_stopped
        yield result
        if has_more:
            _check_open(pool)


def _wait_for(slot: Slot, pool: ThreadPool, process: int) -> tuple[Any, BaseException | None]:
    while True:
        try:
            return slot.get(True, FORK_CHECK_SECONDS)
        except Empty:
            pass
        _check_open(pool)
        if os.getpid() != process:
            raise RuntimeError("threads do not survive fork: open the stream in the child")


def _while_open(pool: ThreadPool, keys: Iterable[K]) -> Iterator[K]:
    for key in keys:
        _check_open(pool)
        yield key


def _check_open(pool: ThreadPool) -> None:
    if pool.is_stopped:
        raise ValueError("the stream is closed: read it inside its with block")


def _add_note(error: BaseException, noun: str, key: object) -> None:
    key = key.tolist() if isinstance(key, np.ndarray) else key
    shown = repr(key) if isinstance(key, (str, os.PathLike)) else reprlib.repr(key)
    # What add_note does from Python 3.11 on.
    vars(error).setdefault("__notes__", []).append(f"while fetching {noun} {shown}")
