"""Lightning on one process. test_ranks.py runs it on two."""

import functools
import itertools
import multiprocessing
import pickle

import numpy as np
import pytest

import fastbatch as fb
from fastbatch.integrations.torch import data_loader
from tests.loading.test_order import Counter

pytestmark = pytest.mark.frameworks

EVERY_ROW = list(range(61))


@pytest.fixture
def models():
    from tests.integrations import lightning_models

    return lightning_models


def epochs_of(loader, count):
    return {epoch: [batch.tolist() for batch in loader] for epoch in range(count)}


def in_order(by_epoch):
    return list(itertools.chain(*by_epoch.values()))


def saver(folder, hooks):
    """A callback that saves at each of `hooks`, and lists the files with the steps before each."""
    import lightning

    def save(hook, trainer, model, *_):
        if not trainer.sanity_checking:
            path = folder / f"{len(callback.saved)}-{hook}.ckpt"
            trainer.save_checkpoint(path)
            callback.saved[path] = trainer.fit_loop.epoch_loop.batch_progress.total.processed

    callback = lightning.pytorch.callbacks.LambdaCallback(
        **{hook: functools.partial(save, hook) for hook in hooks}
    )
    callback.saved = {}
    return callback


def sequential_packs(lengths):
    return fb.Loader(
        np.array, fb.BatchSampler(fb.pack, lengths, max_tokens=30, method="sequential")
    )


@pytest.mark.parametrize("packs", [False, True])
def test_epochs_of_any_length_are_whole_and_each_is_validated(models, packs):
    loader = functools.partial(sequential_packs, models.LENGTHS) if packs else models.new_loader
    expected = epochs_of(loader(), 6)
    assert len(set(map(len, expected.values()))) > 1
    seen = models.fit(models.new_trainer(max_epochs=6), loader=loader)
    assert seen["train"] == expected
    assert seen["validation"] == dict.fromkeys(range(6), epochs_of(models.new_loader(400), 1)[0])


