"""Where a sampler's rank comes from. tests/integrations/test_ranks.py has real process groups."""

import sys
from types import SimpleNamespace

import pytest

import fastbatch as fb

pytestmark = pytest.mark.filterwarnings("error")


def sampler(**ranks):
    return fb.BatchSampler(fb.group, 30, batch_size=2, **ranks)


def batches(rank, world_size, epoch=0):
    return fb.group(30, 2, seed=0, epoch=epoch).shard(rank, world_size).tolist()


@pytest.fixture
def process_group(monkeypatch):
    """Rank 1 of 3, once `started` is set."""
    group = SimpleNamespace(
        started=False,
        is_available=lambda: True,
        is_initialized=lambda: group.started,
        get_rank=lambda: 1,
        get_world_size=lambda: 3,
    )
    monkeypatch.setitem(sys.modules, "torch.distributed", group)
    return group


EARLY_USES = {
    "len": len,
    "repr": repr,
    "rank": lambda s: (s.rank, s.world_size),
    "remaining": lambda s: s.remaining,
    "step_tokens": lambda s: s.step_tokens(),
    "a state": lambda s: s.load_state_dict(s.state_dict()),
    "a look at a batch": lambda s: next(iter(s)),
    "a loader's batch": lambda s: next(iter(fb.Loader(list, s))),
    "a whole pass": lambda s: (list(s), s.set_epoch(0)),
}


@pytest.mark.parametrize("use", EARLY_USES.values(), ids=EARLY_USES)
def test_no_use_before_the_process_group_starts_fixes_the_rank(process_group, use):
    s = sampler()
    use(s)
    process_group.started = True
    assert (s.rank, s.world_size, len(s), s.remaining) == (1, 3, 5, 5)
    assert s.state_dict() == sampler().state_dict()
    assert list(s) == batches(1, 3)


def test_the_rank_of_a_pass_outlasts_the_process_group(process_group):
    s, process_group.started = sampler(), True
    assert list(s) == batches(1, 3)
    process_group.started = False
    assert list(s) == batches(1, 3, epoch=1)


@pytest.mark.parametrize("given", [{}, {"world_size": 3}])
@pytest.mark.parametrize("wrap", [lambda s: s, lambda s: fb.Loader(list, s)])
def test_a_pass_before_the_group_is_refused_past_a_peek(process_group, monkeypatch, given, wrap):
    monkeypatch.setenv("WORLD_SIZE", "1" if given else "3")
    s = wrap(sampler(**given))
    assert len(s) and next(iter(s))
    with pytest.raises(ValueError, match=r"no process group .* rank=0, world_size=1"):
        list(s)
    assert list(sampler(world_size=1)) == list(sampler(rank=0, world_size=1)) == batches(0, 1)
    process_group.started = True
    assert list(s) == batches(1, 3)


@pytest.mark.parametrize("variable", ["SLURM_NTASKS", "OMPI_COMM_WORLD_SIZE", "PMI_SIZE"])
def test_the_tasks_of_a_scheduler_are_independent(monkeypatch, variable):
    monkeypatch.setenv(variable, "3")
    assert list(sampler()) == batches(0, 1)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"world_size": 5}, "world_size=5 but no rank, .*has only 3 processes"),
        ({"rank": 0}, "rank=0, but this process is rank 1 of 3"),
        ({"rank": 0, "world_size": 3}, "rank=0, but this process is rank 1 of 3"),
    ],
)
def test_ranks_that_do_not_fit_the_process_group_are_refused(process_group, given, message):
    process_group.started = True
    with pytest.raises(ValueError, match=message):
        list(sampler(**given))


@pytest.mark.parametrize(("rank", "world_size"), [(1, 3), (0, 1), (0, 2), (4, 5)])
def test_other_ranks_given_in_full_are_trusted(process_group, rank, world_size):
    process_group.started = True
    assert list(sampler(rank=rank, world_size=world_size)) == batches(rank, world_size)


@pytest.mark.parametrize("given", [{}, {"rank": 0}, {"world_size": 2}])
def test_a_framework_fills_in_what_was_left_out(process_group, given):
    s, process_group.started = sampler(**given), True
    next(iter(s))
    s.assign_ranks(0, 2, "a framework")
    assert list(s) == batches(0, 2)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"rank": 0, "world_size": 2}, "rank=0, but this process is data-parallel rank 1 of 2"),
        ({"world_size": 1}, "world_size=1, but a framework runs 2"),
    ],
)
def test_a_framework_refuses_what_contradicts_it(given, message):
    with pytest.raises(ValueError, match=message):
        sampler(**given).assign_ranks(1, 2, "a framework")
