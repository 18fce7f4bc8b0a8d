"""Runs a job's tasks on threads, on the user's executor or on Ray, with results in row order."""

import os
from collections import Counter
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import FIRST_COMPLETED, Executor, Future, wait
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.arrays.threads import get_num_threads
from fastbatch.files.reading import line_word
from fastbatch.preparing.jobs.tasks import Attempt, Task, read_skipped, run_task
from fastbatch.preparing.readers.inputs import InputError
from fastbatch.system.extras import require
from fastbatch.system.thread_pool import ThreadPool


class Pool(NamedTuple):
    submit: Callable[..., Future[Any]]
    max_pending: int  # the most tasks under way, which bounds the records held in memory


@contextmanager
def open_pool(executor: str | Executor, workers: int | None) -> Iterator[Pool]:
    if isinstance(executor, Executor):
        size = getattr(executor, "_max_workers", None) or get_num_threads()
        yield Pool(executor.submit, workers or size + 1)
    elif executor == "ray":
        with _connect_to_ray() as ray:
            # Tasks that wait are what makes an autoscaler add nodes.
            cpus = int(ray.cluster_resources().get("CPU", 0))
            yield _ray_pool(ray, workers or max(2 * cpus, 8))
    else:
        # Threads are enough: tokenizers, pyarrow, hashing and writing all release the GIL.
        with _thread_pool(workers or get_num_threads()) as pool:
            yield pool


@contextmanager
def _thread_pool(size: int) -> Iterator[Pool]:
    threads = ThreadPool(_run_into, size, "fastbatch-prepare")

    def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        result: Future[Any] = Future()
        threads.submit(result, function, arguments)
        return result

    try:
        yield Pool(submit, size + 1)
    except BaseException:
        threads.stop(0)  # a task that hangs must not hold up the error
        raise
    threads.stop(None)


def _run_into(result: Future[Any], function: Callable[..., Any], arguments: Any) -> None:
    if result.set_running_or_notify_cancel():
        try:
            result.set_result(function(*arguments))
        except BaseException as error:
            result.set_exception(error)


@contextmanager
def _connect_to_ray() -> Iterator[Any]:
    """Joins a running cluster. Without an address, or with "local", Ray would start one."""
    ray = require("ray", "ray")
    if ray.is_initialized():
        yield ray
        return
    address = os.environ.get("RAY_ADDRESS") or "auto"
    advice = (
        'executor="ray" joins a running cluster and never starts one: run `ray start --head`, '
        "set RAY_ADDRESS to a cluster's address, or call ray.init() first"
    )
    if address == "local":
        raise ConnectionError(f'RAY_ADDRESS is "local"; {advice}')
    try:
        ray.init(address=address, logging_level="warning")
    except ConnectionError as error:
        raise ConnectionError(f"no Ray cluster was found; {advice}") from error
    try:
        yield ray
    finally:
        ray.shutdown()


def _ray_pool(ray: Any, max_pending: int) -> Pool:
    remote = ray.remote(num_cpus=1)(_call)

    def submit(function: Callable[..., Any], *arguments: Any) -> Future[Any]:
        result: Future[Any] = Future()

        def settle(done: Future[Any]) -> None:
            if not result.set_running_or_notify_cancel():
                return
            error = done.exception()
            if error is None:
                result.set_result(done.result())
            elif isinstance(error, ray.exceptions.RayTaskError):
                result.set_exception(error.cause)
            else:
                reason = f"Ray lost a task; run again to go on from the finished shards: {error}"
                result.set_exception(ChildProcessError(reason))

        remote.remote(function, *arguments).future().add_done_callback(settle)
        return result

    return Pool(submit, max_pending)


def _call(function: Callable[..., Any], *arguments: Any) -> Any:
    return function(*arguments)


_POLL_SECONDS = 0.5
# How long tasks get to reach the end of their chunk after Ctrl-C. One that hangs is left behind.
_GRACE_SECONDS = 1.0


def new_running_flag(scratch: Path) -> Path:
    """A new `Attempt.running_flag`. Removing a killed attempt's flag stops its workers."""
    for old in scratch.glob("*.marker"):
        old.unlink()
    flag = scratch / f"{os.urandom(8).hex()}.marker"
    flag.touch()
    return flag


