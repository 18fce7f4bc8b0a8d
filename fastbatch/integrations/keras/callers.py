"""Why Keras asks for a batch, and for which model. It tells a data set neither; the stack does."""

from __future__ import annotations

import sys
import traceback
from collections.abc import Callable, Iterator
from types import FrameType
from typing import Any

from fastbatch.integrations.keras.batches import keras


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


def _epoch_iterator() -> Any:
    """What Keras' loop takes its steps from, if that is beginning an epoch."""
    frames = (f for f in _keras_frames(False) if f.f_code.co_name == "_enumerate_iterator")
    return next((frame.f_locals["self"] for frame in frames), None)


def is_in_mid_pass() -> bool:
    """Whether Keras begins an epoch of `steps_per_epoch` by reading on in the last one's pass."""
    epochs = _epoch_iterator()
    return bool(epochs is not None and epochs.steps_per_epoch and epochs._steps_seen)


def is_beginning_epoch() -> bool:
    return _epoch_iterator() is not None


def report_steps(report: Callable[[int], None]) -> None:
    """Has each step of the epoch that Keras is beginning `report` how many batches it takes."""
    epochs = _epoch_iterator()
    batches = epochs.steps_per_execution

    def reporting(steps: Iterator[Any]) -> Iterator[Any]:
        for step in steps:
            report(batches)
            yield step

    report(batches)  # Keras has already asked for the first step
    epochs._epoch_iterator = reporting(epochs._epoch_iterator)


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
