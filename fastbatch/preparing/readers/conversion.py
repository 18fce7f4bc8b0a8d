"""Chunks of records into the rows of a corpus's columns. This is the workers' part of reading."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fastbatch.arrays.ragged import Ragged
from fastbatch.preparing.readers.dispatch import Refused
from fastbatch.preparing.readers.objects import ABSENT, Objects, absent, describe, look_up
from fastbatch.preparing.readers.records import Fault, Record, Records, Unreadable
from fastbatch.preparing.readers.sources import Request, Source
from fastbatch.preparing.tokenizers.base import Tokenizer
from fastbatch.preparing.tokenizers.eos import Eos


class Converted(NamedTuple):
    columns: dict[str, Ragged]  # empty if no record is good
    bad: list[Fault]
    left_out: int  # by `transform`


class Picked(NamedTuple):
    """What a request wants of a chunk's records."""

    records: Records  # its `whole` has the fields of the request's `record_kind`
    left_out: int = 0


def convert(
    source: Source, records: Records, request: Request, tokenizer: Tokenizer, eos: Mapping[str, Eos]
) -> Converted:
    """The rows that a chunk of `source` becomes. Raises `Refused` where it cannot go on."""
    records, left_out = pick(source, records, request)
    arrays, bad = records.columns, records.bad
    columns: dict[str, Ragged] = {}
    if request.record_kind and records.whole:
        values = [record.value for record in records.whole]
        rendered, faults = request.record_kind.columns(values, tokenizer)
        columns |= rendered
        if faults:
            bad = sorted(bad + [Fault(records.whole[row].place, faults[row]) for row in faults])
            good = np.delete(np.arange(len(values)), list(faults))
            if not len(good):
                return Converted({}, bad, left_out)
            arrays = [array.take(good) for array in arrays]
    for name, kind, array in zip(request.names, request.kinds, arrays):
        columns |= kind.columns(name, array, tokenizer, eos.get(name))
    return Converted(columns, bad, left_out)


def pick(source: Source, records: Records, request: Request) -> Picked:
    """Transforms whole records, and takes the fields from them. Others are that far already."""
    if not records.whole:
        return Picked(records)
    objects = Objects(request._replace(transform=None, record_kind=None))
    kind, whole, left_out = request.record_kind, [], 0
    for place, record, size in records.whole:
        if request.transform:
            record = _transform(source, place, record, request)
            if record is None:
                left_out += 1
                continue
        if kind is None:
            objects.add(place, record)
            continue
        values = {name: look_up(record, name) for name in (*kind.fields, *kind.optional)}
        if lacking := [name for name in kind.fields if values[name] is ABSENT]:
            objects.bad.append(Fault(place, absent(record, lacking[0])))
        elif objects.add(place, record):
            values |= {name: None for name in kind.optional if values[name] is ABSENT}
            whole.append(Record(place, values, size))
    try:
        picked = objects.take(records.places, records.position)
    except Unreadable as error:
        raise Refused(source, Fault(error.place, error.reason)) from None
    return Picked(picked._replace(bad=sorted(records.bad + picked.bad), whole=whole), left_out)


def _transform(source: Source, place: int, record: Any, request: Request) -> Any:
    """A fault of the function is never skipped: that would turn a bug into lost rows."""
    assert request.transform
    try:
        result = request.transform(record)
    except Exception as error:
        reason = f"transform raised {type(error).__name__}: {error}"
        raise Refused(source, Fault(place, reason)) from error
    if result is not None and not isinstance(result, (dict, Mapping)):
        reason = f"transform must return a dict or None, but its result is {describe(result)}"
        raise Refused(source, Fault(place, reason))
    return result


def dtypes(request: Request, tokenizer: Tokenizer, eos: Mapping[str, Eos]) -> dict[str, Any]:
    """The dtype of each column, or None where only the rows can tell."""
    found = dict(request.record_kind.dtypes(tokenizer)) if request.record_kind else {}
    for name, kind in zip(request.names, request.kinds):
        found |= kind.dtypes(name, tokenizer, eos.get(name))
    return found


def stores(request: Request) -> dict[str, str]:
    """The `Kind.stores` of each field's column. Those of a `record_kind` hold rows."""
    return {name: kind.stores for name, kind in zip(request.names, request.kinds)}


def size(records: Records, request: Request) -> int:
    """About how many bytes a chunk holds. Shards are cut by it, so it must never change."""
    values = sum(kind.size(column) for kind, column in zip(request.kinds, records.columns))
    values += sum(record.size for record in records.whole)
    return values + 8 * records.rows + sum(len(fault.reason) for fault in records.bad)
