"""A `DataLoader` whose sampler counts the batches that reach the loop, not those drawn ahead."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from fastbatch.loading.sampler import Sampler, as_lists
from fastbatch.system.extras import require

torch = require("torch", "torch")
# Looked up once, since each batch needs them.
_from_numpy, _convert, _Array = torch.from_numpy, torch.utils.data.default_convert, np.ndarray


def as_tensors(batch: Any) -> Any:
    """PyTorch's `default_convert`, several times as fast for a dict or a tuple of arrays."""
    try:
        if type(batch) is dict:
            tensors = {}
            for name, part in batch.items():
                tensors[name] = _from_numpy(part) if type(part) is _Array else _convert(part)
            return tensors
        if type(batch) is tuple:
            return list(map(_from_numpy, batch))
    except TypeError:  # not all are arrays of numbers
        pass
    return _convert(batch)


class _Feed:
    """Gives PyTorch the row numbers of the pass that has begun. Persistent workers keep it."""

    batches: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.batches

    def __reduce__(self) -> tuple[Any, ...]:
        return _Feed, ()


class CountingLoader(torch.utils.data.DataLoader):  # type: ignore[misc, name-defined]
    """Its workers start when the first batch is asked for, so `iter` alone moves nothing.

    Lightning and accelerate may make one anew around another batch sampler. That one is plain.
    """

    takes_arrays = False  # as in `Loader`
    is_wrapped = False  # whether a loader around this one calls `counted`

    def __len__(self) -> int:
        return len(self.batch_sampler)

    def __iter__(self) -> Iterator[Any]:
        start: Callable[[], Iterator[Any]] = super().__iter__
        return start() if self.is_wrapped else self.counted(start)

    def counted(self, start: Callable[[], Iterator[Any]]) -> Iterator[Any]:
        """A pass over what `start()` makes of this loader's batches."""
        if not isinstance(self.batch_sampler, Sampler):
            return start()

        def deliver(batches: Iterator[Any]) -> Iterator[Any]:
            batches = self.dataset.read_ahead(batches)
            self._index_sampler.batches = batches if self.takes_arrays else as_lists(batches)
            return start()

        is_in_order = getattr(self, "in_order", True) or not self.num_workers
        return self.batch_sampler.iterate(deliver, is_in_order=is_in_order)

    @functools.cached_property
    def _index_sampler(self) -> Any:
        """What PyTorch draws each batch's row numbers from."""
        return _Feed() if isinstance(self.batch_sampler, Sampler) else self.batch_sampler
