"""Keeps the workers supplied with tasks, and reports on them in row order."""

import os
from collections import Counter
from collections.abc import Iterable, Iterator
from concurrent.futures import FIRST_COMPLETED, Future, wait
from pathlib import Path
from typing import Any

from fastbatch.preparing.jobs.executors import Pool
from fastbatch.preparing.jobs.tasks import Task
from fastbatch.preparing.jobs.worker import Attempt, read_skipped, run_task
from fastbatch.preparing.readers.dispatch import FORMATS, Refused

# How long tasks get to reach the end of their chunk after Ctrl-C. One that hangs is left behind.
_GRACE_SECONDS = 1.0


def new_marker(scratch: Path) -> Path:
    """A new `Attempt.marker`. That of a killed attempt is removed, which stops its workers."""
    for old in scratch.glob("*.marker"):
        old.unlink()
    marker = scratch / f"{os.urandom(8).hex()}.marker"
    marker.touch()
    return marker


class Schedule:
    """Runs the tasks of a job that no earlier attempt finished.

    Of several faults, the first in the input is the one raised, whichever was met first.
    """

    def __init__(self, attempt: Attempt, pool: Pool, bar: Any) -> None:
        self._attempt, self._pool, self._bar = attempt, pool, bar
        self.tasks: list[Task] = []
        self._notes: dict[int, Any] = {}
        self._running: dict[Future[Any], int] = {}
        self._failures: dict[int, BaseException] = {}

    def run(self, tasks: Iterable[Task]) -> None:
        patience = None
        try:
            for number, task in enumerate(tasks):
                self.tasks.append(task._replace(records=None))
                shard = self._attempt.workspace.finished(task.name)
                if shard is None:
                    self._running[self._pool.submit(run_task, self._attempt, task)] = number
                else:
                    self._adopt(number, shard.notes)
                if len(self._running) >= self._pool.window:
                    self._collect()
                if self._failures:
                    break
            while any(number < self._first_failure for number in self._running.values()):
                self._collect()
        except (KeyboardInterrupt, SystemExit):
            patience = _GRACE_SECONDS
            raise
        finally:  # stops the tasks that are left
            self._attempt.marker.unlink(missing_ok=True)
            wait([future for future in self._running if not future.cancel()], patience)
        if self._failures:
            error = self._failures[self._first_failure]
            if isinstance(error, Refused):
                *_, start = self._starts(self._first_failure + 1)
                raise error.for_user(start)
            raise error

    def skipped(self) -> Iterator[dict[str, Any]]:
        """The records that were left out, as the corpus lists them."""
        for number, start in enumerate(self._starts(len(self.tasks))):
            if self._notes[number]["skipped"]:
                for source, bad in read_skipped(self._attempt.workspace, self.tasks[number]):
                    place = FORMATS[source.format].place
                    yield {"file": source.path, place: start + bad.place, "reason": bad.reason}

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

    def _starts(self, count: int) -> Iterator[int]:
        """For each of the first `count` tasks, the lines or rows of its file before its span."""
        start = 0
        for number, task in enumerate(self.tasks[:count]):
            continues_file = task.span and task.span.start
            start = start + self._notes[number - 1]["places"] if continues_file else 0
            yield start

    def _collect(self) -> None:
        for future in wait(self._running, return_when=FIRST_COMPLETED).done:
            number, error = self._running.pop(future), future.exception()
            if error is None:
                self._notes[number] = future.result()
                self._bar.update(self.tasks[number].size)
            else:
                self._failures[number] = error

    def _adopt(self, number: int, notes: Any) -> None:
        """Takes over a task that an earlier attempt finished."""
        task, bar, self._notes[number] = self.tasks[number], self._bar, notes
        if notes["skipped"] and not self._attempt.skip:
            source, fault = next(read_skipped(self._attempt.workspace, task))
            self._failures[number] = Refused(source, fault, skippable=True)
        if not bar.disable:  # `update` would count this work in the bar's rate
            bar.initial, bar.n, bar.last_print_n = (
                count + task.size for count in (bar.initial, bar.n, bar.last_print_n)
            )