class TaskRunner:
    """Runs the tasks of a job that no earlier attempt finished.

    If several tasks fail, the error is that of the first in the input, whichever failed first.
    """

    def __init__(self, attempt: Attempt, pool: Pool, bar: Any) -> None:
        self._attempt, self._pool, self._bar = attempt, pool, bar
        self.tasks: list[Task] = []
        self._notes: dict[int, Any] = {}
        self._running: dict[Future[Any], int] = {}
        self._failures: dict[int, BaseException] = {}

    def run(self, tasks: Generator[Task, None, None]) -> None:
        timeout = None
        try:
            for number, task in enumerate(tasks):
                self.tasks.append(task._replace(records=None))
                shard = self._attempt.workspace.finished(task.name)
                if shard is None:
                    self._running[self._pool.submit(run_task, self._attempt, task)] = number
                else:
                    self._reuse(number, shard.notes)
                if len(self._running) >= self._pool.max_pending:
                    self._collect()
                if self._failures:
                    break
            while any(number < self._first_failure for number in self._running.values()):
                self._collect()
        except (KeyboardInterrupt, SystemExit):
            timeout = _GRACE_SECONDS
            raise
        finally:  # stops the tasks that are left
            self._attempt.running_flag.unlink(missing_ok=True)
            wait([future for future in self._running if not future.cancel()], timeout)
            tasks.close()  # or an error's traceback keeps the file open that they are read from
        if self._failures:
            raise self._error_of(self._first_failure)

    def skipped(self) -> Iterator[dict[str, Any]]:
        """The skipped records, as the corpus lists them."""
        for number, start in enumerate(self._first_lines(len(self.tasks))):
            if self._notes[number]["skipped"]:
                for source, bad in read_skipped(self._attempt.workspace, self.tasks[number]):
                    place = line_word(source)
                    yield {"file": source.path, place: start + bad.line, "reason": bad.reason}

    def notices(self) -> Counter[str]:
        """What the tasks have to tell the user, in row order, also those of earlier attempts."""
        notices: Counter[str] = Counter()
        for _, notes in sorted(self._notes.items()):
            notices.update(dict(notes["notices"]))
        return notices

    def total(self, count: str) -> int:
        """The records of all tasks that were "skipped", or "left_out"."""
        return sum(notes[count] for notes in self._notes.values())

    def engines(self) -> set[str]:
        return {notes["engine"] for notes in self._notes.values() if notes["engine"]}

    @property
    def _first_failure(self) -> int:
        return min(self._failures, default=len(self.tasks))

    def _error_of(self, number: int) -> BaseException:
        """A failed task's error, with the line in its file if the input is at fault."""
        error = self._failures[number]
        if not isinstance(error, InputError):
            return error
        *_, start = self._first_lines(number + 1)
        error.find_line(self._attempt.request, self.tasks[number].span)
        return error.for_user(start)

    def _first_lines(self, count: int) -> Iterator[int]:
        """For each of the first `count` tasks, the lines or rows of its file before its span."""
        start = 0
        for number, task in enumerate(self.tasks[:count]):
            continues_file = task.span and task.span.start
            start = start + self._notes[number - 1]["places"] if continues_file else 0
            yield start

    def _collect(self) -> None:
        # A Ctrl-C that comes just before a wait begins is noticed only when that wait ends.
        while not (done := wait(self._running, _POLL_SECONDS, FIRST_COMPLETED).done):
            pass
        for future in done:
            number, error = self._running.pop(future), future.exception()
            if error is None:
                self._notes[number] = future.result()
                self._bar.update(self.tasks[number].size)
            else:
                self._failures[number] = error

    def _reuse(self, number: int, notes: Any) -> None:
        """Takes over a task that an earlier attempt finished."""
        task, bar, self._notes[number] = self.tasks[number], self._bar, notes
        if notes["skipped"] and not self._attempt.skip:
            source, fault = next(read_skipped(self._attempt.workspace, task))
            self._failures[number] = InputError(source, fault, skippable=True)
        if not bar.disable:  # `update` would count this work in the bar's rate
            bar.initial, bar.n, bar.last_print_n = (
                count + task.size for count in (bar.initial, bar.n, bar.last_print_n)
            )
