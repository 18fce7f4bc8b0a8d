import json
from types import SimpleNamespace

import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.integrations.trainer import checkpoints
from fastbatch.integrations.trainer.checkpoints import SETTINGS_FILE, CheckpointRecord
from tests.store.stores import FIXTURES

FIXTURE = FIXTURES / "trainer_checkpoint"
ARGUMENTS = SimpleNamespace(
    gradient_accumulation_steps=4, max_steps=-1, num_train_epochs=1, ignore_data_skip=False
)


def record(checkpoint=FIXTURE, **options):
    options = {"max_tokens": 4, "rank": 0, "world_size": 2} | options
    return CheckpointRecord(
        fb.BatchSampler(fb.cluster, [3, 1, 2], **options), ARGUMENTS, checkpoint
    )


def test_the_stored_form_stays_the_same_and_keeps_its_longer_epochs(tmp_path):
    resumed = record()
    resumed.save(tmp_path, 0)
    assert (tmp_path / SETTINGS_FILE).read_text() == (FIXTURE / SETTINGS_FILE).read_text()
    assert resumed.batches.num_batches == 11


def test_a_run_cannot_lengthen_its_epochs_or_change_its_ranks(tmp_path):
    record(None, world_size=1).save(tmp_path, 0)
    with pytest.raises(ValueError, match="batches_per_epoch changed from 2 to 3"):
        record(tmp_path, world_size=1, num_batches=3)
    with pytest.raises(ValueError, match="world_size changed from 2 to 3"):
        record(world_size=3)


def test_a_record_with_an_older_state_of_blocks_resumes_only_on_those_blocks():
    def resume(rows):
        sampler = fb.Blocks(rows, 2).loader(2, seed=0).sampler
        return CheckpointRecord(sampler, ARGUMENTS, FIXTURES / "trainer_checkpoint_of_blocks")

    assert resume([range(20)]).batches.num_batches == 5
    with pytest.raises(ValueError, match="rows, lengths, seed or options changed"):
        resume([range(1, 21)])


def test_another_version_is_named(monkeypatch):
    monkeypatch.setattr(checkpoints, "SETTINGS_VERSION", 2)
    with pytest.raises(ValueError, match="it has version 1"):
        record()


@given(st.data())
def test_a_cut_or_changed_file_is_refused_or_means_the_same(tmp_path, data):
    stored = (FIXTURE / SETTINGS_FILE).read_bytes()
    at = data.draw(st.integers(0, len(stored) - 1))
    byte = data.draw(st.binary(max_size=1) | st.sampled_from([b"7", b"[" * 100_000]))
    (tmp_path / SETTINGS_FILE).write_bytes(stored[:at] + byte + stored[at + 1 :] * len(byte[:1]))
    try:
        record(tmp_path).save(tmp_path, 0)
    except ValueError as error:
        assert "is missing or unreadable" in str(error)
    else:
        assert json.loads((tmp_path / SETTINGS_FILE).read_text()) == json.loads(stored)
