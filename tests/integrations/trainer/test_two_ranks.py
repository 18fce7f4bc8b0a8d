"""`Trainer` and TRL on two real processes. All scenarios share one launch."""

from pathlib import Path

import pytest

import fastbatch as fb
from tests.integrations.language_models import (
    loss_row_by_row,
    mixture_of,
    numbered_rows,
    small_model,
)
from tests.integrations.test_ranks import run_ranks
from tests.loading.test_sampler import take

pytestmark = pytest.mark.frameworks

ROWS = numbered_rows(21)


@pytest.fixture(scope="module")
def ranks(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    small_model("mistral").save_pretrained(folder / "model")
    small_model("bloom").save_pretrained(folder / "leaky")
    return run_ranks("scenarios", folder, 2, script=Path(__file__).with_name("two_ranks.py"))


def test_the_same_rank_on_both_processes_is_refused(ranks):
    assert ranks[0]["same rank"] == [None, None]
    in_training, in_evaluation = ranks[1]["same rank"]
    assert "rank=0, but this process is data-parallel rank 1" in in_training
    assert in_evaluation == in_training


def test_processes_with_unequal_steps_are_refused_before_they_hang(ranks):
    for rank in ranks:
        assert [error.split(", so")[0] for error in rank["unequal steps"][0]] == [
            f"{name} gives some processes 2 batches and others 3"
            for name in ("batch_sampler", "eval_batch_sampler")
        ]


def test_two_ranks_share_a_mixture_and_resume_it_with_other_weights(ranks):
    before, after = mixture_of(a=1, b=1).loader(4), mixture_of(a=1, b=2, c=3).loader(6)
    first = [batch["input_ids"].tolist() for batch in take(before, 6)]
    after.load_state_dict(before.state_dict(4))
    second = [batch["input_ids"].tolist() for batch in take(after, 3)]
    for run, expected in enumerate((first, second)):
        steps = zip(*(rank["blocks"][run] for rank in ranks), strict=True)
        assert [one + other for one, other in steps] == expected
    assert ranks[0]["parameters"] == ranks[1]["parameters"]


@pytest.mark.parametrize("kind", ["DPO", "Reward"])
def test_trl_trains_on_ranks_whose_batches_differ_in_rows(ranks, kind):
    results = [rank[kind][0] for rank in ranks]
    assert sorted(result["pairs"] for result in results) == [1, 3]
    for result in results:
        assert result["loss"] < 0.5  # from log 2, with no preference
        assert result["loss"] == pytest.approx(result["loss by TRL"], abs=1e-5)


def test_predictions_that_are_objects_come_once_for_each_row(ranks):
    for rank in ranks:
        assert "eval_do_concat_batches=False" in rank["joined"][0]
        assert list(map(sorted, rank["objects"])) == [sorted(row[1:] for row in ROWS)] * 2


def test_a_sharded_model_takes_packs_only_if_it_keeps_their_rows_apart(ranks):
    for rank in ranks:
        sound, (error, steps) = rank["sharded"]
        assert sound == [None, 2]
        assert "lets the rows of a pack see each other" in error
        assert steps == 0


def test_processes_that_share_a_model_share_their_batches(ranks):
    batches = list(fb.BatchSampler(fb.cluster, list(map(len, ROWS)), max_tokens=40))
    for rank in ranks:
        assert rank["trained"] == [batches]
        assert "world_size=2, but Trainer runs 1" in rank["global rank"][0]


def test_processes_that_share_a_model_score_each_row_once(ranks):
    loss = loss_row_by_row(small_model("mistral"), ROWS)
    for rank in ranks:
        assert rank["predicted"] == [[row[1:] for row in ROWS]]
        assert rank["loss"] == [pytest.approx(loss, abs=1e-5)]
