import copy
import functools
import json
import subprocess
import sys
import time
from pathlib import Path

import pytest

from benchmarks import measure, page, report
from benchmarks.__main__ import describe_machine
from benchmarks.case import Peer, Race
from benchmarks.measure import Contender, run_race
from tests.platforms import not_on_windows

ROOT = Path(__file__).parent.parent.parent
pytestmark = not_on_windows("lacks the calls with which the benchmarks measure memory")


def run(*arguments):
    command = [sys.executable, "-m", "benchmarks", "--seconds", "0", *map(str, arguments)]
    return subprocess.run(command, cwd=ROOT, capture_output=True, text=True)


def timed(*times, **more):
    return {"seconds": sorted(times)[len(times) // 2], "times": list(times), "peak": 0, **more}


def result(ours, peer):
    peers = [timed(*peer, name="peer", all_cores=False), timed(1e9, name="slow", all_cores=False)]
    bars = {"target": 4, "goal": 10, "goal_share": None, "limit": None, "equal_threads": False}
    bars |= {"section": "Planning", "one_thread": timed(*ours), "versions": {}}
    return {"name": "case", "input": "rows", "ours": timed(*ours), "peers": peers, **bars}


def test_a_peer_with_another_output_is_never_timed():
    race = Race("rows", lambda: [1, 2], [Peer("wrong", lambda: lambda: [2, 1])])
    with pytest.raises(AssertionError, match="output of wrong differs"):
        run_race("case", race, 0)


def test_a_missing_peer_is_skipped():
    race = Race("rows", list, [Peer("absent", None, "no-such-package"), Peer("here", lambda: list)])
    measured = run_race("case", race, 0)
    assert (measured["skipped"], [p["name"] for p in measured["peers"]]) == (["absent"], ["here"])


def test_a_ratio_compares_times_from_the_same_round():
    # The machine slowed down fourfold in the second round, between our turn and the peer's.
    assert report.ratio(timed(5, 20, 20), timed(1, 1, 4))[0] == 5


def test_the_page_names_every_version_of_a_peer():
    results = [{"versions": {"tokenizers": version}} for version in ("1.0.1", "0.23.3", None)]
    said = page.set_up({"machine": describe_machine(), "results": results})
    assert "Peers: tokenizers 0.23.3, tokenizers 1.0.1." in said


def test_verdicts_follow_the_fastest_peer():
    measured = result([1, 1, 1], [5, 5, 5])
    assert report.verdict(measured, "target") == "4× met"
    assert report.verdict(measured, "goal") == "10× missed"


@pytest.mark.parametrize(("all_cores", "verdict"), [(False, "4× missed"), (True, "4× met")])
def test_a_target_on_equal_threads_allows_us_no_more_than_the_peer(all_cores, verdict):
    measured = result([1, 1, 1], [5, 5, 5]) | {"equal_threads": True, "one_thread": timed(2)}
    measured["peers"][0]["all_cores"] = all_cores
    assert report.verdict(measured, "target") == verdict


@pytest.mark.parametrize(
    ("ours", "peer", "regressed"),
    [
        ([2, 2, 2], [10, 10, 10], True),
        ([2, 2, 2], [20, 20, 20], False),
        ([1, 1, 2, 2, 2], [10], False),
    ],
    ids=["slower", "a slower machine", "within the noise"],
)
def test_a_regression_is_a_clear_fall_of_the_ratio(ours, peer, regressed):
    assert report.compare(result([1, 1, 1], [10, 10, 10]), result(ours, peer))[1] is regressed


def test_a_lost_target_is_a_regression_however_small_the_fall():
    met, missed = result([1], [4.01]), result([1], [3.99])
    assert (report.compare(met, missed)[1], report.compare(missed, missed)[1]) == (True, False)


@pytest.mark.skipif(sys.platform != "linux", reason="peaks are read from /proc")
def test_our_peak_is_that_of_a_first_call():
    fill_cache = functools.cache(lambda: b"x" * 50_000_000)
    assert run_race("case", Race("rows", fill_cache, []), 0)["ours"]["peak"] > 40e6


def test_a_short_call_is_timed_right_after_one_of_its_own():
    calls = []
    contender = Contender(lambda: calls.append(1))
    contender.warm_up()
    calls.clear()
    contender.time_once()
    assert (len(calls), len(contender.times)) == (2 * contender.calls, 1)


def test_a_run_is_saved_compared_and_rendered(tmp_path):
    saved = tmp_path / "run.json"
    first = run("argsort", "--scale", 0.001, "--growth", "--json", saved)
    assert first.returncode == 0, first.stderr
    measured = json.loads(saved.read_text())
    assert "| `argsort`: " in page.render(measured)
    assert run("--show", saved).stdout in first.stdout

    impossible = copy.deepcopy(measured)
    impossible["results"][0]["ours"] = timed(1e-12)
    saved.write_text(json.dumps(impossible))
    second = run("argsort", "--scale", 0.001, "--compare", saved)
    assert (second.returncode, "REGRESSION argsort" in second.stdout) == (1, True)


def test_a_peer_that_is_slow_and_far_behind_is_timed_once(monkeypatch):
    monkeypatch.setattr(measure, "SLOW_PEER_SECONDS", 0.01)
    slow = Peer("slow", lambda: lambda: time.sleep(0.2) or [])
    peers = run_race("case", Race("rows", list, [slow, Peer("fast", lambda: list)]), 0)["peers"]
    assert [len(peer["times"]) for peer in peers] == [1, 3]


def test_a_ratio_is_rounded_down_to_the_digits_that_its_rounds_support():
    ours = timed(1, 1, 1)
    peers = timed(2.99, 2.99, 2.99), timed(0.3, 0.3, 0.3), timed(1444)
    assert [report.show_ratio(peer, ours) for peer in peers] == ["2.9", "0.3", "about 1,000"]


def test_a_copy_is_compared_with_our_run_on_one_thread():
    measured = result([1], [5]) | {"one_thread": timed(2), "limit": timed(1)}
    assert report.limit_share(measured) == 0.5


def test_the_page_counts_the_targets_and_gives_a_lost_row_its_reason():
    won, lost = result([1, 1, 1], [5, 5, 5]), result([2, 2, 2], [1, 1, 1]) | {"name": "blend/32"}
    said = page.render({"machine": describe_machine(), "results": [won, lost]})
    verdicts, losses = said.split("## The rows we lose")
    assert "1 of 2 targets are met" in verdicts
    assert "| `blend/32` | 0.5× (0.5× on equal threads) against peer | The peer is" in losses
    assert "`case`" not in losses


def test_the_readme_and_the_page_hold_the_saved_run():
    saved = sorted(ROOT.glob("docs/benchmarks*.json"), reverse=True)
    if not saved:
        pytest.skip("the manual is not here")
    runs = [json.loads(path.read_text()) for path in saved]
    assert page.headlines(runs[0]) in (ROOT / "README.md").read_text(encoding="utf-8")
    assert page.render(*runs) in (ROOT / "docs/benchmarks.md").read_text(encoding="utf-8")


def test_an_unknown_case_is_refused():
    assert "no case is named nothing" in run("nothing").stderr
