"""`shuffle`, `drop_last` and `transform`, which the loaders share."""

import itertools
import json
import wave

import numpy as np
import pytest

import fastbatch as fb

COUNT = 103
ROWS = [[row] * (1 + row % 3) for row in range(COUNT)]
SOURCES = {
    "rows": lambda: fb.DataSet.open({"input_ids": ROWS}),
    "windows": lambda: fb.Windows(np.arange(COUNT + 1), 2),
    "blocks": lambda: fb.Blocks([np.arange(2 * COUNT)], 2),
}
each_source = pytest.mark.parametrize("source", SOURCES.values(), ids=SOURCES)


def values(batch):
    return batch["input_ids"] if isinstance(batch, dict) else batch


def firsts(loader):
    return [values(batch)[:, 0].tolist() for batch in loader]


def with_draw(batch, rng):
    return {"first": values(batch)[:, 0], "draw": rng.integers(2**62, size=1)}


def drawn(batches):
    return [(batch["first"].tolist(), int(batch["draw"][0])) for batch in batches]


@each_source
def test_shuffle_is_seed_0_unless_a_seed_is_given_and_false_overrules_a_seed(source):
    plain, zero, five = (firsts(source().loader(4, seed=seed)) for seed in (None, 0, 5))
    assert plain != zero != five
    assert firsts(source().loader(4, shuffle=True)) == zero
    assert firsts(source().loader(4, shuffle=True, seed=5)) == five
    assert firsts(source().loader(4, shuffle=False, seed=5)) == plain


