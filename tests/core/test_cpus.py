import os

import pytest

from fastbatch._core import usable_cpus

V1 = {"cpu/cpu.cfs_quota_us": "400000", "cpu/cpu.cfs_period_us": "100000"}


@pytest.fixture
def cpus(tmp_path, monkeypatch):
    """The count on a machine of 64 CPUs, with these control groups and ranks."""

    def count(groups="0::/", files=None, ranks="", pinned_to=64):
        files = {f"sys/fs/cgroup/{name}": text for name, text in (files or {}).items()}
        for name, text in {"proc/self/cgroup": groups, **files}.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text + "\n")
        monkeypatch.setattr(os, "getppid", lambda: 1)
        monkeypatch.setenv("LOCAL_WORLD_SIZE", ranks)
        monkeypatch.setattr(
            os, "sched_getaffinity", lambda pid: range(64 if pid else pinned_to), raising=False
        )
        return usable_cpus(str(tmp_path))

    return count


@pytest.mark.parametrize(
    ("groups", "files", "expected"),
    [
        ("0::/", {}, 64),
        ("0::/", {"cpu.max": "max 100000"}, 64),
        ("0::/", {"cpu.max": "250000 100000"}, 3),
        ("0::/a/b c", {"a/cpu.max": "200000 100000", "a/b c/cpu.max": "max 100000"}, 2),
        ("0::/a/b", {"a/cpu.max": "800000 100000", "a/b/cpu.max": "50000 100000"}, 1),
        ("0::/a", {"other/cpu.max": "100000 100000"}, 64),
        ("5:memory:/x\n4:cpu,cpuacct:/docker/abc\n0::/", V1, 4),
        ("4:cpu:/", V1 | {"cpu/cpu.cfs_quota_us": "-1"}, 64),
        ("4:cpu:/a", {name.replace("/", "/a/"): text for name, text in V1.items()}, 4),
        ("4:cpuset:/", V1, 64),
    ],
)
def test_the_tightest_quota_around_the_process_counts(cpus, groups, files, expected):
    assert cpus(groups, files) == expected


def test_the_ranks_on_a_machine_share_its_cpus(cpus):
    assert (cpus(ranks="8"), cpus(ranks="100"), cpus(ranks="many")) == (8, 1, 64)
    assert (cpus(ranks="8", pinned_to=8), cpus(ranks="8", pinned_to=2)) == (8, 2)
    assert cpus(files={"cpu.max": "1600000 100000"}, ranks="4") == 4
