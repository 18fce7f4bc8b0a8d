"""`BatchSamplerMixin`: a `Trainer` whose batches come from a `BatchSampler`."""

from __future__ import annotations

import copy
import functools
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeAlias

from fastbatch.arrays.arguments import as_flag
from fastbatch.arrays.batching import group
from fastbatch.integrations.collator import Collator
from fastbatch.integrations.packing_check import sequence_splitting
from fastbatch.integrations.torch import data_loader
from fastbatch.integrations.trainer.checkpoints import CheckpointRecord
from fastbatch.integrations.trainer.fetching import (
    default_fetch,
    is_default_collator,
    is_read_by_column,
    item_fetch,
    with_len,
)
from fastbatch.integrations.trainer.gathering import (
    LossTally,
    check_equal_steps,
    check_gathers_objects,
    count_sharers,
    uneven_gathers,
)
from fastbatch.integrations.trainer.refusals import check_collator, refuse_leaks, refuse_own_order
from fastbatch.loading import BatchSampler, Sampler
from fastbatch.loading.stream_batches import BatchStream
from fastbatch.system.extras import require
from fastbatch.tokens import Mixture
from fastbatch.tokens.mixture.order import MixedOrder

SamplerOrMaker: TypeAlias = Sampler | Callable[[Any], Sampler]

_LOADER_OPTIONS = (
    "num_workers",
    "pin_memory",
    "persistent_workers",
    "prefetch_factor",
    "multiprocessing_context",
)


class _KeptLoader(NamedTuple):
    sampler: Any
    dataset: Any
    loader: Any


