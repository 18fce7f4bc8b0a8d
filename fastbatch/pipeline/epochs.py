"""The range of seeds and epochs, and what follows an epoch."""

from fastbatch._core.integers import as_int

_LARGEST = (1 << 64) - 1


def as_seed_part(value: object, name: str) -> int:
    """A seed or an epoch, as an `int`."""
    return as_int(value, name, 0, _LARGEST)


def epoch_after(epoch: int) -> int:
    """The next epoch. Epochs only choose orders, so the last is followed by the first."""
    return (epoch + 1) & _LARGEST
