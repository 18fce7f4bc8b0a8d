"""A look at the first good records, which tell the fields' kinds.

It also brings the commonest mistake, a wrong field, to light before anything is written.
"""

import copy
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from fastbatch.files.records import BadLine, Chunk, ReadOptions
from fastbatch.files.stores import InputFile
from fastbatch.preparing.readers import inputs
from fastbatch.preparing.readers.conversion import select_fields
from fastbatch.preparing.readers.fields import Request
from fastbatch.preparing.readers.inputs import InputError
from fastbatch.preparing.readers.kinds import TEXT, kind_of_column
from fastbatch.preparing.readers.masks import RecordKind
from fastbatch.system.notices import collecting

# The input that is read at once. A function's fingerprint covers the first chunk, and a stream's
# shards end with a chunk, so with another size stored corpora would no longer be recognised.
_CHUNK_BYTES = 256 << 10
# After this many bad records and no good one, skipping is unlikely to be the way out.
_ENOUGH_BAD = 1000
_READ_OPTIONS = ("unit", "format", "encoding", "quotes", "delimiter")


class Sample(NamedTuple):
    request: Request  # with its kinds
    texts: list[Any]  # Arrow arrays, by which a tokenizer can be recognised
    rows: int  # 0 if the input has no record, and the kinds are only defaults


def read_sample(
    sources: Sequence[InputFile], options: dict[str, Any], record_kind: RecordKind | None
) -> Sample:
    """Reads up to the first chunk that has a good record. `options` are those of `prepare`."""
    request = Request(
        tuple(options["fields"]),
        ReadOptions(**{key: options[key] for key in _READ_OPTIONS}),
        chunk_bytes=min(options["shard_bytes"] or _CHUNK_BYTES, _CHUNK_BYTES),
        keep=tuple(options["keep"]),
        transform=options["transform"],
        record_kind=record_kind,
    )
    skip = options["on_error"] == "skip"
    with collecting():  # the warnings come again when these records are read for the corpus
        chunk = _first_good_chunk(sources, request._replace(sampling=True), skip)
    # Without a record to tell, every field is taken for text.
    columns = chunk.columns or dict.fromkeys(request.names, TEXT.array([]))
    kinds = tuple(
        kind_of_column(name, values.type, name in request.keep) for name, values in columns.items()
    )
    texts = [values for kind, values in zip(kinds, chunk.columns.values()) if kind is TEXT]
    if record_kind and chunk.records:
        # Not the renderings, which may hold the date.
        values = [record.value[field] for record in chunk.records for field in record_kind.fields]
        texts.append(TEXT.array(list(map(ascii, values))))
    return Sample(request._replace(kinds=kinds), texts, chunk.rows)


def _first_good_chunk(sources: Sequence[InputFile], request: Request, skip: bool) -> Chunk:
    first_bad, count = None, 0
    try:
        for source in sources:
            with inputs.errors_of(source), closing(inputs.read(source, request)) as chunks:
                for chunk in chunks:
                    selected = _select_from_copy(chunk, request)
                    if request.record_kind:
                        selected = _drop_if_all_bad(
                            selected, request.record_kind.for_source(source)
                        )
                    if selected.bad and not first_bad:
                        first_bad = InputError(source, selected.bad[0])
                    if selected.rows:
                        if first_bad and not skip:
                            raise InputError(first_bad.source, first_bad.bad, skippable=True)
                        _check_repeatable(chunk, request)
                        return selected
                    count += len(selected.bad)
                    if first_bad and not skip and count >= _ENOUGH_BAD:
                        raise first_bad
    except InputError as error:
        earlier = first_bad if not (skip or error.skippable) else None
        raise (earlier or error).for_user() from error.__cause__
    if first_bad:
        lead = "every record is bad; the first is " if skip else ""
        raise ValueError(f"{lead}{first_bad.for_user()}")
    return Chunk(0, 0)


def _drop_if_all_bad(chunk: Chunk, kind: RecordKind) -> Chunk:
    """The chunk as it is, or only its bad records if `kind` refuses every record."""
    bad = list(chunk.bad)
    for line, value, _ in chunk.records:
        reason = kind.fault(value)
        if reason is None:
            return chunk
        bad.append(BadLine(line, reason))
    return Chunk(chunk.last_line, chunk.position, bad=sorted(bad))


def _select_from_copy(chunk: Chunk, request: Request) -> Chunk:
    """`transform` may change its argument, and records from memory come again for the corpus."""
    records = chunk.records
    if request.transform:
        records = [record._replace(value=_deep_copy(record.value)) for record in records]
    return select_fields(chunk._replace(records=records), request)


def _deep_copy(value: Any) -> Any:
    """As `copy.deepcopy`, whose recursion ends long before that of the JSON parser."""
    top, copies = [value], {}
    pending: list[Any] = [top]
    while pending:
        container = pending.pop()
        for key in container if type(container) is dict else range(len(container)):
            item = container[key]
            if type(item) not in (dict, list):
                container[key] = copy.deepcopy(item)
                continue
            if id(item) not in copies:
                copies[id(item)] = item.copy()
                pending.append(copies[id(item)])
            container[key] = copies[id(item)]
    return top[0]


def _check_repeatable(chunk: Chunk, request: Request) -> None:
    """A transform that drops what it has seen before would drop every record of the sample."""
    alone = (chunk._replace(records=[record]) for record in chunk.records)
    if request.transform and not any(_select_from_copy(one, request).rows for one in alone):
        raise ValueError(
            "transform kept the first records, and left them out when it was given them again; "
            "its result must depend on the record alone. To drop duplicates or take the first "
            "records, filter in a generator and pass that as inputs"
        )
