import gc
import itertools
import json
import weakref

import pytest

import fastbatch as fb
from tests.loading.test_sampler import take
from tests.store.stores import FIXTURES


def words():
    return ("x" * (n * 37 % 23) + f"{n}" for n in itertools.count())


def stream(items, **options):
    return fb.batch_stream(fb.pack, items, 50, **{"max_tokens": 64, **options})


class Seekable:
    def __init__(self, stop=None):
        self.start = self.position = self.read = 0
        self.stop = stop

    def __iter__(self):
        rest = itertools.islice(words(), self.start, self.stop)
        for self.position, word in enumerate(rest, self.start + 1):  # noqa: B020
            self.read += 1
            yield word

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.start = state["position"]


def test_an_endless_stream_is_read_a_buffer_ahead_and_not_kept():
    class Item(list):
        pass

    alive = []

    def items():
        for n in itertools.count():
            alive.append(weakref.ref(item := Item([n] * 8)))
            yield item

    batches = stream(items())
    assert sum(map(len, itertools.islice(batches, 500))) > len(alive) - 100
    gc.collect()
    assert sum(ref() is not None for ref in alive) <= 150


def test_a_loop_that_is_left_goes_on_where_it_was():
    batches = stream(words())
    assert take(batches, 7) + take(batches, 30) == take(stream(words()), 37)


def test_a_list_is_batched_again_after_its_end():
    batches = stream(take(words(), 100))
    assert list(batches) == list(batches) != []


def test_resuming_uses_the_streams_own_state():
    expected, saved, source = take(stream(words()), 330), stream(Seekable()), Seekable()
    take(saved, 300)
    resumed = stream(source)
    resumed.load_state_dict(json.loads(json.dumps(saved.state_dict())))
    assert take(resumed, 5) == expected[300:305]
    assert source.read <= 200
    again = stream(words())  # and its state still suits a stream that has to be read past
    again.load_state_dict(resumed.state_dict())
    assert take(again, 25) == expected[305:]


def test_the_pass_after_a_resumed_one_is_whole():
    expected, saved, resumed = (
        list(stream(Seekable(400))),
        stream(Seekable(400)),
        stream(Seekable(400)),
    )
    take(saved, 60)
    resumed.load_state_dict(saved.state_dict())
    assert (list(resumed), list(resumed)) == (expected[60:], expected)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda items: items[1:], "items have other lengths"),
        (lambda items: items[:70], "ends before item"),
        (lambda items: [*items[:390], "y", *items[391:]], "give other batches"),
    ],
)
def test_a_stream_that_differs_on_resuming_is_refused(change, message):
    items = take(words(), 1000)
    saved = stream(items)
    while saved.state_dict()["buffer"][1] < 7:
        next(iter(saved))
    with pytest.raises(ValueError, match=f"the stream differs.*{message}"):
        stream(change(items)).load_state_dict(saved.state_dict())


def test_an_item_that_is_too_long_is_named_by_its_place_in_the_stream():
    with pytest.raises(ValueError, match="row 120 has 65 tokens"):
        list(stream([*take(words(), 120), "x" * 65]))


def test_an_error_in_the_source_loses_no_item():
    def flaky(word):
        if word.endswith("x77") and not failed:
            failed.append(word)
            raise OSError("try again")
        return len(word)

    failed, seen = [], []
    batches = stream(iter(take(words(), 200)), length=flaky)
    with pytest.raises(OSError, match="try again"):
        for batch in batches:
            seen += batch
    assert sorted(itertools.chain(seen, *batches)) == sorted(take(words(), 200))


def test_a_generator_that_has_raised_is_not_taken_for_finished():
    def flaky():
        yield from take(words(), 170)
        raise OSError("gone")

    seen, batches = [], stream(flaky())
    for error in (OSError, RuntimeError, RuntimeError):
        with pytest.raises(error, match=r"gone|nothing since it raised, after 170 items"):
            for batch in batches:
                seen += batch
    resumed = stream(take(words(), 300))
    resumed.load_state_dict(batches.state_dict())
    assert sorted(itertools.chain(seen, *resumed)) == sorted(take(words(), 300))


def test_a_refused_state_leaves_the_stream_at_its_start():
    items, saved = take(words(), 400), stream(words())
    take(saved, 60)
    refusing = stream(items[1:])
    with pytest.raises(ValueError, match="the stream differs"):
        refusing.load_state_dict(saved.state_dict())
    assert list(refusing) == list(stream(items[1:]))


def test_dicts_need_a_length():
    with pytest.raises(TypeError, match="dicts, whose len counts their keys"):
        list(stream([{"input_ids": [1, 2, 3]}]))


@pytest.mark.frameworks
@pytest.mark.parametrize("is_shuffled", [False, True])
def test_a_stream_of_datasets_resumes_on_other_ranks(is_shuffled, recwarn):
    from datasets import Dataset

    texts, seen, state = take(words(), 600), [], None
    for world_size, steps in ((2, 20), (3, 10), (1, 600)):
        for rank in range(world_size):
            items = Dataset.from_dict({"text": texts}).to_iterable_dataset(num_shards=3)
            batches = stream(
                items.shuffle(seed=0, buffer_size=30) if is_shuffled else items,
                length=lambda item: len(item["text"]),
                rank=rank,
                world_size=world_size,
            )
            if state:
                batches.load_state_dict(json.loads(state))
            seen += [item["text"] for batch in take(batches, steps) for item in batch]
        state = json.dumps(batches.state_dict())
    assert sorted(seen) == sorted(texts)
    assert any("reading past" in str(warning.message) for warning in recwarn) is is_shuffled


def test_the_stored_fixture_of_version_2_loads():
    stored = json.loads((FIXTURES / "stream_state_v2.json").read_text())
    saved, resumed = (stream(Seekable(), rank=1, world_size=2) for _ in range(2))
    take(saved, 40)
    resumed.load_state_dict(stored)
    assert resumed.state_dict() == saved.state_dict()
    assert take(resumed, 20) == take(saved, 20)


def test_two_loops_at_once_are_refused():
    batches = stream(words())
    first, second = iter(batches), iter(batches)
    next(first), next(second)
    with pytest.raises(RuntimeError, match="moved by another loop"):
        next(first)
