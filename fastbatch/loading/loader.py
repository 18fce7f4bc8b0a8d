"""`Loader`: a sampler's batches, fetched ahead by threads."""

from collections.abc import Callable, Generator, Iterable, Iterator, Mapping, Sized
from typing import Any, Generic, TypeVar

from fastbatch._core import Gather, ReadAhead
from fastbatch.arrays.arguments import as_flag, as_int
from fastbatch.arrays.plan import Plan
from fastbatch.arrays.types import Int64Array
from fastbatch.loading.order import Order
from fastbatch.loading.planned import PlannedOrder
from fastbatch.loading.sampler import Sampler, as_lists
from fastbatch.loading.stream_batches import BatchStream
from fastbatch.loading.transforms import StepSampler, Transform, Transformed
from fastbatch.loading.workers import MAX_BUFFER, as_worker_count, fetch_in_order

T = TypeVar("T")


class Loader(Generic[T]):
    """Yields `fetch(row numbers)` for each of a sampler's batches, in order.

    Each pass starts `num_workers` threads (with 0, the caller fetches), which work at most
    `num_workers * prefetch` batches ahead and stop when the iterator ends or is dropped. The
    sampler's position counts only the batches handed to the caller, so `state_dict()` is exact. An
    exception in `fetch`, or in the iterable of batches, is raised when the loop reaches that batch.

    If you break out of a loop, the next loop repeats the same epoch, provided that you took only
    one batch or the loader does not shuffle. Otherwise it starts the next epoch; on several ranks,
    call `set_epoch` first. A mixture or a stream always continues with its next batch.

    `sampler` may also be a `Plan` or another iterable of batches, which has no epoch or state.

    Batches in flight must not share a buffer, so do not pass `out=` inside `fetch`. Threads do not
    survive `fork`, so reading on in a forked child is a `RuntimeError`.

    >>> import fastbatch as fb
    >>> rows = [[1, 2], [3], [4, 5, 6]]
    >>> sampler = fb.BatchSampler(fb.group, len(rows), seed=None, batch_size=2)
    >>> list(Loader(lambda batch: [rows[row] for row in batch], sampler))
    [[[1, 2], [3]], [[4, 5, 6]]]
    """

    takes_arrays = False  # whether `fetch` is one of ours, which needs no list of the row numbers

    def __init__(
        self,
        fetch: Callable[[Any], T],
        sampler: Sampler | Iterable[Any],
        *,
        num_workers: int = 2,
        prefetch: int = 2,
    ) -> None:
        if not callable(fetch):
            raise TypeError(f"fetch must be a function of row numbers, not {type(fetch).__name__}")
        if not isinstance(sampler, Iterable) or isinstance(sampler, (str, bytes)):
            raise TypeError(
                f"sampler must be a BatchSampler or an iterable of batches, "
                f"not {type(sampler).__name__}"
            )
        self.fetch, self.sampler = fetch, sampler
        self.num_workers = as_worker_count(num_workers)
        self.prefetch = as_int(prefetch, "prefetch", 1, MAX_BUFFER)
        self.read_ahead = _read_ahead_for(fetch, sampler)

    def __repr__(self) -> str:
        source: object = self.sampler
        shown = repr(source) if isinstance(source, Sampler) else type(source).__name__
        return f"Loader({shown}, num_workers={self.num_workers}, prefetch={self.prefetch})"

    def __len__(self) -> int:
        if not isinstance(self.sampler, Sized):
            raise TypeError(f"the loader's {type(self.sampler).__name__} of batches has no len()")
        fixed = self.sampler.known_length if isinstance(self.sampler, Sampler) else None
        return fixed or len(self.sampler)

    def __iter__(self) -> Generator[T, None, None]:
        if isinstance(self.sampler, Sampler):
            return self.sampler.iterate(self._fetched_arrays)
        return self._fetched(self.read_ahead(self.sampler))

    @property
    def epoch(self) -> int:
        """The epoch in progress, or about to begin."""
        return self._with_position().epoch

    @property
    def remaining(self) -> int:
        """How many batches of this epoch the caller has not yet received."""
        return self._with_position().remaining

    def set_epoch(self, epoch: int) -> None:
        """See `BatchSampler.set_epoch`."""
        self._with_position().set_epoch(epoch)

    def step_tokens(self, *, labels: bool = False) -> Int64Array:
        """See `BatchSampler.step_tokens`."""
        return self._with_position().step_tokens(labels=labels)

    def state_dict(self, consumed: int | None = None) -> dict[str, Any]:
        """The position after the batches handed to the caller, or after `consumed` of them."""
        return self._with_position().state_dict(consumed)

    def load_state_dict(self, state: Mapping[str, Any], *, replan: bool = False) -> None:
        """Seeks to a position that a loader or a sampler saved. See `BatchSampler`."""
        self._with_position().load_state_dict(state, replan=replan)

    def _fetched(self, batches: Iterable[Any]) -> Generator[T, None, None]:
        return fetch_in_order(self.fetch, batches, self.num_workers, self.prefetch, "rows")

    def _fetched_arrays(self, batches: Iterator[Int64Array]) -> Generator[T, None, None]:
        batches = self.read_ahead(batches)
        return self._fetched(batches if self.takes_arrays else as_lists(batches))

    def _with_position(self) -> Sampler:
        if not isinstance(self.sampler, Sampler):
            raise _NoSamplerError(
                f"a loader over a {type(self.sampler).__name__} has no epoch or position: "
                "give it a BatchSampler"
            )
        return self.sampler


def _read_ahead_for(fetch: Any, sampler: Any) -> Callable[[Any], Any]:
    """What passes the batches on, and meanwhile asks the system for the next ones' bytes."""
    gather = getattr(fetch, "_gather", fetch)  # a `Collator` and a `Transformed` have one
    # Drawing ahead from a stream, or from a user's iterable, could be noticed.
    is_planned = isinstance(sampler, (Sampler, Plan)) and not isinstance(sampler, BatchStream)
    return ReadAhead(gather) if is_planned and isinstance(gather, Gather) else _unchanged


def _unchanged(batches: T) -> T:
    return batches


def make_loader(
    gather: Callable[[Int64Array], T],
    order: Order,
    *,
    rank: int | None,
    world_size: int | None,
    num_batches: int | None,
    num_workers: int,
    shuffle: bool | None = None,
    drop_last: bool = False,
    transform: Transform | None = None,
) -> Loader[T]:
    """What every `loader` method returns, from the options that they share.

    `gather` gets a step's rows as an int64 view of the plan, which it must not change or return.
    Behind a framework that iterates the sampler itself, and with a `transform`, it gets a list.
    Only a `PlannedOrder` takes `shuffle` and `drop_last`.
    """
    if isinstance(order, PlannedOrder):
        if shuffle is not None:
            order.shuffle(as_flag(shuffle, "shuffle"))
        if as_flag(drop_last, "drop_last"):
            order.drop_last()
    sampler_type = Sampler
    if transform is not None:
        gather, sampler_type = Transformed(gather, transform, order.seed or 0), StepSampler
    sampler = sampler_type(order, rank, world_size, num_batches)
    loader = Loader(gather, sampler, num_workers=num_workers)
    loader.takes_arrays = True
    return loader


class _NoSamplerError(TypeError, AttributeError):
    """Also an `AttributeError`, so that `hasattr(loader, "epoch")` answers instead of raising."""
