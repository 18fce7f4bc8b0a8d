"""Sliding windows over many series."""

from __future__ import annotations

import warnings
from collections.abc import Iterator, Mapping
from typing import TYPE_CHECKING, Any, Literal, overload

import numpy as np

from fastbatch._core import Gather, WindowLayout
from fastbatch._core import window_starts as find_starts
from fastbatch.arrays.arguments import (
    as_flag,
    as_int,
    as_integers,
    as_position,
    check_choice,
)
from fastbatch.arrays.plan.lazy import group_lazily
from fastbatch.arrays.plan.sharding import TAILS, Tail
from fastbatch.arrays.ragged import Ragged
from fastbatch.arrays.ragged.views import as_choice
from fastbatch.arrays.types import DTypeLike, Int64Array, Integers
from fastbatch.series.arguments import as_categories, check_category_names
from fastbatch.series.batches import layout_with_series, window_layout
from fastbatch.series.data import SeriesData
from fastbatch.series.index import Geometry, WindowIndex
from fastbatch.series.leaks import DEFAULT_LEAD, refuse_target_among_inputs
from fastbatch.series.splits import backtests, last_windows, split_windows

if TYPE_CHECKING:
    from fastbatch.loading import Loader
    from fastbatch.loading.transforms import Transform


def window_starts(
    lengths: Integers, size: int, *, stride: int = 1, dilation: int = 1
) -> Int64Array:
    """Where each window starts, if series of these `lengths` are laid end to end.

    No window crosses from one series into the next.

    >>> window_starts([4, 2, 5], 3).tolist()
    [0, 1, 6, 7, 8]
    """
    geometry = Geometry.from_arguments(size, stride, dilation)
    return find_starts(as_integers(lengths, "lengths"), geometry.span, geometry.stride)


