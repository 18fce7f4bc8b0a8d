"""Why Keras asks for a batch, and for which model. It tells a data set neither; the stack does."""

from __future__ import annotations

import contextlib
import sys
import traceback
from collections.abc import Iterator
from types import FrameType
from typing import Any

from fastbatch.integrations.keras.batches import Form, keras


def _keras_frames(any_thread: bool) -> Iterator[FrameType]:
    for innermost in sys._current_frames().values() if any_thread else [sys._getframe()]:
        for frame, _ in traceback.walk_stack(innermost):
            if frame.f_globals.get("__name__", "").startswith("keras."):
                yield frame


def is_building(any_thread: bool) -> bool:
    """Whether Keras began an epoch only to build a new model from its first batch.

    tf.data reads in threads of its own while Keras waits, so it has to look at `any_thread`.
    """
    builders = ("_symbolic_build", "_maybe_symbolic_build")  # the second, under tf.distribute
    return any(frame.f_code.co_name in builders for frame in _keras_frames(any_thread))


def is_finding_shapes() -> bool:
    """Whether Keras reads a `PyDataset`'s first batches to fix the axes on which they agree."""
    return any(frame.f_code.co_name == "get_tf_dataset" for frame in _keras_frames(False))


def is_in_mid_pass() -> bool:
    """Whether Keras begins an epoch of `steps_per_epoch` by reading on in the last one's pass."""
    for frame in _keras_frames(False):
        if frame.f_code.co_name == "_enumerate_iterator":
            epochs = frame.f_locals["self"]
            return bool(epochs.steps_per_epoch and epochs._steps_seen)
    return False


def stop_sharding(dataset: Any) -> None:
    """Has Keras, if it is taking on `dataset`, read all its batches: they are this rank's."""
    for frame in _keras_frames(False):
        adapter = frame.f_locals.get("self") if frame.f_code.co_name == "__init__" else None
        if getattr(adapter, "py_dataset", None) is dataset and adapter is not None:
            adapter._num_data_shards, adapter._data_shard_id = 1, 0


def running_call(any_thread: bool) -> tuple[str | None, dict[str, Any]]:
    """Which of `fit`, `evaluate` and `predict` is reading a data set, and its variables."""
    for frame in _keras_frames(any_thread):
        if frame.f_code.co_name in ("fit", "evaluate", "predict"):
            given = frame.f_locals.get("x")
            if isinstance(given, keras.utils.PyDataset) or hasattr(given, "element_spec"):
                return frame.f_code.co_name, frame.f_locals
    return None, {}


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
