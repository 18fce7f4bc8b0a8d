"""PyTorch data loaders that fetch a whole batch at once."""

from __future__ import annotations

import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any

from fastbatch.arrays.arguments import as_flag
from fastbatch.integrations.lightning import LightningLoader
from fastbatch.loading import Sampler
from fastbatch.loading.loader import Loader

__all__ = ["data_loader"]

_SAMPLER_OPTIONS = ("batch_sampler", "batch_size", "dataset", "drop_last", "shuffle")


class _Fetcher:
    """A data set that PyTorch asks for all rows of a batch in one call."""

    def __init__(self, source: Loader[Any], rows: int | None) -> None:
        # A partial costs no Python call, and is true whatever the `len` of `fetch`.
        self.__getitems__, self.rows = functools.partial(source.fetch), rows
        self.read_ahead = source.read_ahead  # here, it outlasts a loader that is made anew

    def __len__(self) -> int:
        if self.rows is None:
            raise TypeError("only a BatchSampler tells how many rows there are")
        return self.rows


class _FixedBatches:
    """A `Plan` or a list, with the `__dict__` that Lightning's `predict` copies."""

    def __init__(self, batches: Any, read_ahead: Callable[[Any], Any]) -> None:
        self.batches, self.read_ahead = batches, read_ahead

    def __iter__(self) -> Iterator[Any]:
        yield from self.read_ahead(self.batches)

    def __len__(self) -> int:
        return len(self.batches)


def data_loader(
    fetch: Loader[Any] | Callable[[Any], Any],
    sampler: Iterable[Any] | None = None,
    *,
    stateful: bool = False,
    accelerator: Any = None,
    trainer: Any = None,
    **loader_options: Any,
) -> Any:
    """A PyTorch `DataLoader` of a `Loader`, or of `fetch(row numbers)` for `sampler`'s batches.

    NumPy arrays in the result become tensors without a copy. Workers share memory-mapped rows,
    however they are started. The sampler's position counts the batches handed to the loop. Breaking
    out of a loop has the same effect as with a `Loader`.

    Args:
        fetch: A `Loader`, whose fetch and sampler are used without its threads. Or a function that
            makes a batch, such as `windows.take`, `functools.partial(pad, rows)` or a `Collator`.
            It must be picklable unless the workers are forked.
        sampler: Without a `Loader`: a `BatchSampler`, or a `Plan` or list of this rank's batches.
        stateful: Gives torchdata's `StatefulDataLoader`, which has a `state_dict` of its own
            for frameworks to save.
        accelerator: An `accelerate.Accelerator`. The loader is prepared for it without being
            sharded a second time.
        trainer: A Lightning `Trainer`. The result is then an iterable, not a `DataLoader`. It takes
            its ranks and epochs from the trainer, and resumes exactly from the trainer's
            checkpoints.
        **loader_options: For the `DataLoader`, such as `num_workers` and `pin_memory`.

    >>> import functools, fastbatch as fb
    >>> rows = fb.Ragged.from_rows([[1, 2], [3], [4]])
    >>> for batch in data_loader(functools.partial(fb.pad, rows), fb.group(3, 2)):
    ...     print(batch.tolist())
    [[1, 2], [3, 0]]
    [[4]]
    """
    source = _as_loader(fetch, sampler)
    sampler = source.sampler
    for option in _SAMPLER_OPTIONS:
        if option in loader_options:
            raise TypeError(f"data_loader takes no {option}: fetch and sampler make the batches")
    if trainer is not None and (stateful or accelerator is not None):
        raise TypeError("trainer= goes without stateful and accelerator: it does their work")

    from fastbatch.integrations.counting_loader import CountingLoader, as_tensors

    loader_type = CountingLoader
    if as_flag(stateful, "stateful"):
        if not loader_options.get("in_order", True):
            raise ValueError("stateful=True needs in_order=True, or a resumed run would lose rows")
        from fastbatch.integrations.stateful_loader import StatefulLoader

        loader_type = StatefulLoader
    if loader_options.get("collate_fn") is None:
        loader_options["collate_fn"] = as_tensors
    rows = sampler.order.num_rows if isinstance(sampler, Sampler) else None
    if not hasattr(sampler, "__dict__"):
        sampler = _FixedBatches(sampler, source.read_ahead)
    loader = loader_type(_Fetcher(source, rows), batch_sampler=sampler, **loader_options)
    loader.takes_arrays = source.takes_arrays
    if trainer is not None:
        return LightningLoader(loader, trainer)
    if accelerator is None:
        return loader
    from fastbatch.integrations.accelerate import prepare_loader

    return prepare_loader(loader, accelerator)


def _as_loader(fetch: Any, sampler: Any) -> Loader[Any]:
    if not (callable(fetch) or isinstance(fetch, Loader)):
        raise TypeError(
            "fetch must be a function of row numbers, such as windows.take, or a Loader, such as "
            f"ds.loader(...), not {type(fetch).__name__}"
        )
    if isinstance(fetch, Loader) and sampler is not None:
        raise TypeError("data_loader takes no sampler beside a Loader, which has its own")
    loader = fetch if isinstance(fetch, Loader) else Loader(fetch, sampler)
    if hasattr(loader.sampler, "__next__"):
        raise TypeError("sampler must not be an iterator, which would be empty after one epoch")
    return loader
