"""Tasks: how the inputs are split into them, and how a worker turns one into a shard.

The split depends only on the inputs and the options, so the shards are the same whoever runs the
tasks, in whatever order and however often.
"""

import itertools
import pickle
import platform
import zlib
from collections import Counter
from collections.abc import Generator, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fastbatch.files.arrow_files import pa
from fastbatch.files.reading import split_file
from fastbatch.files.records import BadLine, Chunk, Span
from fastbatch.files.stores import InputFile
from fastbatch.preparing.readers import conversion, inputs
from fastbatch.preparing.readers.fields import Request
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos
from fastbatch.store.shard_files import read_lines
from fastbatch.store.shards import ShardWriter, Workspace
from fastbatch.system.notices import collecting

# A file that can only be read from its start goes to one worker if it is at most this share of the
# input. The other workers then have enough to do, and this process could not read for them all.
_WHOLE_FILE_SHARE = 1 / 256
# Opening a file costs about as much as reading this many bytes.
_FILE_COST = 2048
# What a worker reads at once where no Python code sees each record. With GPT-2 on fastokens, a task
# takes a quarter less time than in chunks of 256 KiB. 4 MiB would save another eighth, but costs
# each worker 40 MB more on random words.
_BULK_BYTES = 1 << 20
# And what it reads as Python records. In larger chunks, more of them grow old enough to set off a
# full garbage collection, which takes as long as 5 MB of chats once transformers is imported.
_RECORD_BYTES = 128 << 10


class Task(NamedTuple):
    """Whole `sources`, or a `span` of one, or `records` of one that were read beforehand."""

    name: str
    size: int  # the bytes of input that it stands for
    sources: Sequence[InputFile]
    span: Span | None = None
    records: Sequence[Chunk] | None = None
    refused: inputs.InputError | None = None  # what ended the reading of `records`
    last: bool = True  # whether `records` reach the end of their file
    notices: Mapping[str, int] | None = None  # those that reading `records` gave
    checksum: int | None = None  # of `records`, if they come from a file


