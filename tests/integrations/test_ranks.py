"""Real `torch.distributed` processes, which meet through a file and talk over loopback."""

import collections
import contextlib
import json
import shutil
import signal
import sys
from pathlib import Path

import pytest

from tests import forks
from tests.integrations.language_models import numbered_rows

pytestmark = pytest.mark.frameworks

ROWS = numbered_rows(61)
EVERY_ROW = list(range(61))
EPOCHS = 4


def run_ranks(program, folder, world_size, exit_code=0, script="rank_programs.py"):
    """What each rank reported, by name."""
    environment = {
        "GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo",
        "MASTER_ADDR": "127.0.0.1",
        "MASTER_PORT": "0",
        "WORLD_SIZE": str(world_size),
        "LOCAL_WORLD_SIZE": str(world_size),
    }
    command = [Path(__file__).parent / script, program, folder]
    with contextlib.ExitStack() as stack:
        processes = []
        for rank in map(str, range(world_size)):
            own = {**environment, "RANK": rank, "LOCAL_RANK": rank}
            processes.append(forks.start(*command, **own))
            stack.callback(processes[-1].kill)
        for process in processes:
            process.join()
        assert [process.exitcode for process in processes] == [exit_code] * world_size
    reports = [collections.defaultdict(list) for _ in range(world_size)]
    for rank, report in enumerate(reports):
        for line in (folder / f"{rank}-of-{world_size}.jsonl").read_text().splitlines():
            name, value = json.loads(line)
            report[name].append(value)
    return reports


def rows_of(*batch_lists):
    return sorted(row for batches in batch_lists for batch in batches for row in batch)


def test_two_ranks_killed_in_mid_epoch_go_on_as_three_with_exactly_the_rest(tmp_path):
    two = run_ranks("plain_loop", tmp_path, 2, exit_code=-signal.SIGKILL)
    assert len(two[0]["epoch 0"]) == len(two[1]["epoch 0"])
    assert rows_of(*(rank["epoch 0"] for rank in two)) == EVERY_ROW
    assert [len(rank["epoch 1"]) for rank in two] == [3, 3]
    assert two[0]["epoch 1"] != two[0]["epoch 0"][:3]

    three = run_ranks("plain_loop", tmp_path, 3)
    assert len({len(rank["epoch 1"]) for rank in three}) == 1
    assert rows_of(*(rank["epoch 1"] for rank in two + three)) == EVERY_ROW
    assert three[0]["weights"] == three[1]["weights"] == three[2]["weights"] != []


def test_lightning_runs_every_row_and_validation_and_resumes_after_a_kill(tmp_path):
    killed = run_ranks("lightning_killed", tmp_path, 2, exit_code=-signal.SIGKILL)
    whole = [rank["undisturbed"][0] for rank in killed]
    epochs = [[rank["train"][str(epoch)] for rank in whole] for epoch in range(EPOCHS)]
    assert len({len(first) for first, _ in epochs}) > 1
    for epoch, (first, second) in enumerate(epochs):
        assert len(first) == len(second) and rows_of(first, second) == EVERY_ROW
        assert rows_of(*(rank["validation"][str(epoch)] for rank in whole)) == EVERY_ROW
    assert rows_of(*(rank["predicted"][0] for rank in killed)) == EVERY_ROW
    assert rows_of(*(rank["plain"][0]["train"]["0"] for rank in killed)) == EVERY_ROW

    (again := tmp_path / "again").mkdir()
    shutil.copy(tmp_path / "killed.ckpt", again)
    for before, after, expected in zip(killed, run_ranks("lightning_resumed", again, 2), whole):
        first, rest = before["killed"][0]["train"], after["resumed"][0]["train"]
        assert len(first["1"]) == 3
        assert {e: first.get(e, []) + rest.get(e, []) for e in first | rest} == expected["train"]
        assert list(after["resumed"][0]["validation"]) == list(expected["validation"])[1:]

    # One process has twice the steps left, more than Lightning counted before it loaded the state.
    alone = run_ranks("lightning_resumed", tmp_path, 1)[0]["resumed"][0]
    before = [rank["killed"][0]["train"]["1"] for rank in killed]
    assert rows_of(*before, alone["train"]["1"]) == EVERY_ROW
    assert list(alone["validation"]) == list(map(str, range(1, EPOCHS)))


class TestHuggingFaceOnTwoRanks:
    @pytest.fixture(scope="class")
    @staticmethod
    def ranks(tmp_path_factory):
        return run_ranks("hugging_face", tmp_path_factory.mktemp("ranks"), 2)

    def test_accelerate_gathers_every_row_once_in_each_epoch(self, ranks):
        first, second = ranks[0]["accelerate 0"], ranks[0]["accelerate 1"]
        assert rows_of(first) == rows_of(second) == EVERY_ROW and first != second

    def test_accelerate_refuses_the_same_rank_on_both_processes(self, ranks):
        assert ranks[0]["same rank"] == []
        assert "rank=0, but this process is data-parallel rank 1 of 2" in ranks[1]["same rank"][0]

    def test_accelerate_is_not_left_to_shard_a_loader_again(self, ranks):
        for rank in ranks:
            assert ["accelerator=accelerator" in e for e in rank["sharded again"]] == [True] * 2

    def test_processes_that_share_a_model_read_the_same_batches(self, ranks):
        for axis in ("tp", "cp"):
            assert ranks[0][axis] == ranks[1][axis] and rows_of(*ranks[0][axis]) == EVERY_ROW
        assert rows_of(*ranks[0]["dp_shard"], *ranks[1]["dp_shard"]) == EVERY_ROW

    def test_trainer_sees_every_row_once_and_resumes(self, ranks):
        seen = [rank["trained"][0] for rank in ranks]
        steps = len(seen[0]) // 2
        assert rows_of(*(batches[:steps] for batches in seen)) == EVERY_ROW
        assert rows_of(*(batches[steps:] for batches in seen)) == EVERY_ROW
        assert steps < 11 < 2 * steps
        assert [rank["resumed"][0] for rank in ranks] == [batches[11:] for batches in seen]

    def test_evaluation_counts_every_label_once(self, ranks):
        labels = sum(len(row) - 1 for row in ROWS)
        for rank in ranks:
            expected = [pytest.approx(rank["true loss"][0], abs=1e-5), labels]
            assert rank["evaluated"] == [expected, expected]
            assert rank["predicted"] == [[row[1:] for row in ROWS]]

    def test_a_classifiers_loss_does_not_grow_with_the_ranks(self, ranks):
        for rank in ranks:
            assert rank["classified"] == [pytest.approx(rank["true class loss"] * 2, abs=1e-5)]
            assert rank["averaging"] == [True]
