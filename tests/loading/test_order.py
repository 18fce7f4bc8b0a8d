"""A sampler of any other order works wherever a `BatchSampler` does."""

import itertools

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.integrations.torch import data_loader
from fastbatch.loading import Sampler
from fastbatch.loading.order import Order, Position, Steps
from tests.loading.test_sampler import take
from tests.platforms import needs_fork


class CountingSteps(Steps):
    """Endless, so that anything that asks for its length fails."""

    taken, shuffled = 0, False

    def __init__(self, drawn, share):
        self.drawn, self.share = drawn, share

    def __len__(self):
        raise TypeError("there is no end")

    def __iter__(self):
        return map(self.__getitem__, itertools.count())

    def __getitem__(self, step):
        return np.array([self.progress_after(step) + self.share.rank])

    def progress_after(self, steps):
        return self.drawn + steps * self.share.world_size

    def step_tokens(self, labels):
        raise TypeError("there is no end")

    def end_after(self, steps):
        return False


class CountingOrder(Order):
    num_rows, batch_size = None, 1

    def steps(self, position, share, num_batches):
        return CountingSteps(position.progress or 0, share)

    def encode(self, position):
        return {"drawn": position.progress or 0}

    def decode(self, state, replan):
        return Position(0, state["drawn"])


class Counter(Sampler):
    def __init__(self, rank=0, world_size=1):
        super().__init__(CountingOrder(), rank, world_size, None)


def test_a_loader_resumes_an_endless_sampler_on_other_ranks():
    loader, other = fb.Loader(sum, Counter(1, 2), prefetch=9), fb.Loader(sum, Counter())
    assert take(loader, 3) == [1, 3, 5]
    other.load_state_dict(loader.state_dict())
    assert take(other, 2) == [6, 7]
    assert other.state_dict(consumed=1) == {"drawn": 7}


@needs_fork
@pytest.mark.frameworks
def test_pytorch_resumes_it_behind_its_workers():
    options = {"stateful": True, "num_workers": 2, "multiprocessing_context": "fork"}
    loader, other = (data_loader(sum, Counter(), **options) for _ in range(2))
    assert take(loader, 3) == [0, 1, 2]
    other.load_state_dict(loader.state_dict())
    assert take(other, 2) == [3, 4]