def default_shard_bytes(sources: Sequence[InputFile], in_bulk: bool) -> int:
    """Shards small enough to spread over workers and to redo after a crash, but few to map.

    Where no Python code sees each record, a megabyte is done so soon that its files cost a sixth
    of the time, so a small input gets fewer shards.
    """
    total = sum(source.unpacked_size for source in sources)
    return max(256 << 10, min(total // (16 if in_bulk else 64), 4 << 20), total // 8192)


def worker_chunk_bytes(request: Request, in_bulk: bool) -> int:
    """How much a worker reads at once. Unlike the chunks of a stream, this changes no shard."""
    if request.as_records:
        return min(request.chunk_bytes, _RECORD_BYTES)
    return _BULK_BYTES if in_bulk else request.chunk_bytes


def split_into_tasks(
    sources: Sequence[InputFile], request: Request, size: int, workspace: Workspace
) -> Generator[Task, None, None]:
    """Tasks of about `size` bytes of text, in row order. Small files share one."""
    if sources[0].in_memory:  # it is the only source, and workers cannot read it
        yield from _stream(0, sources[0], request, size, workspace)
        return
    whole = max(size, _WHOLE_FILE_SHARE * sum(source.unpacked_size for source in sources))
    options = request.read_options()
    first = weight = 0  # of the small files that wait for a task
    for number, source in enumerate(sources):
        spans = split_file(source, options, size) if source.unpacked_size > size else None
        alone = spans is not None or source.unpacked_size > whole
        if first < number and (alone or weight >= size):
            yield _group(sources, first, number)
            first, weight = number, 0
        if not alone:
            weight += source.unpacked_size + _FILE_COST
            continue
        first = number + 1
        if spans is None:
            yield from _stream(number, source, request, size, workspace)
        for part, span in enumerate(spans or ()):
            yield Task(_name(number, part), span.size, [source], span)
    if first < len(sources):
        yield _group(sources, first, len(sources))


def _name(source: int, part: int) -> str:
    return f"{source:05}-{part:05}"


def _group(sources: Sequence[InputFile], start: int, stop: int) -> Task:
    group = sources[start:stop]
    return Task(_name(start, 0), sum(source.size for source in group), group)


def _stream(
    number: int, source: InputFile, request: Request, size: int, workspace: Workspace
) -> Iterator[Task]:
    """Reads a file here and hands out its records, unless an earlier attempt finished them all."""
    finished: list[Task] = []
    while shard := workspace.finished(name := _name(number, len(finished))):
        finished.append(Task(name, shard.notes["size"], [source]))
        if shard.notes["last"]:
            yield from finished
            return

    chunks, part, start = inputs.read(source, request), 0, 0
    batch: list[Chunk] = []
    notices: Counter[str] = Counter()
    taken, refused = 0, None
    while True:
        with collecting() as fresh:
            try:
                records = next(chunks, None)
            except inputs.InputError as error:
                records, refused = None, error
        if records is not None and taken >= size:
            stop = min(batch[-1].position, source.size)
            name = _name(number, part)
            task = Task(name, stop - start, [source], records=batch, last=False, notices=notices)
            yield _with_checksum(task, workspace)
            part, start, batch, notices, taken = part + 1, stop, [], Counter(), 0
        notices.update(fresh)
        if records is None:
            break
        batch.append(records)
        taken += conversion.size(records, request)
    rest = source.size - start
    name = _name(number, part)
    task = Task(name, rest, [source], records=batch, refused=refused, notices=notices)
    yield _with_checksum(task, workspace)


def _with_checksum(task: Task, workspace: Workspace) -> Task:
    """Drops the task's finished shard unless it was made of the same records.

    Damage in a compressed file shows only at its end, and a good download of it has the same size
    and time. So the shards of an attempt that did not get there prove nothing.
    """
    if task.sources[0].in_memory:
        return task
    try:
        checksum: int | None = _checksum(task.records)
    except RecursionError:
        checksum = None
    shard = workspace.finished(task.name)
    if shard and (checksum is None or shard.notes.get("checksum") != checksum):
        workspace.manifest_path(task.name).unlink()
    return task._replace(checksum=checksum)


def _checksum(value: object) -> int:
    buffers: list[pickle.PickleBuffer] = []  # of Arrow arrays, which are then not copied
    checksum = zlib.crc32(pickle.dumps(value, 5, buffer_callback=buffers.append))
    for buffer in buffers:
        checksum = zlib.crc32(buffer, checksum)
    return checksum


class Attempt(NamedTuple):
    """What all tasks of one attempt at a job have in common.

    The file `running_flag` exists while the attempt lasts. Removing it stops the workers of any
    executor after their current chunk. A worker that never sees it is on another file system.
    """

    workspace: Workspace
    running_flag: Path
    request: Request
    tokenizer: Tokenizer
    eos: dict[str, Eos]  # by field
    skip: bool
    local: bool  # whether the workers are threads of the calling process


def run_task(attempt: Attempt, task: Task) -> Any:
    """Writes the task's shard, and returns the notes that are stored with it."""
    _check_running(attempt)
    tokenizer, places, left_out = attempt.tokenizer, 0, 0
    with ShardWriter(attempt.workspace, task.name) as shard, collecting() as notices:
        for number, source in enumerate(task.sources):
            for records in _read(attempt, task, source):
                _check_running(attempt)
                with inputs.errors_of(source):
                    rows = conversion.convert(
                        records, source, attempt.request, tokenizer, attempt.eos
                    )
                if rows.bad and not attempt.skip:
                    raise inputs.InputError(source, rows.bad[0], skippable=True)
                for bad in rows.bad:
                    shard.skipped.append([number, *bad])
                if rows.columns:
                    shard.append(rows.columns)
                places, left_out = records.last_line, left_out + rows.left_out
        _check_running(attempt)
        notices.update(task.notices or {})
        notes = {
            "size": task.size,
            "last": task.last,
            "checksum": task.checksum,
            "places": places,
            "skipped": shard.skipped.count,
            "left_out": left_out,
            "engine": tokenizer.engine,
            "notices": list(notices.items()),
        }
        shard.finish(notes, sync=not attempt.local)
    return notes


def read_skipped(workspace: Workspace, task: Task) -> Iterator[tuple[InputFile, BadLine]]:
    """The records that a finished task skipped."""
    shard = workspace.finished(task.name)
    if shard and shard.skipped:
        for number, line, reason in read_lines(workspace.shards, shard.skipped):
            yield task.sources[number], BadLine(line, reason)


def _check_running(attempt: Attempt) -> None:
    if not attempt.running_flag.exists():
        raise _not_shared(attempt.workspace.shards.parent)


def _not_shared(path: object) -> OSError:
    return FileNotFoundError(
        f"a worker on {platform.node()} does not see {path}; the inputs and out must stay in "
        "place, on a file system that all workers share under the same paths"
    )


def _read(attempt: Attempt, task: Task, source: InputFile) -> Iterator[Chunk]:
    if task.records is not None:
        yield from _joined(task.records, attempt.request)
        if task.refused:
            raise task.refused
        return
    size = attempt.request.chunk_bytes
    if task.span and task.span.size > size:  # equal chunks, since a small last one costs as much
        size = task.span.size // (task.span.size // size)
    try:
        source.check_unchanged()
        yield from inputs.read(source, attempt.request._replace(chunk_bytes=size), task.span)
    except FileNotFoundError:
        raise _not_shared(source.path) from None


def _joined(chunks: Sequence[Chunk], request: Request) -> Iterator[Chunk]:
    """Chunks of the size that workers read. A stream's are smaller, since they fix its shards."""
    ends = itertools.accumulate(conversion.size(chunk, request) for chunk in chunks)
    keys = [
        (end // request.chunk_bytes, [column.type for column in chunk.columns.values()])
        for chunk, end in zip(chunks, ends)
    ]
    for _, group in itertools.groupby(zip(keys, chunks), lambda pair: pair[0]):
        parts = [chunk for _, chunk in group]
        yield parts[-1]._replace(
            columns={
                name: pa.concat_arrays([part.columns[name] for part in parts])
                for name in parts[0].columns
            },
            records=[record for part in parts for record in part.records],
            bad=[bad for part in parts for bad in part.bad],
            left_out=sum(part.left_out for part in parts),
        )