class Windows:
    """Every window of `size` steps in some series, copied only when it is asked for.

    `series` is a list of series, a `Ragged`, or one array for a single series. `targets`, `valid`
    and `times` take the same forms, with one entry for each step. Arrays are not copied. A window
    never crosses from one series into the next, and a series too short for one gives none.

    In each series, windows start at steps `0, stride, ...`. The window that starts at `s` holds
    steps `s, s + dilation, ...`. Its target is `horizon` consecutive steps of `targets`, starting
    `lead` steps after the window's last step. So `lead=0` labels the last step, and `lead=1`
    forecasts the next.

    A window is left out if there is a break between its first step and its target's last step. A
    break is a step where `valid` is false, or a gap in `times` that is longer than `step`.

    With `future`, `static`, `min_size` or `missing="mask"`, a batch is a dict. It has whichever of
    these apply: `x`, `y`, `future`, `static`, and the bool arrays `x_mask` and `y_mask`.

    Args:
        lead: May be negative, back to the window's first step. A target that is among the
            inputs is an error, unless you pass 0 or less yourself.
        horizon: None gives one step without the horizon axis, as a dense layer predicts it.
        step: A number or a duration, or a frequency as pandas writes it, such as "1h", "B" or "MS".
            With a frequency, or with `missing="mask"`, the times are placed on a regular grid, and
            each missing time counts as a step.
        future: Series that are known in advance, read at the target's steps. They may be longer
            than `series`, so that `last` can read them.
        static: One entry for each series. Text becomes codes.
        labels: One label for each series, in place of `targets`. Text becomes codes.
        min_size: Lets a window begin before its series, if this many of its steps are in it.
        missing: "mask" keeps windows that have invalid steps, NaN or gaps, and masks those steps. A
            window is still left out if all its inputs or all its targets are missing.
        fill: The value of masked steps: one value, or a dict with the batch's keys.
        align: "end" counts `stride` back from the window that ends each series.
        dtype: The dtype of `x`, and of covariates that are floats. Each batch is converted.
        target_dtype: The dtype of `y`.
        categories: The `categories` of the windows that a model was trained on, so that text gets
            the same codes.
        ties: "keep" allows equal times in a series, as in an event log. They stay in their order.

    >>> w = Windows([[1, 2, 3], [10, 20]], 2)
    >>> w.take([0, 1, 2]).tolist()
    [[1, 2], [2, 3], [10, 20]]
    >>> values = np.arange(7)
    >>> x, y = Windows(values, 2, targets=values, lead=1, horizon=2)[-1]
    >>> x.tolist(), y.tolist()
    ([3, 4], [5, 6])
    >>> window = Windows([1.0, np.nan, 3.0], 3, missing="mask")[0]
    >>> window["x"].tolist(), window["x_mask"].tolist()
    ([1.0, 0.0, 3.0], [True, False, True])
    """

    _index: WindowIndex
    _layout: WindowLayout

    def __init__(
        self,
        series: Any,
        size: int,
        *,
        targets: Any = None,
        lead: int = DEFAULT_LEAD,
        horizon: int | None = 1,
        stride: int = 1,
        dilation: int = 1,
        valid: Any = None,
        times: Any = None,
        step: Any = None,
        future: Any = None,
        static: Any = None,
        labels: Any = None,
        min_size: int | None = None,
        missing: Literal["drop", "mask"] = "drop",
        fill: Any = 0,
        align: Literal["start", "end"] = "start",
        dtype: DTypeLike | None = None,
        target_dtype: DTypeLike | None = None,
        categories: Any = None,
        ties: Literal["error", "keep"] = "error",
    ) -> None:
        geometry = Geometry.from_arguments(size, stride, dilation, lead, horizon, min_size, align)
        data = SeriesData.from_arguments(
            series,
            targets=targets,
            labels=labels,
            future=future,
            static=static,
            valid=valid,
            times=times,
            step=step,
            ties=ties,
            missing=missing,
            fill=fill,
            categories=as_categories(categories),
            dtype=dtype,
            target_dtype=target_dtype,
        )
        target = labels if targets is None else targets
        inputs = {"x": series, "future": future, "static": static}
        refuse_target_among_inputs(data, lead, [name for name in inputs if inputs[name] is target])
        coded = {"static": static, "labels": labels}
        check_category_names(
            categories, data.categories, [n for n in coded if coded[n] is not None]
        )
        self.__setstate__({"_index": WindowIndex.whole(geometry, data)})
        self._warn_if_empty()

    @staticmethod
    def _of(attributes: dict[str, Any]) -> Windows:
        """The constructor without its checks. `_index` is the one attribute that it needs."""
        windows = object.__new__(Windows)
        windows.__setstate__(attributes)
        return windows

    def _with(self, index: WindowIndex) -> Windows:
        return Windows._of(vars(self) | {"_index": index})

    def _warn_if_empty(self) -> None:
        if not len(self):
            warnings.warn(f"there are no windows: {self._index.why_no_window()}", stacklevel=3)

    @staticmethod
    def from_table(
        table: Any,
        size: int,
        *,
        by: Any,
        features: Any,
        targets: Any = None,
        time: Any = None,
        step: Any = None,
        valid: Any = None,
        lead: int = DEFAULT_LEAD,
        horizon: int | None = 1,
        stride: int = 1,
        dilation: int = 1,
        dtype: DTypeLike | None = None,
        target_dtype: DTypeLike | None = None,
        future: Any = None,
        static: Any = None,
        labels: Any = None,
        min_size: int | None = None,
        missing: Literal["drop", "mask"] = "drop",
        fill: Any = 0,
        align: Literal["start", "end"] = "start",
        categories: Any = None,
        ties: Literal["error", "keep"] = "error",
        encoding: str | None = None,
        delimiter: str | None = None,
        quotes: bool = True,
        storage_options: Mapping[str, Any] | None = None,
    ) -> Windows:
        """Windows over a long table, in any form that `DataSet.open` takes. The data is copied.

        `by` names the column or columns that identify a series, or is None for a single series. The
        series are numbered in sorted order, as `names` lists them. Rows are sorted by `time`, or
        without it keep their order. `features` and `targets` are lists of columns, or one name for
        steps without a feature axis. They are converted to `dtype` and `target_dtype`, by default
        the common dtype of their columns. `valid` names a column of bools. Needs pyarrow, from the
        `[corpus]` extra.

        A missing feature marks its step as not valid, and a missing target leaves out the windows
        that read it, with a warning that counts them; `missing="mask"` masks them instead.

        `future`, `static` and `labels` name columns too, in which text becomes codes. A series may
        end with rows in which all other features and targets are null; those rows only supply
        `future`. `encoding`, `delimiter`, `quotes` and `storage_options` say how to read files, as
        in `DataSet.open`. The other options are the constructor's.

        Codes follow `categories`, else a pandas `Categorical` or Polars `Enum`, else the sorted
        texts. For a column of pandas periods, give `step=1`.

        >>> table = {"id": ["b", "a", "a", "b"], "day": [2, 2, 1, 1], "sold": [4, 2, 1, 3]}
        >>> w = Windows.from_table(table, 2, by="id", time="day", features="sold")
        >>> w.names, w.take([0, 1]).tolist()
        (['a', 'b'], [[1, 2], [3, 4]])
        """
        from fastbatch.files.records import FileOptions
        from fastbatch.series.long_table import LongTable  # which loads pyarrow

        geometry = Geometry.from_arguments(size, stride, dilation, lead, horizon, min_size, align)
        roles = {"by": by, "time": time, "features": features, "targets": targets, "valid": valid}
        roles |= {"labels": labels, "future": future, "static": static}
        file_options = FileOptions(encoding, delimiter, quotes, storage_options)
        long_table = LongTable(table, roles, missing, as_categories(categories), ties, file_options)
        data = long_table.series_data(step, fill, dtype, target_dtype)
        refuse_target_among_inputs(data, lead, long_table.parts_with_a_target())
        check_category_names(categories, data.categories, long_table.names_that_may_hold_text())
        index = WindowIndex.whole(geometry, data)
        long_table.warn_of_missing_values(index)
        windows = Windows._of({"_index": index})
        windows._warn_if_empty()
        return windows

    def __getstate__(self) -> dict[str, Any]:
        return {k: v for k, v in vars(self).items() if k not in ("_layout", "_take")}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._layout = window_layout(self._index, self._index.parts)
        self._take = self._layout.take

    def __repr__(self) -> str:
        index, shapes = self._index, self._layout.shapes
        shown = " -> ".join(str(shapes[name]) for name in ("x", "y") if name in shapes)
        shown += "".join(f", {n} {shapes[n]}" for n in ("future", "static") if n in shapes)
        notes = f", {short:,} too short" if (short := index.count_too_short()) else ""
        notes += f", {invalid:,} steps not valid" if (invalid := self.invalid_steps) else ""
        notes += ", masked" if "x_mask" in shapes else ""
        return f"Windows({len(self):,} of {shown} from {index.has_series.sum():,} series{notes})"

    @property
    def series(self) -> Ragged:
        """The whole series that the windows are cut from, even in a part from `split`."""
        return self._index.data.parts["x"].rows

    @property
    def targets(self) -> Ragged | None:
        """The targets of every step of `series`, or None."""
        part = self._index.parts.get("y")
        return None if part is None or part.is_per_series else part.rows

    @property
    def times(self) -> Ragged | None:
        """The times of every step of `series`, then any that `future` adds; or None."""
        return self._index.data.timeline.times

    @property
    def names(self) -> list[Any] | None:
        """Each series' value of `by`, for windows from a table; else None."""
        return self._index.data.names

    @property
    def categories(self) -> dict[Any, list[Any]]:
        """The text that each code stands for: by column, or else under "static" and "labels".

        >>> w = Windows([[1], [2]], 1, labels=["walk", "run"])
        >>> w.take([0, 1])[1].tolist(), w.categories
        ([1, 0], {'labels': ['run', 'walk']})
        """
        return self._index.data.categories

    @property
    def shapes(self) -> Any:
        """The shape of one window, then that of its target if any; a dict where a batch is one."""
        shapes = self._layout.shapes
        return shapes if self._layout.is_named else tuple(shapes.values())

    @property
    def invalid_steps(self) -> int:
        """How many steps are marked as not valid, or have a missing value in their table.

        With `missing="mask"`, a step with any real feature does not count.
        """
        return self._index.count_invalid()

    @property
    def covered(self) -> Ragged:
        """A copy of the features of the steps that these windows cover, for fitting a scaler.

        It has a row for each series, which holds each valid step once. A window covers the steps
        from its first to the last of its target. NaN is kept.

        >>> Windows(np.arange(10), 3).split(0.6, 0.4)[0].covered.tolist()
        [[0, 1, 2, 3, 4, 5]]
        """
        return self._index.covered()

    def __len__(self) -> int:
        return len(self._layout)

    def __getitem__(self, window: int | np.integer[Any]) -> Any:
        """A copy of one window: what `take` gives, without the batch axis."""
        batch = self._take((as_position(window, len(self._layout), "window"),))
        if type(batch) is tuple:
            return tuple([part[0] for part in batch])
        return {name: part[0] for name, part in batch.items()} if type(batch) is dict else batch[0]

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def take(self, indices: Integers, out: Any = None) -> Any:
        """Windows `indices`: `x` of shape `(batch, size, *features)`, `(x, y)`, or a dict.

        `y` has shape `(batch, horizon, *labels)`. Pass `out` to fill existing arrays. It must have
        the same structure, shapes and dtypes as the result, and be C-contiguous.
        """
        return self._take(indices, out)

    @overload
    def locate(self, i: int | np.integer[Any]) -> tuple[int, int]: ...
    @overload
    def locate(self, i: Integers) -> tuple[Int64Array, Int64Array]: ...
    def locate(self, i: Any) -> tuple[Any, Any]:
        """The series of window `i` and its first step there; for many windows, two arrays.

        On a grid, steps count the gaps too. With `min_size`, a first step may be negative.

        >>> Windows([[1, 2, 3], [10, 20, 30]], 2).locate(3)
        (1, 1)
        """
        if np.iterable(i):
            return self._layout.locate(i)
        series, steps = self._layout.locate((as_position(i, len(self), "window"),))
        return int(series[0]), int(steps[0])

    def batches(
        self, batch_size: int, *, drop_last: bool = False, seed: int | None = None, epoch: int = 0
    ) -> Iterator[Any]:
        """Every window once, as `take` gives them; with `seed`, in `LazyPermutation`'s order.

        >>> [x.tolist() for x in Windows([1, 2, 3, 4], 2).batches(2)]
        [[[1, 2], [2, 3]], [[3, 4]]]
        """
        plan = group_lazily(len(self), batch_size, drop_last=drop_last, seed=seed, epoch=epoch)
        return map(self._take, plan)

    def loader(
        self,
        batch_size: int,
        *,
        weights: Any = None,
        index: str | None = None,
        num_batches: int | None = None,
        seed: int | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail = "split",
        num_workers: int = 0,
        shuffle: bool | None = None,
        drop_last: bool = False,
        transform: Transform | None = None,
    ) -> Loader[Any]:
        """A `Loader` of what `take` gives, with epochs, ranks and `state_dict`.

        An epoch has every window once. With `weights`, windows are sampled instead: first a series,
        by its weight, and then one of its windows. The draws depend on `seed`, where None counts as
        0. An epoch is then `num_batches` full batches on each rank; by default it draws about as
        many windows as there are.

        `weights` is "series" to weight all series equally, a list with a weight for each series, or
        a dict or pandas Series by their `names`.

        `index` names an added array of each window's series, as a position in `names`. A batch is
        then a dict. The other options are as in `DataSet.loader`.

        >>> [x.tolist() for x in Windows([1, 2, 3, 4], 2).loader(2)]
        [[[1, 2], [2, 3]], [[3, 4]]]
        """
        from fastbatch.loading import PlannedOrder, make_loader
        from fastbatch.series.sampling import WindowsSource, draw_by_weight, run_weights

        check_choice(tail, "tail", TAILS)
        planner: Any = group_lazily
        options: dict[str, Any] = {"batch_size": as_int(batch_size, "batch_size", 1)}
        if weights is not None:
            if shuffle is not None and not as_flag(shuffle, "shuffle"):
                raise ValueError("weights draw windows at random, so shuffle cannot be False")
            as_flag(drop_last, "drop_last")
            drop_last = False  # drawn batches are all full
            planner, is_endless = draw_by_weight, num_batches is not None
            tail = "drop" if is_endless else "repeat"  # neither splits a batch
            options["weights"] = run_weights(self._index, weights)
            options |= {"counts": self._index.counts, "is_endless": is_endless}
        layout = self._layout if index is None else layout_with_series(self._index, index)
        source = WindowsSource(self._index)
        order = PlannedOrder(
            planner, len(self), seed=seed, tail=tail, options=options, source=source
        )
        return make_loader(
            Gather([layout], layout.names, is_named=layout.is_named),
            order,
            rank=rank,
            world_size=world_size,
            num_batches=num_batches,
            num_workers=num_workers,
            shuffle=shuffle,
            drop_last=drop_last,
            transform=transform,
        )

    def select(self, indices: Integers | slice) -> Windows:
        """Windows `indices`, in that order: integers, a range, a slice or a mask of bools.

        No series is copied. A run of consecutive windows takes no more memory than one window.

        >>> Windows([1, 2, 3, 4], 2).select([-1, 0]).take([0, 1]).tolist()
        [[3, 4], [1, 2]]
        """
        chosen: Any = as_choice(indices, len(self))
        if isinstance(chosen, slice):
            chosen = range(len(self))[chosen]
            if chosen.step == 1:
                return self._with(self._index.sliced(chosen.start, chosen.stop))
        return self._with(self._index.with_windows_at(*self._layout.locate(chosen)))

    def last(self, *, skip: bool = False) -> Windows:
        """Each series' final `size` steps, with no target: the windows to predict from.

        If a series has no such window, or its `future` ends too soon, an error names it. With
        `skip`, that series is left out with a warning.

        >>> Windows([[1, 2, 3], [10, 20]], 2).last().take([0, 1]).tolist()
        [[2, 3], [10, 20]]
        """
        return self._with(last_windows(self._index, as_flag(skip, "skip")))

    def split(
        self,
        *fractions: float,
        by: Literal["time", "series"] = "time",
        at: Any = None,
        seed: int | None = None,
        context: bool = False,
        last: int | None = None,
    ) -> tuple[Windows, ...]:
        """Splits the windows into parts that share no step, in inputs or in targets.

        Windows that cross a cut are left out. `fractions` must sum to 1, and divide the steps of
        each series. `at` instead cuts all series at the same time, or at each of an ascending list
        of times. A time without a time zone is read in the zone of `times`. `last` holds out that
        many steps at the end of each series. With `by="series"` the fractions divide the series
        that have windows: in order, or shuffled by `seed`.

        With `context`, only the targets share no step: a later part reads its inputs from before
        the cut.

        >>> train, test = Windows(np.arange(10), 3).split(0.7, 0.3)
        >>> train[-1].tolist(), test[0].tolist()
        ([4, 5, 6], [7, 8, 9])
        """
        parts = split_windows(
            self._index, fractions, by, at, last, seed, as_flag(context, "context")
        )
        return tuple(map(self._with, parts))

    def backtest(
        self, folds: int, *, every: int | None = None, skip: bool = False
    ) -> Iterator[tuple[Windows, Windows]]:
        """Yields `(train, test)` for `folds` origins, the earliest first.

        The forecast origins are `every` steps apart, by default the horizon, and the last test ends
        where the series ends. `test` has one window for each series. `train` has every window that
        ends before the test's targets begin, and no later than the test's inputs end. `skip` is as
        in `last`.

        >>> values = np.arange(8)
        >>> w = Windows(values, 2, targets=values, lead=1, horizon=2)
        >>> [(train[-1][1].tolist(), test[0][1].tolist()) for train, test in w.backtest(2)]
        [([2, 3], [4, 5]), ([4, 5], [6, 7])]
        """
        index = self._index
        tests = backtests(index, folds, every, as_flag(skip, "skip"))
        return (
            (self._with(index.between(index.start, test.start, False)), self._with(test))
            for test in tests
        )

    def to_table(self, predictions: Any, indices: Integers | slice | None = None) -> Any:
        """An Arrow table of `predictions`, with a row for each window and step ahead.

        `predictions` has the shape of `y` for all windows in order, or for `indices`. The columns
        are those of `by` (without a table, `series`); `origin`, the time of the window's last
        step; the time of the target, under the time column's name; `ahead`, the steps between the
        two; `prediction`; and `actual`, which is null where it is masked or not yet known. Several
        values for a step come as a list. A name that the table already uses gets the prefix
        `forecast_`. Needs pyarrow, from the `[corpus]` extra.

        >>> w = Windows([5, 6, 7], 2, targets=[5, 6, 7], lead=1, horizon=None)
        >>> w.to_table([7.5]).to_pylist()
        [{'series': 0, 'origin': 1, 'step': 2, 'ahead': 1, 'prediction': 7.5, 'actual': 7}]
        """
        from fastbatch.series.predictions import prediction_table

        chosen = self if indices is None else self.select(indices)
        return prediction_table(chosen._index, predictions)
