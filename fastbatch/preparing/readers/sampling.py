"""A look at the first good records, which tell the fields' kinds.

It also brings the commonest mistake, a wrong field, to light before anything is written.
"""

import copy
from collections.abc import Sequence
from contextlib import closing
from typing import Any, NamedTuple

from fastbatch.preparing.readers import dispatch
from fastbatch.preparing.readers.conversion import pick
from fastbatch.preparing.readers.dispatch import Refused
from fastbatch.preparing.readers.kinds import TEXT, RecordKind, kind_of, pa
from fastbatch.preparing.readers.records import Fault, Records
from fastbatch.preparing.readers.sources import Request, Source
from fastbatch.system.notices import collecting

# After this many bad records and no good one, skipping is unlikely to be the way out.
_ENOUGH_BAD = 1000


class Sample(NamedTuple):
    request: Request  # with its kinds
    texts: list[Any]  # Arrow arrays, by which a tokenizer can be recognised
    rows: int  # 0 if the input has no record, and the kinds are only defaults


def settle(sources: Sequence[Source], request: Request, skip: bool) -> Sample:
    """Reads up to the first chunk that has a good record."""
    with collecting():  # the warnings come again when these records are read for the corpus
        records = _first_records(sources, request._replace(sampling=True), skip)
    # Without a record to tell, every field is taken for text.
    columns = records.columns or [pa.array([], TEXT.arrow_type)] * len(request.names)
    kinds = tuple(
        kind_of(name, values.type, name in request.keep)
        for name, values in zip(request.names, columns)
    )
    texts = [array for kind, values in zip(kinds, records.columns) for array in kind.texts(values)]
    if request.record_kind and records.whole:
        found = request.record_kind.texts([record.value for record in records.whole])
        texts += [pa.array(found, TEXT.arrow_type)] if found else []
    return Sample(request._replace(kinds=kinds), texts, records.rows)


def _first_records(sources: Sequence[Source], request: Request, skip: bool) -> Records:
    first_bad, count = None, 0
    try:
        for source in sources:
            with closing(dispatch.read(source, request)) as chunks:
                for chunk in chunks:
                    records = _pick_from_copy(source, chunk, request)
                    if request.record_kind:
                        records = _unless_all_bad(records, request.record_kind)
                    if records.bad and not first_bad:
                        first_bad = Refused(source, records.bad[0])
                    if records.rows:
                        if first_bad and not skip:
                            raise Refused(first_bad.source, first_bad.fault, skippable=True)
                        _check_repeatable(source, chunk, request)
                        return records
                    count += len(records.bad)
                    if first_bad and not skip and count >= _ENOUGH_BAD:
                        raise first_bad
    except Refused as error:
        earlier = first_bad if not (skip or error.skippable) else None
        raise (earlier or error).for_user() from error.__cause__
    if first_bad:
        lead = "every record is bad; the first is " if skip else ""
        raise ValueError(f"{lead}{first_bad.for_user()}")
    return Records([], [], 0, 0)


def _unless_all_bad(records: Records, kind: RecordKind) -> Records:
    """The chunk as it is, or only its faults if `kind` refuses every record."""
    faults = []
    for place, value, _ in records.whole:
        reason = kind.fault(value)
        if reason is None:
            return records
        faults.append(Fault(place, reason))
    return records._replace(columns=[], whole=[], bad=sorted(records.bad + faults))


def _pick_from_copy(source: Source, chunk: Records, request: Request) -> Records:
    """`transform` may change its argument, and records from memory come again for the corpus."""
    whole = copy.deepcopy(chunk.whole) if request.transform else chunk.whole
    return pick(source, chunk._replace(whole=whole), request).records


def _check_repeatable(source: Source, chunk: Records, request: Request) -> None:
    """A transform that drops what it has seen before would drop every record of the sample."""
    alone = (chunk._replace(whole=[record]) for record in chunk.whole)
    if request.transform and not any(_pick_from_copy(source, one, request).rows for one in alone):
        raise ValueError(
            "transform kept the first records, and left them out when it was given them again; "
            "its result must depend on the record alone. To drop duplicates or take the first "
            "records, filter in a generator and pass that as inputs"
        )
