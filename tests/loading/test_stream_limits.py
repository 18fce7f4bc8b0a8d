"""An endless stream must not keep a call from returning."""

import itertools
import json
import zlib

import pytest

import fastbatch as fb


def endless(items):
    return fb.batch_stream(fb.pack, items, 50_000, max_tokens=4, oversize="drop")


@pytest.mark.parametrize("kept_before", [0, 3])
def test_a_stream_that_is_all_dropped_is_given_up(kept_before):
    items = itertools.chain(["a"] * kept_before, itertools.repeat("too long"))
    with pytest.raises(ValueError, match="1,000,000 items of the stream in a row were dropped"):
        list(endless(items))


def test_dropped_items_count_only_while_they_are_in_a_row():
    items = (["too long"] * 599_999 + ["a"]) * 2
    assert list(itertools.chain(*endless(items))) == ["a", "a"]


@pytest.mark.parametrize("field", ["legs", "buffer"])
def test_a_state_too_far_into_a_stream_is_refused_at_once(field):
    next(iter(batches := endless(itertools.repeat("a"))))
    state = batches.state_dict()
    (state["legs"][0] if field == "legs" else state["buffer"])[1] = (
        2**60 if field == "legs" else 2**30
    )
    checked = {key: value for key, value in state.items() if key not in ("checksum", "source")}
    state["checksum"] = f"{zlib.crc32(json.dumps(checked, sort_keys=True).encode()):08x}"
    with pytest.raises(ValueError, match=r"the limit is 2\*\*40"):
        endless(itertools.repeat("a")).load_state_dict(state)
