"""A fetch's results in the form that Keras takes, their shapes, and whether those fit a model."""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fastbatch.loading.order import Steps
from fastbatch.system.extras import require

keras = require("keras", "keras")

Keys = str | Sequence[str] | None
Shape = tuple[int | None, ...]

_SAMPLED_BATCHES = 4


class Fetch(NamedTuple):
    """Makes `x`, `(x, y)` or `(x, y, sample_weight)` of what `fetch` gives for a batch."""

    fetch: Callable[[Any], Any]
    read_ahead: Callable[[Any], Any]
    x: Keys
    y: Keys
    sample_weight: Keys

    def __call__(self, rows: Any) -> Any:
        # Keras takes batches in an order of its own, so only this one's pages can be asked for.
        if len(rows):  # an empty batch would seem to show that all pages are in memory
            (rows,) = self.read_ahead([rows])
        batch = self.fetch(rows)
        if (self.x, self.y, self.sample_weight) == (None, None, None):
            return _as_arrays(batch, "a batch")
        if not isinstance(batch, Mapping):
            raise TypeError(
                f"x and y are keys, but a batch is a {type(batch).__name__}, not a dict"
            )
        if self.y is None and self.sample_weight is not None:
            raise TypeError("sample_weight needs y")
        named = {"y": self.y, "sample_weight": self.sample_weight}
        targets = {name: keys for name, keys in named.items() if keys is not None}
        picked = [_pick(batch, keys, name) for name, keys in targets.items()]
        if self.x is not None:
            return (_pick(batch, self.x, "x"), *picked)
        used = [key for keys in targets.values() for key in _listed(keys)]
        return (_as_arrays({k: v for k, v in batch.items() if k not in used}, "a batch"), *picked)


def _listed(keys: Any) -> list[Any]:
    return list(keys) if isinstance(keys, (list, tuple)) else [keys]


def _pick(batch: Mapping[str, Any], keys: Any, name: str) -> Any:
    if not _listed(keys):
        raise ValueError(f"{name} is an empty list; give it some of the keys {list(batch)}")
    for key in _listed(keys):
        if key not in list(batch):
            raise ValueError(f"{name} names {key!r}, but a batch has the keys {list(batch)}")
    parts = tuple(_as_arrays(batch[key], repr(key)) for key in _listed(keys))
    return parts if isinstance(keys, (list, tuple)) else parts[0]


def _as_arrays(part: Any, name: str) -> Any:
    """`part` as arrays, in dicts and tuples: tf.data would take a list for one tensor."""
    if isinstance(part, Mapping):
        return {key: _as_arrays(value, repr(key)) for key, value in part.items()}
    if isinstance(part, tuple):
        return tuple(_as_arrays(value, name) for value in part)
    array = np.asarray(part)
    if array.dtype == object:
        raise TypeError(f"{name} holds Python objects, which Keras cannot take; leave it out")
    return array


class Form(NamedTuple):
    """One batch, and the shape of each of its arrays, with None for an axis that varies."""

    sample: Any
    shapes: list[Shape]

    @staticmethod
    def of(fetch: Fetch, steps: Steps, length: int | None) -> Form:
        """Compares a few batches with an empty one, in which every padded axis has length 0."""
        last = (length or _SAMPLED_BATCHES) - 1
        chosen = {last * part // (_SAMPLED_BATCHES - 1) for part in range(_SAMPLED_BATCHES)}
        samples = [fetch(steps[step].tolist()) for step in sorted(chosen)]
        parts = list(zip(*map(keras.tree.flatten, samples)))
        # A user's fetch need not take an empty batch. Then the others have to do.
        empty = [np.empty((0, *arrays[0].shape[1:])) for arrays in parts]
        with contextlib.suppress(Exception):
            empty = keras.tree.flatten(fetch([]))
        return Form(samples[0], [_shared_shape(*arrays, e) for arrays, e in zip(parts, empty)])

    def widened(self) -> Any:
        """A batch that differs from `sample` on every axis that varies."""
        parts = [
            np.zeros([size + (fixed is None) for size, fixed in zip(part.shape, shape)], part.dtype)
            for part, shape in zip(keras.tree.flatten(self.sample), self.shapes)
        ]
        return keras.tree.pack_sequence_as(self.sample, parts)


def _shared_shape(*arrays: Any) -> Shape:
    shapes = (array.shape for array in arrays if array.ndim == arrays[0].ndim)
    return tuple(sizes[0] if len(set(sizes)) == 1 else None for sizes in zip(*shapes))


def refuse_broadcast(form: Form, model: Any) -> None:
    """Raises if the loss would broadcast a target against the model's output."""
    if not isinstance(form.sample, tuple) or len(form.sample) < 2:
        return
    inputs, targets = form.sample[:2]
    shapes = form.shapes[len(keras.tree.flatten(inputs)) :][: len(keras.tree.flatten(targets))]
    if not any(1 in shape[1:-1] for shape in shapes):
        return
    outputs = _outputs(model, inputs, form)
    if isinstance(targets, dict) != isinstance(outputs, dict) and len(shapes) > 1:
        return  # Keras pairs these by the layers' names
    for target, output in zip(shapes, keras.tree.flatten(outputs)):
        if _broadcasts(target[1:], tuple(output.shape[1:])):
            raise ValueError(
                f"the target's shape is {(None, *target[1:])} and the model's output's is "
                f"{tuple(output.shape)}, so the loss would broadcast the target's axis of length "
                "1; give the windows horizon=None to drop that axis, or reshape the output"
            )


def _outputs(model: Any, inputs: Any, form: Form) -> Any:
    """The model's symbolic outputs, or none if they cannot be found without running it."""
    with contextlib.suppress(AttributeError, ValueError):  # a model without an Input has none yet
        return model.output
    parts = zip(keras.tree.flatten(inputs), form.shapes)
    with contextlib.suppress(Exception):  # a user's `call` may fail on symbols in any way
        symbols = [keras.KerasTensor(shape, str(part.dtype)) for part, shape in parts]
        return model(keras.tree.pack_sequence_as(inputs, symbols))
    return []


def _broadcasts(target: tuple[int | None, ...], output: tuple[int | None, ...]) -> bool:
    """Compares shapes without their batch axis. A last axis of 1 may be a class's number."""
    if len(target) == len(output) + 1 and target[-1] != 1:
        return 1 in target
    return len(target) == len(output) and any(
        ours == 1 != theirs for ours, theirs in zip(target[:-1], output)
    )
