"""The pool of threads for work that may hang, such as a user's fetch or a remote read."""

import sys
import threading
import time
from collections.abc import Callable
from queue import SimpleQueue
from typing import Any


class ThreadPool:
    """Calls `run(*task)` for each task, on up to `size` threads. `run` must not raise.

    The threads are daemons. Python's exit would wait for those of a `ThreadPoolExecutor`, even for
    one that is stuck.
    """

    def __init__(
        self,
        run: Callable[..., None],
        size: int,
        name: str,
        initializer: Callable[[], None] | None = None,
    ) -> None:
        self._run, self._size, self._name, self._initializer = run, size, name, initializer
        self._tasks: SimpleQueue[tuple[Any, ...] | None] = SimpleQueue()
        self._threads: list[threading.Thread] = []
        self.is_stopped = False

    def submit(self, *task: Any) -> None:
        self._tasks.put(task)
        if len(self._threads) < self._size:
            name = f"{self._name}-{len(self._threads)}"
            self._threads.append(threading.Thread(target=self._work, name=name, daemon=True))
            self._threads[-1].start()

    def stop(self, timeout: float | None) -> None:
        """Drops the tasks not yet begun, and waits up to `timeout` seconds for the others."""
        self.is_stopped = True
        self._tasks.put(None)
        if sys.is_finalizing():
            return
        deadline = None if timeout is None else time.monotonic() + timeout
        for thread in self._threads:
            # The garbage collector may close an abandoned iterator from one of its own threads.
            if thread.is_alive() and thread is not threading.current_thread():
                thread.join(None if deadline is None else deadline - time.monotonic())

    def _work(self) -> None:
        if self._initializer:
            self._initializer()
        while (task := self._tasks.get()) and not self.is_stopped:
            self._run(*task)
            del task  # so that an idle thread keeps no data alive
        self._tasks.put(None)  # so that the next thread stops too
