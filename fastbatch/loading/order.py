"""What a `Sampler` asks of an order, and what an order asks of the rows' source."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Protocol

from fastbatch.arrays.types import Array, Int64Array
from fastbatch.loading.ranks import Share

CANNOT_COUNT_LABELS = (
    "step_tokens(labels=True) needs the loader of a DataSet, which knows its rows' labels; "
    "count the labels of each batch instead"
)


class RowSource(Protocol):
    """What a data set tells an order about its rows, beside their lengths."""

    def fingerprint(self) -> str:
        """Says which rows these are, in which order, and is the same in every process."""

    def first_list_column(self) -> tuple[str, Any] | None:
        """The name and lengths of the first list column, unless the order has those lengths.

        States of versions 1 and 2 hold a fingerprint of that column.
        """
        return None

    def label_counts(self) -> Int64Array:
        """How many labels each row is trained on. A `ValueError` if that is not known."""
        raise ValueError(CANNOT_COUNT_LABELS)


class Position(NamedTuple):
    """An epoch, and the progress made in it: any small value of the order's that pickles."""

    epoch: int
    progress: Any = None


class Steps(ABC):
    """One rank's batches from a position to the end of its epoch. Reading them moves nothing."""

    taken: int  # the epoch's steps before the position
    shuffled: bool  # whether the next epoch has another order

    @abstractmethod
    def __len__(self) -> int: ...

    @abstractmethod
    def __iter__(self) -> Iterator[Array]: ...

    @abstractmethod
    def __getitem__(self, step: int) -> Array: ...

    @abstractmethod
    def progress_after(self, steps: int) -> Any:
        """The progress once one or more of these steps have been taken."""

    @abstractmethod
    def step_tokens(self, labels: bool) -> Int64Array:
        """The tokens or the labels in each step of the whole epoch, on all ranks."""

    @property
    def epoch_length(self) -> int:
        """The steps of the whole epoch, with those before the position."""
        return self.taken + len(self)

    def end_after(self, steps: int) -> bool:
        """Whether there are just so many steps. Overridden where `len` is costly or endless."""
        return steps == len(self)


class Order(ABC):
    """Says which rows form each step. It keeps no position, so samplers may share one."""

    num_rows: int | None  # None for an order without an end
    batch_size: int | None  # the rows in a full batch, if that is fixed
    seed: int | None = None  # the one that the user gave

    @abstractmethod
    def steps(self, position: Position, share: Share, num_batches: int | None) -> Steps:
        """The batches that one rank takes from `position` on."""

    @abstractmethod
    def encode(self, position: Position) -> dict[str, Any]:
        """The state that stands for `position`."""

    @abstractmethod
    def decode(self, state: Mapping[str, Any], replan: bool) -> Position:
        """The position of a state. One that does not fit this order is a `ValueError`."""

    def start_of(
        self, epoch: int, loaded: Position | None, world_size: int, num_batches: int | None
    ) -> Position:
        """Where `epoch` begins. Only in a mixture does that depend on a `loaded` position."""
        return Position(epoch)
