"""What a worker does with a task: read, tokenize, and write the shard."""

import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.preparing.jobs.tasks import Task
from fastbatch.preparing.readers import conversion, dispatch
from fastbatch.preparing.readers.records import Fault, Records
from fastbatch.preparing.readers.sources import Request, Source
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos
from fastbatch.store.shard_files import read_lines
from fastbatch.store.shards import ShardWriter, Workspace
from fastbatch.system.notices import collecting


class Attempt(NamedTuple):
    """What all tasks of one attempt at a job have in common.

    The file `marker` exists while the attempt lasts. To remove it stops the workers of any executor
    within a chunk, and a worker that never sees it is on another file system.
    """

    workspace: Workspace
    marker: Path
    request: Request
    tokenizer: Tokenizer
    eos: dict[str, Eos]  # by field
    skip: bool
    local: bool  # whether the workers are threads of the calling process


def run_task(attempt: Attempt, task: Task) -> Any:
    """Writes the task's shard, and returns the notes that are stored with it."""
    _check_marker(attempt)
    tokenizer, places, left_out = attempt.tokenizer, 0, 0
    with ShardWriter(attempt.workspace, task.name) as shard, collecting() as notices:
        for number, source in enumerate(task.sources):
            for records in _read(attempt, task, source):
                _check_marker(attempt)
                rows = conversion.convert(source, records, attempt.request, tokenizer, attempt.eos)
                if rows.bad and not attempt.skip:
                    raise dispatch.Refused(source, rows.bad[0], skippable=True)
                for bad in rows.bad:
                    shard.skipped.append([number, *bad])
                if rows.columns:
                    shard.append(rows.columns)
                places, left_out = records.places, left_out + rows.left_out
        _check_marker(attempt)
        notices.update(task.notices or {})
        notes = {
            "size": task.size,
            "last": task.last,
            "places": places,
            "skipped": shard.skipped.count,
            "left_out": left_out,
            "engine": tokenizer.engine,
            "notices": list(notices.items()),
        }
        shard.finish(notes, sync=not attempt.local)
    return notes


def read_skipped(workspace: Workspace, task: Task) -> Iterator[tuple[Source, Fault]]:
    """The records that a finished task left out."""
    shard = workspace.finished(task.name)
    if shard and shard.skipped:
        for number, place, reason in read_lines(workspace.shards, shard.skipped):
            yield task.sources[number], Fault(place, reason)


def _check_marker(attempt: Attempt) -> None:
    if not attempt.marker.exists():
        raise _not_shared(attempt.workspace.shards.parent)


def _not_shared(path: object) -> OSError:
    return FileNotFoundError(
        f"a worker on {platform.node()} does not see {path}; the inputs and out must stay in "
        "place, on a file system that all workers share under the same paths"
    )


def _read(attempt: Attempt, task: Task, source: Source) -> Iterator[Records]:
    if task.records is not None:
        yield from task.records
        if task.refused:
            raise task.refused
        return
    try:
        source.check_unchanged()
        yield from dispatch.read(source, attempt.request, task.span)
    except FileNotFoundError:
        raise _not_shared(source.path) from None
