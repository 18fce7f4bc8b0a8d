"""A sampler that is no `BatchSampler` works wherever one does."""

import itertools

import pytest

import fastbatch as fb
from fastbatch.integrations.torch import data_loader
from fastbatch.loading.sampler import Sampler
from fastbatch.loading.sampler.protocol import Schedule, Start
from tests.loading.sampler.test_sampler import take


class Counting(Schedule):
    """Endless, so that anything that asks for its length fails."""

    taken = 0

    def __init__(self, first, rank, world_size):
        self.first, self.world_size = first + rank, world_size

    def __len__(self):
        raise TypeError("there is no end")

    def __iter__(self):
        return map(self.__getitem__, itertools.count())

    def __getitem__(self, step):
        return [self.first + step * self.world_size]

    def step_tokens(self):
        raise TypeError("there is no end")

    def ends_after(self, steps):
        return False


class Counter(Sampler):
    num_rows, batch_size = None, 1

    def __init__(self, rank=0, world_size=1):
        super().__init__(rank, world_size, None)

    def _continued(self, start):
        return Start(start.epoch, start.progress or 0)

    def _make_schedule(self, start):
        return Counting(start.progress, self.rank, self.world_size)

    def _encode(self, start, steps):
        return {"drawn": (start.progress or 0) + steps * self.world_size}

    def _decode(self, state, replan):
        return Start(0, state["drawn"])


def test_a_loader_resumes_an_endless_sampler_on_other_ranks():
    loader, other = fb.Loader(sum, Counter(1, 2), prefetch=9), fb.Loader(sum, Counter())
    assert take(loader, 3) == [1, 3, 5]
    other.load_state_dict(loader.state_dict())
    assert take(other, 2) == [6, 7]
    assert other.state_dict(consumed=1) == {"drawn": 7}


@pytest.mark.frameworks
def test_pytorch_resumes_it_behind_its_workers():
    options = {"stateful": True, "num_workers": 2, "multiprocessing_context": "fork"}
    loader, other = (data_loader(sum, Counter(), **options) for _ in range(2))
    assert take(loader, 3) == [0, 1, 2]
    other.load_state_dict(loader.state_dict())
    assert take(other, 2) == [3, 4]
