"""Threads that fetch ahead of a consumer, and hand over their results in order."""

import itertools
import os
import reprlib
import sys
import threading
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from queue import Empty, SimpleQueue
from typing import Any, TypeAlias, TypeVar

from fastbatch._core import MAX_THREADS, enter_worker
from fastbatch.arrays.arguments import as_int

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


@contextmanager
def fetching(
    fetch: Callable[[K], T], keys: Iterable[K], num_workers: int, buffer_size: int, noun: str
) -> Iterator[Iterator[T]]:
    """`map(fetch, keys)`, at most `num_workers * buffer_size` keys ahead of the consumer.

    Only the consumer's thread reads `keys`. An exception's note calls its key `noun`.
    """
    workers = _Workers(fetch, iter(keys), noun)
    grace = None
    try:
        workers.start(num_workers, buffer_size)
        yield workers.results() if num_workers else workers.results_without_threads()
    except KeyboardInterrupt:
        grace = INTERRUPT_GRACE_SECONDS
        raise
    finally:
        workers.stop(grace)


class _Workers:
    """Any free thread takes the next key; the order is that of the slots, which the consumer owns.

    A key is given out only when a slot is free, which is what bounds the memory.
    """

    def __init__(self, fetch: Callable[[Any], Any], keys: Iterator[Any], noun: str) -> None:
        self._fetch, self._keys, self._noun = fetch, keys, noun
        self._tasks: SimpleQueue[tuple[Any, Slot] | None] = SimpleQueue()
        self._slots: deque[Slot] = deque()
        self._threads: list[threading.Thread] = []
        self._process = os.getpid()
        self._stopped = False

    def start(self, num_workers: int, buffer_size: int) -> None:
        try:
            for key in itertools.islice(self._keys, num_workers * buffer_size):
                self._slots.append(SimpleQueue())
                self._tasks.put((key, self._slots[-1]))
        except Exception as error:
            self._end_with(error)
        for number in range(min(num_workers, len(self._slots))):
            # Daemons, so that an iterator which nobody closes does not keep Python from exiting.
            thread = threading.Thread(target=self._work, name=f"fastbatch-{number}", daemon=True)
            self._threads.append(thread)
            thread.start()

    def stop(self, grace: float | None) -> None:
        """Drops the keys not yet begun, and waits for the others: `grace` seconds, or for good."""
        self._stopped = True
        self._tasks.put(None)
        if not sys.is_finalizing():
            deadline = None if grace is None else time.monotonic() + grace
            for thread in self._threads:
                # The garbage collector may close an abandoned iterator from one of its workers.
                if thread.is_alive() and thread is not threading.current_thread():
                    thread.join(None if deadline is None else deadline - time.monotonic())
        self._slots.clear()

    def results(self) -> Iterator[Any]:
        slots, give_out = self._slots, self._tasks.put
        self._check_running()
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
                    give_out((key, slot))
                    break
            except Exception as keys_error:
                self._end_with(keys_error)
            if not slots:
                yield result
                return
            yield result
            if self._stopped:
                self._check_running()

    def results_without_threads(self) -> Iterator[Any]:
        for key in self._keys:
            self._check_running()
            try:
                result = self._fetch(key)
            except BaseException as error:
                self._note(error, key)
                raise
            yield result

    def _end_with(self, error: Exception) -> None:
        """Puts an error from reading the keys in its place, after the keys already given out."""
        self._keys = iter(())
        self._slots.append(SimpleQueue())
        self._slots[-1].put((None, error))

    def _wait_for(self, slot: Slot) -> tuple[Any, BaseException | None]:
        while True:
            try:
                return slot.get(True, FORK_CHECK_SECONDS)
            except Empty:
                pass
            self._check_running()
            if os.getpid() != self._process:
                raise RuntimeError("threads do not survive fork: open the stream in the child")

    def _work(self) -> None:
        enter_worker()
        fetch = self._fetch
        for key, slot in iter(self._tasks.get, None):
            if self._stopped:
                break
            try:
                slot.put((fetch(key), None))
            except BaseException as error:
                try:
                    self._note(error, key)
                finally:
                    slot.put((None, error))
        self._tasks.put(None)  # so that the next worker stops too

    def _check_running(self) -> None:
        if self._stopped:
            raise ValueError("the stream is closed: read it inside its with block")

    def _note(self, error: BaseException, key: object) -> None:
        shown = repr(key) if isinstance(key, (str, os.PathLike)) else reprlib.repr(key)
        # What add_note does from Python 3.11 on.
        vars(error).setdefault("__notes__", []).append(f"while fetching {self._noun} {shown}")