@each_source
@pytest.mark.parametrize("world_size", [1, 2, 3])
def test_drop_last_gives_every_rank_as_many_full_batches_as_there_can_be(source, world_size):
    options = {"seed": 0, "drop_last": True, "world_size": world_size}
    ranks = [firsts(source().loader(4, rank=rank, **options)) for rank in range(world_size)]
    assert np.shape(ranks) == (world_size, COUNT // 4 // world_size, 4)
    assert len(np.unique(ranks)) == np.size(ranks)


@each_source
@pytest.mark.parametrize("tail", ["repeat", "uneven"])
def test_drop_last_keeps_a_tail_that_splits_no_batch(source, tail):
    batches = firsts(source().loader(4, drop_last=True, rank=0, world_size=3, tail=tail))
    assert np.shape(batches) == (9, 4)


@each_source
def test_drop_last_holds_after_a_resume_with_other_ranks_and_batches(source):
    loader = source().loader(4, seed=0, drop_last=True)
    before = firsts(itertools.islice(loader, 3))
    for world_size in (1, 2):
        resumed = source().loader(5, seed=0, drop_last=True, rank=0, world_size=world_size)
        resumed.load_state_dict(loader.state_dict(), replan=True)
        after = firsts(resumed)
        assert {len(batch) for batch in after} == {5} and not np.isin(after, before).any()


@each_source
def test_drop_last_refuses_more_batches_than_are_full(source):
    assert np.shape(firsts(source().loader(4, drop_last=True, num_batches=25))) == (25, 4)
    with pytest.raises(ValueError, match="drop_last leaves 25 full batches"):
        list(source().loader(4, drop_last=True, num_batches=26))


@pytest.mark.parametrize(
    ("options", "steps"),
    [({"buffer": 16}, 12), ({"length": 2, "oversize": "drop"}, 8), ({"within": "kind"}, 12)],
)
def test_drop_last_goes_with_a_data_sets_other_options(options, steps):
    ds = fb.DataSet.open({"input_ids": ROWS, "kind": np.arange(COUNT) % 2})
    loader = ds.loader(4, seed=0, drop_last=True, rank=1, world_size=2, **options)
    assert np.shape(firsts(loader)) == (steps, 4)


@pytest.mark.parametrize(
    "options",
    [
        {"max_tokens": 8},
        {"max_tokens": 8, "packed": True},
        {"cluster": True},
        {"buckets": 2},
        {"buffer": 10},
        {"buffer": 16, "num_batches": 3},
    ],
)
def test_drop_last_is_refused_where_it_cannot_hold(options):
    with pytest.raises(ValueError, match="drop_last"):
        list(SOURCES["rows"]().loader(4, drop_last=True, **options))


def test_weighted_windows_are_full_and_cannot_be_unshuffled():
    windows = SOURCES["windows"]()
    assert np.shape(firsts(windows.loader(4, weights="series", drop_last=True))) == (26, 4)
    with pytest.raises(ValueError, match="shuffle cannot be False"):
        windows.loader(4, weights="series", shuffle=False)


def transformed(kind, seed=0, **options):
    options["transform"] = with_draw
    if kind == "mixture":
        return fb.Mixture([ROWS], [1], 2, seed=seed).loader(4, steps=9, **options)
    if kind == "buffered":
        return SOURCES["rows"]().loader(4, seed=seed, buffer=12, **options)
    return SOURCES[kind]().loader(4, seed=seed, **options)


each_kind = pytest.mark.parametrize("kind", [*SOURCES, "mixture", "buffered"])


@each_kind
def test_each_seed_epoch_step_and_rank_has_its_own_random_numbers(kind):
    draws = []
    for seed, rank in itertools.product([0, 1, 2**32], [0, 1]):
        loader = transformed(kind, seed, rank=rank, world_size=2)
        draws += [draw for _ in range(2) for _, draw in drawn(loader)]
    assert len(set(draws)) == len(draws) > 100


@each_kind
def test_threads_and_a_resume_give_the_same_transformed_batches(kind):
    whole, threaded, resumed = (transformed(kind, num_workers=count) for count in (0, 2, 1))
    first, second = drawn(whole), drawn(whole)
    assert drawn(threaded) == first
    before = drawn(itertools.islice(threaded, 5))
    resumed.load_state_dict(json.loads(json.dumps(threaded.state_dict())))
    assert before + drawn(resumed) == second


@each_source
def test_a_transform_changes_no_order(source):
    loader = source().loader(4, seed=3, transform=with_draw)
    assert [rows for rows, _ in drawn(loader)] == firsts(source().loader(4, seed=3))


def test_a_transform_that_cannot_work_is_named():
    ds = SOURCES["rows"]()
    with pytest.raises(TypeError, match="transform must be a function"):
        ds.loader(4, transform="crop")
    with pytest.raises(TypeError, match="transform returned None"):
        list(ds.loader(4, transform=lambda batch, rng: None))
    with pytest.raises(TypeError, match="its own sampler"):
        ds.loader(4, transform=with_draw).fetch([0, 1])


@pytest.mark.frameworks
@pytest.mark.parametrize("num_workers", [0, 2])
def test_data_loader_gives_the_same_transformed_batches(num_workers):
    from fastbatch.integrations.torch import data_loader

    options = {"num_workers": num_workers, "persistent_workers": num_workers > 0}
    plain, behind = transformed("rows"), data_loader(transformed("rows"), **options)
    assert [drawn(behind), drawn(behind)] == [drawn(plain), drawn(plain)]


@pytest.mark.frameworks
def test_keras_gives_the_same_transformed_batches():
    from fastbatch.integrations.keras import py_dataset

    plain, batches = transformed("rows"), py_dataset(transformed("rows"))
    for _ in range(2):
        batches.on_epoch_begin()
        backwards = [batches[step] for step in reversed(range(len(batches)))]
        assert drawn(backwards[::-1]) == drawn(plain)


@pytest.mark.frameworks
@pytest.mark.filterwarnings("ignore")
def test_lightning_gives_the_same_transformed_batches():
    import lightning

    from fastbatch.integrations.torch import data_loader

    seen = []

    class Recorder(lightning.LightningModule):
        def training_step(self, batch):
            seen.append(batch)

        def configure_optimizers(self):
            return None

    trainer, plain = lightning.Trainer(max_epochs=2, barebones=True), transformed("rows")
    trainer.fit(Recorder(), data_loader(transformed("rows"), trainer=trainer))
    assert drawn(seen) == drawn(plain) + drawn(plain)


def test_speech_from_a_manifest_keeps_a_budget_in_seconds_with_a_new_crop_in_each_epoch(tmp_path):
    rate, lines = 800, ["file,seconds"]
    for clip, frames in enumerate(range(500, 2500, 100)):
        with wave.open(str(tmp_path / f"{clip}.wav"), "wb") as file:
            file.setparams((1, 2, rate, 0, "NONE", ""))
            file.writeframes(np.arange(frames, dtype="<i2").tobytes())  # a sample is its own place
        lines.append(f"{clip}.wav,{frames / rate}")
    (tmp_path / "manifest.csv").write_text("\n".join(lines))

    def read_and_crop(batch, rng):
        crops = []
        for name in batch["file"]:
            with wave.open(str(tmp_path / name)) as file:
                file.setpos(rng.integers(400))
                crops.append(np.frombuffer(file.readframes(file.getnframes() - 400), "<i2"))
        return batch | {"audio": fb.pad(crops)}

    def starts(loader):
        found = []
        for batch in loader:
            assert len(batch["file"]) * batch["seconds"].max() <= 7.5
            assert batch["audio"].shape[1] == round(batch["seconds"].max() * rate) - 400
            found += zip(batch["file"], batch["audio"][:, 0].tolist())
        assert len(dict(found)) == len(found) == 20
        return dict(found)

    clips = fb.DataSet.open(tmp_path / "manifest.csv", length_key="seconds")
    options = {"max_tokens": 7.5, "shuffle": True, "transform": read_and_crop}
    loader = clips.loader(**options)
    first, second = starts(loader), starts(loader)
    assert sum(first[name] != second[name] for name in first) >= 18
    assert starts(clips.loader(**options, num_workers=2)) == first
