"""The inputs cut into tasks, each of which writes one shard.

The cuts depend only on the inputs and the options, so the shards are the same whoever runs the
tasks, in whatever order and however often.
"""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple

from fastbatch.preparing.readers import conversion, dispatch
from fastbatch.preparing.readers.records import Records
from fastbatch.preparing.readers.sources import Request, Source, Span
from fastbatch.store.shards import Workspace
from fastbatch.system.notices import collecting

# A file that cannot be entered in the middle is left to one worker if it is at most this share
# of the input: other workers then have enough to do, and this process cannot read for them all.
_WHOLE_FILE_SHARE = 1 / 256
# Opening a file costs about as much as reading this many bytes.
_FILE_COST = 2048


class Task(NamedTuple):
    """Whole `sources`, or a `span` of one, or `records` of one that were read beforehand."""

    name: str
    size: int  # the bytes of input that it stands for
    sources: Sequence[Source]
    span: Span | None = None
    records: Sequence[Records] | None = None
    refused: dispatch.Refused | None = None  # what ended the reading of `records`
    last: bool = True  # whether `records` reach the end of their file
    notices: Mapping[str, int] | None = None  # those that reading `records` gave


def default_shard_bytes(sources: Sequence[Source], in_bulk: bool) -> int:
    """Shards small enough to spread over workers and to redo after a crash, but few to map.

    Where no Python code sees each record, a megabyte is done so soon that its files cost a sixth
    of the time, so a small input gets fewer shards.
    """
    total = sum(source.weight for source in sources)
    return max(256 << 10, min(total // (16 if in_bulk else 64), 4 << 20), total // 8192)


def cut(
    sources: Sequence[Source], request: Request, size: int, workspace: Workspace
) -> Iterator[Task]:
    """Tasks of about `size` bytes of text, in row order. Small files share one."""
    if sources[0].in_memory:  # it is the only source, and out of the workers' reach
        yield from _stream(0, sources[0], request, size, workspace)
        return
    whole = max(size, _WHOLE_FILE_SHARE * sum(source.weight for source in sources))
    first = weight = 0  # of the small files that wait for a task
    for number, source in enumerate(sources):
        spans = dispatch.split(source, request, size) if source.weight > size else None
        alone = spans is not None or source.weight > whole
        if first < number and (alone or weight >= size):
            yield _group(sources, first, number)
            first, weight = number, 0
        if not alone:
            weight += source.weight + _FILE_COST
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


def _group(sources: Sequence[Source], start: int, stop: int) -> Task:
    group = sources[start:stop]
    return Task(_name(start, 0), sum(source.size for source in group), group)


def _stream(
    number: int, source: Source, request: Request, size: int, workspace: Workspace
) -> Iterator[Task]:
    """Reads a file here and hands out its records, unless an earlier attempt finished them all."""
    finished: list[Task] = []
    while shard := workspace.finished(name := _name(number, len(finished))):
        finished.append(Task(name, shard.notes["size"], [source]))
        if shard.notes["last"]:
            yield from finished
            return

    chunks, part, start = dispatch.read(source, request), 0, 0
    batch: list[Records] = []
    notices: Counter[str] = Counter()
    taken, refused = 0, None
    while True:
        with collecting() as fresh:
            try:
                records = next(chunks, None)
            except dispatch.Refused as error:
                records, refused = None, error
        if records is not None and taken >= size:
            stop = min(batch[-1].position, source.size)
            name = _name(number, part)
            yield Task(name, stop - start, [source], records=batch, last=False, notices=notices)
            part, start, batch, notices, taken = part + 1, stop, [], Counter(), 0
        notices.update(fresh)
        if records is None:
            break
        batch.append(records)
        taken += conversion.size(records, request)
    rest = source.size - start
    yield Task(_name(number, part), rest, [source], records=batch, refused=refused, notices=notices)