class BatchSamplerMixin:
    """Gives a `Trainer` the keywords `batch_sampler=` and `eval_batch_sampler=`.

    List it first: `class MyTrainer(BatchSamplerMixin, Trainer)`. A sampler's batches are positions
    in its data set. The data set may be a `Collator`, or a `DataSet`, which is padded unless
    `data_collator` says otherwise. It may also be any map-style data set whose items go to
    `data_collator`, such as row numbers when `data_collator` is a `Collator`.

    Every row comes once in each epoch and each evaluation, on any number of ranks, and a resumed
    run goes on with the next batch. `eval_loss` is the mean over labels, not over batches.

    Args:
        batch_sampler: The batches of `train_dataset`. `Trainer` works on a copy. It may be a
            function that makes the sampler from the data set, after the trainer has prepared it.
        eval_batch_sampler: The batches of `eval_dataset`. For a dict of data sets, it is a dict
            with the same keys, or one function.
        check_packing: Before the first batch of packs or blocks, refuses a model that fails
            `check_packing`, or that it cannot run. False trains such a model all the same.
    """

    args: Any
    state: Any
    accelerator: Any
    callback_handler: Any
    gather_function: Any
    data_collator: Any
    train_dataset: Any
    eval_dataset: Any
    is_in_train: bool

    def __init__(
        self,
        *args: Any,
        batch_sampler: SamplerOrMaker | None = None,
        eval_batch_sampler: SamplerOrMaker | Mapping[str, SamplerOrMaker] | None = None,
        check_packing: bool = True,
        **kwargs: Any,
    ) -> None:
        self._checks_packing = as_flag(check_packing, "check_packing")
        if batch_sampler is not None or eval_batch_sampler is not None:
            refuse_own_order(type(self))
        # Trainer asks for the training set's `len`, which a DataSet has only as a view.
        args = tuple(map(with_len, args))
        if "train_dataset" in kwargs:
            kwargs["train_dataset"] = with_len(kwargs["train_dataset"])
        super().__init__(*args, **kwargs)
        given = (*args, *kwargs.values())
        self._was_given_collator = any(value is self.data_collator for value in given)
        self.batch_sampler = batch_sampler
        self.eval_batch_sampler = eval_batch_sampler
        self._resumed_from: str | None = None
        self._record: CheckpointRecord | None = None
        self._eval_loaders: dict[str | None, _KeptLoader] = {}
        self._tally: LossTally | None = None

    @property
    def _base(self) -> Any:
        return super()

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.train`. A checkpoint saved with different batches raises `ValueError`."""
        self._resumed_from = resume_from_checkpoint or None
        if resume_from_checkpoint is True:
            utils = require("transformers.trainer_utils", "transformers")
            self._resumed_from = utils.get_last_checkpoint(self.args.output_dir)
        try:
            return self._base.train(resume_from_checkpoint, *args, **kwargs)
        finally:
            self._resumed_from = None

    def save_model(self, output_dir: str | None = None, _internal_call: bool = False) -> None:
        """As `Trainer.save_model`. A checkpoint also records which batches its steps refer to."""
        self._base.save_model(output_dir, _internal_call)
        if _internal_call and output_dir and self._record and self.args.should_save:
            self._record.save(output_dir, self.state.global_step)

    def get_train_dataloader(self) -> Any:
        """The loader of `batch_sampler`, with the same number of batches in every epoch."""
        sampler, dataset = self.batch_sampler, self.train_dataset
        sampler = self._default_sampler(dataset) if sampler is None else sampler
        if sampler is None:
            if self._uses_collator(dataset):
                raise ValueError("training from a Collator needs a batch_sampler")
            return self._base.get_train_dataloader()
        if sequence_splitting() == "sequence":
            raise ValueError(
                "sequence parallelism deals out the batches again, so rows would be repeated or "
                "see each other; train without batch_sampler, or without sp_size"
            )
        if dataset is None and isinstance(self.data_collator, Collator):
            dataset = self.data_collator
        own = self._own_sampler(sampler, dataset, "batch_sampler", "train_dataset")
        self._record = CheckpointRecord(own, self.args, self._resumed_from)
        if self.is_in_train:
            check_equal_steps(self.accelerator, own.num_batches or 0, "batch_sampler")
        if hasattr(dataset, "set_epoch"):
            _pass_epochs_on(own, dataset)
        seed_worker = functools.partial(
            require("transformers.trainer_utils", "transformers").seed_worker,
            num_workers=self.args.dataloader_num_workers,
            rank=self.args.process_index,
        )
        return self._loader(dataset, self._record.batches, worker_init_fn=seed_worker)

    def get_eval_dataloader(self, eval_dataset: Any = None) -> Any:
        """The loader of `eval_batch_sampler`. Without one, it is the loader that `predict` uses."""
        dataset, sampler = self.eval_dataset, self.eval_batch_sampler
        name = eval_dataset if isinstance(eval_dataset, str) else None
        if name is not None:
            dataset = dataset[name]
            if isinstance(sampler, Mapping) and name in sampler:
                sampler = sampler[name]
            elif sampler is not None and not callable(sampler):
                raise ValueError(f"eval_batch_sampler must be a dict with the key {name!r}")
        elif eval_dataset is not None and eval_dataset is not dataset:
            dataset, sampler = eval_dataset, sampler if callable(sampler) else None
        if sampler is None:
            if dataset is not None and self._uses_collator(dataset):
                return self.get_test_dataloader(dataset)
            given = with_len(dataset) if is_read_by_column(dataset) else eval_dataset
            return self._base.get_eval_dataloader(given)

        # Kept between evaluations, with its plan and any persistent workers.
        kept = self._eval_loaders.get(name)
        if kept is None or kept.sampler is not sampler or kept.dataset is not dataset:
            own = self._own_sampler(sampler, dataset, "eval_batch_sampler", "eval_dataset")
            if own.is_endless:
                raise ValueError("eval_batch_sampler is endless; set its num_batches")
            kept = _KeptLoader(sampler, dataset, self._loader(dataset, own))
            self._eval_loaders[name] = kept
        kept.loader.set_epoch(0)
        return kept.loader

    def get_test_dataloader(self, test_dataset: Any) -> Any:
        """For a `Collator` or `DataSet`, batches of `per_device_eval_batch_size` in row order."""
        test_dataset = with_len(test_dataset)
        if not self._uses_collator(test_dataset):
            return self._base.get_test_dataloader(test_dataset)
        size = self.args.eval_batch_size
        sampler = BatchSampler(group, len(test_dataset), seed=None, batch_size=size)
        self._assign_ranks(sampler)
        return self._loader(test_dataset, sampler, persistent_workers=False)

    def evaluation_loop(
        self,
        dataloader: Any,
        description: str,
        prediction_loss_only: bool | None = None,
        ignore_keys: list[str] | None = None,
        metric_key_prefix: str = "eval",
    ) -> Any:
        """As `Trainer.evaluation_loop`, for batches whose sizes differ."""
        arguments = dataloader, description, prediction_loss_only, ignore_keys, metric_key_prefix
        if not isinstance(getattr(dataloader, "batch_sampler", None), Sampler):
            return self._base.evaluation_loop(*arguments)
        wants_rows = not (prediction_loss_only or self.args.prediction_loss_only)
        if wants_rows and sequence_splitting() == "context":
            raise ValueError(
                "under context parallelism Trainer would give each row's predictions in pieces; "
                "evaluate the loss alone, or predict without cp_size"
            )
        check_equal_steps(self.accelerator, len(dataloader), "eval_batch_sampler")
        if wants_rows:
            check_gathers_objects(self.args)
        self._tally = tally = LossTally(self)
        own_gather, self.gather_function = self.gather_function, tally.gather
        # With this option, Trainer multiplies the loss by the number of ranks, which is wrong for
        # a model that ignores the count of labels, as classifiers do. It is needed only where
        # several processes share a batch.
        averaged = self.args.average_tokens_across_devices
        if self.args.world_size > 1 and count_sharers(self) == 1:
            self.args.average_tokens_across_devices = False
        try:
            output = self._base.evaluation_loop(*arguments)
            loss = tally.mean()
        finally:
            self._tally, self.gather_function = None, own_gather
            self.args.average_tokens_across_devices = averaged
        if loss is not None:
            output.metrics[f"{metric_key_prefix}_loss"] = loss
        return output

    def get_batch_samples(self, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.get_batch_samples`. The model is checked before its first packs."""
        self._check_model(self.callback_handler.train_dataloader)
        return self._base.get_batch_samples(*args, **kwargs)

    def training_step(self, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.training_step`. A loss may gather one value for each row."""
        with uneven_gathers(self.accelerator):
            return self._base.training_step(*args, **kwargs)

    def prediction_step(self, model: Any, inputs: Any, *args: Any, **kwargs: Any) -> Any:
        """As `Trainer.prediction_step`. A loss may gather one value for each row."""
        self._check_model(self.callback_handler.eval_dataloader)
        with uneven_gathers(self.accelerator):
            result = self._base.prediction_step(model, inputs, *args, **kwargs)
        loss, *_ = result
        if self._tally is not None and loss is not None:
            self._tally.add(loss, inputs)
        return result

    def _check_model(self, loader: Any) -> None:
        if packs := getattr(loader, "unchecked_packs", None):
            refuse_leaks(self, packs)
            loader.unchecked_packs = None

    def _default_sampler(self, dataset: Any) -> Any:
        """Batches of `per_device_train_batch_size`, for blocks or a `DataSet`; else None."""
        args, blocks = self.args, dataset.blocks if isinstance(dataset, Collator) else None
        size, seed = args.train_batch_size, args.seed if args.data_seed is None else args.data_seed
        if isinstance(blocks, Mixture):
            return blocks.loader(size).sampler
        if blocks is not None:
            return blocks.loader(size, seed=seed).sampler
        if not (is_read_by_column(dataset) and self._uses_collator(dataset)):
            return None
        options = {"batch_size": size, "drop_last": args.dataloader_drop_last}
        return BatchSampler(group, len(with_len(dataset)), seed=seed, **options)

    def _uses_collator(self, dataset: Any) -> bool:
        if isinstance(dataset, Collator) or isinstance(self.data_collator, Collator):
            return True
        has_own = self._was_given_collator or not is_default_collator(self.data_collator)
        return is_read_by_column(dataset) and not has_own

    def _assign_ranks(self, sampler: Sampler) -> None:
        args, sharers = self.args, count_sharers(self)
        sampler.assign_ranks(args.process_index // sharers, args.world_size // sharers, "Trainer")

    def _own_sampler(self, given: Any, dataset: Any, name: str, dataset_name: str) -> Sampler:
        """A copy of the sampler that was given, or made by the function, on the right ranks."""
        dataset = with_len(dataset)
        if not hasattr(dataset, "__len__"):
            raise TypeError(
                f"{name} needs {dataset_name} to be a DataSet, a Collator or a map-style "
                f"data set, not {type(dataset).__name__}"
            )
        sampler = given(dataset) if callable(given) else given
        if not isinstance(sampler, Sampler) or isinstance(sampler, BatchStream):
            verb = "return" if callable(given) else "be"
            raise TypeError(f"{name} must {verb} a BatchSampler, not {type(sampler).__name__}")
        if (rows := sampler.order.num_rows) is not None and rows != len(dataset):
            raise ValueError(
                f"{name} has {rows} rows, but {dataset_name} has {len(dataset)}; if "
                f"the trainer drops or joins rows, pass a function of the data set as {name}"
            )
        order, blocks = sampler.order, getattr(dataset, "blocks", None)
        if (
            isinstance(order, MixedOrder)
            and isinstance(blocks, Mixture)
            and not order.fits(blocks._sources)
        ):
            raise ValueError(
                f"{name} is from another mixture than {dataset_name}; take it from that one's "
                "loader, or leave it out"
            )
        own = copy.copy(sampler)
        self._assign_ranks(own)
        return own

    def _loader(self, dataset: Any, sampler: Sampler, **options: Any) -> Any:
        fetch: Callable[[list[int]], Any]
        collator: Any
        dataset = with_len(dataset)
        if isinstance(dataset, Collator):
            fetch = collator = dataset
        elif not (is_read_by_column(dataset) and self._uses_collator(dataset)):
            fetch, collator = item_fetch(self, dataset), self.data_collator
        elif isinstance(self.data_collator, Collator):
            fetch = collator = self.data_collator.for_rows(dataset)
        else:
            fetch = collator = default_fetch(self, dataset)
        packs = check_collator(self, collator)
        for name in _LOADER_OPTIONS:
            options.setdefault(name, getattr(self.args, f"dataloader_{name}", None))
        loader = data_loader(fetch, sampler, accelerator=self.accelerator, **options)
        loader.unchecked_packs = packs if self._checks_packing else None
        return loader


def _pass_epochs_on(sampler: Any, dataset: Any) -> None:
    """Has `sampler.set_epoch` call the data set's too.

    The sampler is the one object that learns every epoch: on resuming, `Trainer` replaces the
    loader.
    """
    tell_sampler = sampler.set_epoch

    def set_epoch(epoch: int) -> None:
        tell_sampler(epoch)
        dataset.set_epoch(int(epoch))

    sampler.set_epoch = set_epoch