@pytest.mark.parametrize("limit", [3, 0.5])
def test_lightnings_limit_on_an_epoch_holds(models, limit):
    seen = models.fit(models.new_trainer(max_epochs=3, limit_train_batches=limit))
    for epoch, batches in epochs_of(models.new_loader(), 3).items():
        assert seen["train"][epoch] == batches[: 3 if limit == 3 else len(batches) // 2]
    assert list(seen["validation"]) == [0, 1, 2]


@pytest.mark.parametrize("validate", [True, False])
@pytest.mark.parametrize("by_steps", [False, True])
def test_every_checkpoint_resumes_with_the_next_batch(models, tmp_path, by_steps, validate):
    loader = functools.partial(models.new_loader, 200, seed=2)
    expected = epochs_of(loader(), 4)
    lengths = list(map(len, expected.values()))
    assert lengths[0] < lengths[1] > lengths[2]
    end = {"max_steps": sum(lengths)} if by_steps else {"max_epochs": 4}
    hooks = ["on_train_batch_end", "on_validation_end", "on_train_epoch_end"]
    callback = saver(tmp_path, hooks)
    models.fit(models.new_trainer(callbacks=[callback], **end), loader=loader, validate=validate)
    for path, steps in callback.saved.items():
        if steps <= sum(lengths[:2]):
            seen = models.fit(models.new_trainer(**end), path, loader=loader, validate=validate)
            assert in_order(seen["train"]) == in_order(expected)[steps:], path.name
            assert seen["train"][3] == expected[3], path.name
            assert not validate or set(seen["train"]) <= set(seen["validation"]), path.name


@pytest.mark.parametrize("hook", ["on_train_batch_end", "on_train_epoch_end"])
@pytest.mark.parametrize("persistent", [False, True])
def test_workers_do_not_change_what_is_resumed(models, tmp_path, hook, persistent):
    class Scheduled(models.Recorder):
        def configure_optimizers(self):
            assert self.trainer.estimated_stepping_batches  # this sets the loader up early
            return super().configure_optimizers()

    options = {**models.FORKED, "persistent_workers": persistent}
    options["model"] = Scheduled if persistent else models.Recorder
    callback = saver(tmp_path, [hook])
    seen = models.fit(models.new_trainer(max_epochs=3, callbacks=[callback]), **options)
    path, steps = list(callback.saved.items())[1]
    rest = models.fit(models.new_trainer(max_epochs=3), path, **options)
    assert in_order(rest["train"]) == in_order(seen["train"])[steps:]


def test_persistent_workers_end_with_the_run_and_start_again_for_the_next(models):
    trainer, model = models.new_trainer(max_epochs=2), models.Recorder()
    options = {**models.FORKED, "persistent_workers": True}
    loader = data_loader(models.new_loader(), trainer=trainer, **options)
    trainer.fit(model, loader)
    assert not multiprocessing.active_children()
    assert trainer.predict(model, loader) == model.seen["train"][0]


def test_a_run_that_max_steps_ended_goes_on_with_the_rest_of_its_epoch(models, tmp_path):
    first = epochs_of(models.new_loader(), 1)[0]
    models.fit(trainer := models.new_trainer(max_steps=3))
    trainer.save_checkpoint(tmp_path / "end.ckpt")
    rest = models.fit(models.new_trainer(max_steps=len(first)), tmp_path / "end.ckpt")
    assert in_order(rest["train"]) == first[3:]


def test_a_batch_that_failed_comes_again(models, tmp_path):
    class Failing(models.Recorder):
        def training_step(self, batch):
            if self.global_step == 3:
                raise MemoryError
            return super().training_step(batch)

    from lightning.pytorch.callbacks import OnExceptionCheckpoint

    options = {"callbacks": [OnExceptionCheckpoint(tmp_path)], "enable_checkpointing": True}
    with pytest.raises(MemoryError):
        models.fit(models.new_trainer(max_epochs=2, **options), model=Failing)
    rest = models.fit(models.new_trainer(max_epochs=2), tmp_path / "on_exception.ckpt")
    assert in_order(rest["train"]) == in_order(epochs_of(models.new_loader(), 2))[3:]


@pytest.mark.parametrize("end", [{"max_steps": 9}, {"max_epochs": 3, "limit_train_batches": 3}])
def test_an_endless_sampler_goes_on_across_epochs_and_checkpoints(models, tmp_path, end):
    options = {"loader": lambda: fb.Loader(np.array, Counter()), "validate": False}
    callback = saver(tmp_path, ["on_train_batch_end", "on_train_epoch_end"])
    seen = models.fit(models.new_trainer(callbacks=[callback], **end), **options, **models.FORKED)
    assert in_order(seen["train"]) == [[step] for step in range(9)]
    for path, steps in list(callback.saved.items())[:5]:
        rest = models.fit(models.new_trainer(**end), path, **options)
        assert in_order(rest["train"]) == in_order(seen["train"])[steps:], path.name


@pytest.mark.parametrize("plain", [False, True])
@pytest.mark.parametrize("stage", ["longer", "shorter", "validation"])
def test_without_the_trainer_a_change_of_length_is_refused(models, stage, plain):
    import torch

    class Scheduled(models.Recorder):
        def on_train_epoch_end(self):
            assert len(varying)  # which is the next epoch's, and not what Lightning goes by

    fixed = data_loader(np.array, fb.group(61, 30))
    five_then_four, five_then_six = models.new_loader(250, seed=1), models.new_loader(200, seed=2)
    loader = five_then_four if stage == "shorter" else five_then_six
    varying = data_loader(loader)
    if plain:
        varying = torch.utils.data.DataLoader(range(61), batch_sampler=loader.sampler)
    loaders = (fixed, varying) if stage == "validation" else (varying, fixed)
    harm = "skip its validation" if stage == "shorter" else "lose its last rows"
    with pytest.raises(ValueError, match=f"epoch 1 has .* counts 5 .*{harm}.*num_batches"):
        models.new_trainer(max_epochs=2).fit(Scheduled(), *loaders)


def test_without_the_trainer_a_resumed_run_has_its_own_epoch_or_is_refused(models, tmp_path):
    def fit(epochs, checkpoint=None, **options):
        trainer, model = models.new_trainer(max_epochs=epochs), models.Recorder()
        loader = data_loader(models.new_loader(200, seed=2, **options), **models.FORKED)
        trainer.fit(model, loader, ckpt_path=checkpoint)
        trainer.save_checkpoint(tmp_path / f"{epochs}.ckpt")
        return model.seen["train"]

    fit(1)
    with pytest.raises(ValueError, match="lose its last rows"):
        fit(2, tmp_path / "1.ckpt")
    expected = epochs_of(models.new_loader(200, seed=2, num_batches=6), 2)
    assert fit(2, tmp_path / "1.ckpt", num_batches=6) == {1: expected[1]}


def test_without_the_trainer_epochs_that_lightning_cuts_may_differ(models):
    trainer, model = models.new_trainer(max_epochs=3, limit_train_batches=2), models.Recorder()
    trainer.fit(model, data_loader(models.new_loader(200, seed=2)))
    expected = epochs_of(models.new_loader(200, seed=2), 3)
    assert model.seen["train"] == {epoch: batches[:2] for epoch, batches in expected.items()}


@pytest.mark.parametrize(
    ("num_batches", "options"), [(6, {}), (None, {"reload_dataloaders_every_n_epochs": 1})]
)
def test_without_the_trainer_a_known_length_is_quiet_and_whole(models, num_batches, options):
    train = data_loader(models.new_loader(200, seed=2, num_batches=num_batches))
    validation = data_loader(np.array, fb.BatchSampler(fb.group, 61, batch_size=40))
    models.new_trainer(max_epochs=3, **options).fit(model := models.Recorder(), train, validation)
    for stage in ("train", "validation"):
        assert [sorted(itertools.chain(*e)) for e in model.seen[stage].values()] == [EVERY_ROW] * 3


@pytest.mark.parametrize("kind", ["plan", "list", "sampler", "trainer"])
def test_predict_gives_the_batches(models, kind):
    plan, trainer = fb.group(61, 8), models.new_trainer()
    sampler = fb.BatchSampler(fb.group, 61, seed=None, batch_size=8)
    batches = {"plan": plan, "list": plan.tolist()}.get(kind, sampler)
    loader = data_loader(np.array, batches, trainer=trainer if kind == "trainer" else None)
    assert trainer.predict(models.Recorder(), loader) == plan.tolist()


def test_the_training_loader_can_be_predicted_on_after_the_fit(models):
    trainer, model = models.new_trainer(max_epochs=2), models.Recorder()
    loader = data_loader(models.new_loader(250, seed=1), trainer=trainer)
    trainer.fit(model, loader)
    first, second = model.seen["train"].values()
    assert len(first) > len(second)
    assert trainer.predict(model, loader) == [batch.tolist() for batch in loader] == first


def test_a_loader_still_follows_its_trainer_in_a_spawned_process(models):
    trainer = models.new_trainer(max_epochs=2)
    sent = trainer, data_loader(models.new_loader(), trainer=trainer)
    trainer, loader = pickle.loads(pickle.dumps(sent))  # as strategy="ddp_spawn" sends them
    trainer.fit(model := models.Recorder(), loader)
    assert model.seen["train"] == epochs_of(models.new_loader(), 2)


def test_what_cannot_be_kept_in_step_is_refused(models):
    def fit(loaders):
        trainer = models.new_trainer(max_epochs=1)
        trainer.fit(models.Recorder(), *loaders(functools.partial(data_loader, trainer=trainer)))

    with pytest.raises(ValueError, match="world_size=2, but Lightning runs 1"):
        fit(lambda adapt: [adapt(models.new_loader(rank=0, world_size=2))])
    with pytest.raises(ValueError, match="the only one"):
        fit(lambda adapt: [[adapt(models.new_loader()), adapt(models.new_loader())]])
    with pytest.raises(ValueError, match="validating on the training loader"):
        fit(lambda adapt: [adapt(models.new_loader())] * 2)
    with pytest.raises(RuntimeError, match="make a loader for each Trainer"):
        fit(lambda _: [data_loader(models.new_loader(), trainer=models.new_trainer())])
    with pytest.raises(TypeError, match="needs a sampler"):
        fit(lambda adapt: [adapt(np.array, [[0]])])
    with pytest.raises(ValueError, match="would lose rows"):
        fit(lambda adapt: [adapt(models.new_loader(), in_order=False)])
    with pytest.raises(TypeError, match="without stateful"):
        fit(lambda adapt: [adapt(models.new_loader(), stateful=True)])
    with pytest.raises(TypeError, match="must be a Lightning Trainer"):
        data_loader(models.new_loader(), trainer="ddp")


@pytest.mark.parametrize("with_trainer", [True, False])
@pytest.mark.parametrize("steps", [3, 20])
@pytest.mark.parametrize("as_callback", [True, False])
def test_a_search_for_the_learning_rate_uses_up_no_rows(
    models, tmp_path, with_trainer, steps, as_callback
):
    from lightning.pytorch.callbacks import LearningRateFinder
    from lightning.pytorch.tuner import Tuner

    class Finder(LearningRateFinder):
        def on_fit_start(self, trainer, model):
            self.lr_find(trainer, model)
            model.seen["train"].clear()

    search = {"update_attr": False, "early_stop_threshold": None}
    callbacks = [Finder(num_training_steps=steps, **search)] * as_callback
    trainer = models.new_trainer(max_epochs=2, default_root_dir=tmp_path, callbacks=callbacks)
    options, model = {} if with_trainer else {"num_batches": 18}, models.Recorder()
    loader = data_loader(models.new_loader(**options), trainer=trainer if with_trainer else None)
    if not as_callback:
        Tuner(trainer).lr_find(model, loader, num_training=steps, **search)
        model.seen["train"].clear()
    trainer.fit(model, loader)
    assert model.seen["train"] == epochs_of(models.new_loader(**options), 2)


def test_a_peek_before_the_fit_uses_up_no_rows(models):
    def peeked():
        next(iter(loader := models.new_loader()))
        return loader

    seen = models.fit(models.new_trainer(max_epochs=2), loader=peeked)
    assert seen["train"] == epochs_of(models.new_loader(), 2)


@pytest.mark.parametrize("interval", ["00:01:00:00", {"hours": 1}])
def test_validation_may_go_by_the_clock(models, interval):
    seen = models.fit(models.new_trainer(max_epochs=2, val_check_interval=interval))
    assert seen["train"] == epochs_of(models.new_loader(), 2)


def test_without_the_trainer_a_checkpoint_from_mid_epoch_is_refused(models, tmp_path):
    callback = saver(tmp_path, ["on_train_batch_end"])
    trainer = models.new_trainer(max_epochs=1, callbacks=[callback])
    trainer.fit(models.Recorder(), data_loader(models.new_loader()))
    path = list(callback.saved)[2]
    with pytest.raises(ValueError, match=r"batch 3 of an epoch .*trainer=trainer"):
        models.new_trainer(max_epochs=1).fit(
            models.Recorder(), data_loader(models.new_loader()), ckpt_path=path
        )
