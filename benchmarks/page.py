"""Rewrites the results in docs/benchmarks.md, and the README's table, from a saved run.

Usage: python -m benchmarks.page RUN.json [OTHER.json ...]

Another run holds the cases whose peer needs another Python.
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.case import SECTIONS
from benchmarks.reasons import reason_for
from benchmarks.report import Result

ROOT = Path(__file__).parent.parent
# Under this ratio a peer counts as winning or tying.
TIE = 1.1
UNEXPLAINED = "The cause is not known"
# The README's races, with the job in words.
HEADLINE_RACES = {
    "loader": "An epoch of padded batches from a `datasets` table",
    "mixture": "Pre-training batches from three corpora",
    "windows/masked": "Masked forecasting windows with covariates",
    "squad/encode": "SQuAD's words and characters to padded ids",
    "prepare/chats": "Chats to ids and loss masks",
}
# The README's figures: the case, words from the figure's label, the job, and the peer.
HEADLINE_FIGURES = [
    (
        "loader/shapes",
        "mean, from Arrow",
        "Padded and packed batches from Arrow, mean of nine shapes",
        "NumPy",
    ),
    ("prepare", "gigatoken", "JSON Lines to a GPT-2 corpus", "gigatoken, without checksums"),
]


def table(columns: list[str], rows: list[list[str]]) -> str:
    lines = [columns, ["---"] * len(columns), *rows] if rows else []
    return "".join("| " + " | ".join(line) + " |\n" for line in lines)


def against_fastest(result: Result) -> list[str]:
    """The fastest peer, and how many times faster we are: on all threads, and on as many as it."""
    peer = report.fastest_peer(result)
    timings = result["ours"], report.on_equal_threads(result, peer)
    return [peer["name"], *(report.show_ratio(peer, ours) for ours in timings)]


def judged_figures(result: Result) -> list[Result]:
    return [figure for figure in result.get("figures", ()) if figure["met"] is not None]


def outcomes(result: Result) -> list[bool]:
    """Whether each of the case's targets is met."""
    met = report.reaches(result, "target") if result.get("peers") else None
    return [figure["met"] for figure in judged_figures(result)] if met is None else [met]


def is_lost(result: Result) -> bool:
    """Whether a peer wins or ties. A target under 1 bounds what a feature costs, and is no race."""
    peer = report.fastest_peer(result)
    if peer is None or (result["target"] or 1) < 1:
        return False
    timings = result["ours"], report.on_equal_threads(result, peer)
    return min(report.ratio(peer, ours)[0] for ours in timings) < TIE


def race_row(result: Result) -> list[str]:
    target = report.verdict(result, "target").replace("missed", "**missed**")
    threads = " on equal threads" if target and result["equal_threads"] else ""
    seconds = report.show_seconds(result["ours"]["seconds"])
    job = f"`{result['title']}`: {result['input']}"
    return [job, seconds, *against_fastest(result), target + threads]


def figure_row(result: Result, figure: Result) -> list[str]:
    value, target = report.show_figure(figure)
    label = f"`{result['title']}`: {figure['label'].strip()}"
    return [label, value, target.replace("missed", "**missed**")]


def verdicts(results: list[Result]) -> str:
    races = [r for r in results if r.get("peers") and (outcomes(r) or r["name"] in HEADLINE_RACES)]
    columns = ["Case", "Our time", "Fastest peer", "Times faster", "On equal threads", "Target"]
    parts = [table(columns, [race_row(r) for r in races if r["section"] != "Small inputs"])]
    if small := [r for r in races if r["section"] == "Small inputs"]:
        ratios = ", ".join(f"`{r['title']}` {against_fastest(r)[1]}" for r in small)
        parts.append(f"On 32 and 1,000 rows, times faster than the fastest peer: {ratios}.\n")
    figures = [figure_row(r, figure) for r in results for figure in judged_figures(r)]
    parts.append(table(["Measure", "Value", "Target"], figures))
    if growth := [f"`{r['title']}` {report.show_growth(r)}" for r in results if "growth" in r]:
        said = "The time for each item at a tenth / at ten times the size, the usual being 1"
        parts.append(f"{said}: {', '.join(growth)}.\n")
    met = [outcome for result in results for outcome in outcomes(result)]
    return "\n".join(["## Verdicts\n", f"{sum(met)} of {len(met)} targets are met.\n", *parts])


def behind(results: list[Result]) -> list[Result]:
    return [result for result in results if is_lost(result) or not all(outcomes(result))]


def losses(results: list[Result]) -> str:
    rows = []
    for result in behind(results):
        if "peers" in result:
            said = "{1}× ({2}× on equal threads) against {0}".format(*against_fastest(result))
        else:
            missed = (figure for figure in judged_figures(result) if not figure["met"])
            said = ", ".join(report.show_figure(figure)[0] for figure in missed)
        rows.append([f"`{result['title']}`", said, reason_for(result["name"]) or UNEXPLAINED])
    said = f"These miss a target, or are less than {TIE} times as fast as their fastest peer."
    listed = f"{said}\n\n{table(['Case', 'Result', 'Why'], rows)}" if rows else "None.\n"
    return f"## The rows we lose\n\n{listed}"


def set_up(run: Result) -> str:
    versions = {pair for result in run["results"] for pair in result["versions"].items() if pair[1]}
    machine = (
        "{processor}, {threads} threads, {simd}, {memory_gib} GiB, {system}; "
        "Python {python}, fastbatch {fastbatch}"
    ).format(**run["machine"])
    peers = ", ".join(f"{name} {version}" for name, version in sorted(versions))
    return f"Run on {machine}. Peers: {peers}.\n"


def joined(run: Result, *others: Result) -> list[Result]:
    """The results of all runs, each with a title that tells it from the others."""
    results = [result | {"title": result["name"]} for result in run["results"]]
    for other in others:
        python = other["machine"]["python"]
        results += [r | {"title": f"{r['name']} (Python {python})"} for r in other["results"]]
    return sorted(results, key=lambda result: SECTIONS.index(result["section"]))


def render(run: Result, *others: Result) -> str:
    results = joined(run, *others)
    return "\n".join([set_up(run), verdicts(results), losses(results)])


def headlines(run: Result) -> str:
    """The README's table. In the figures both sides have as many threads, so one ratio serves."""
    results = {result["name"]: result for result in run["results"]}
    rows = [
        [job, *against_fastest(results[name])]
        for name, job in HEADLINE_RACES.items()
        if results.get(name, {}).get("peers")
    ]
    for name, words, job, peer in HEADLINE_FIGURES:
        for figure in results.get(name, {}).get("figures", ()):
            if words in figure["label"]:
                rows.append([job, peer, *[report.show_number(figure["value"])] * 2])
    return table(["Job", "Fastest peer", "Times faster", "On equal threads"], rows)


def rewrite(path: Path, results: str) -> None:
    between = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
    text, count = between.subn(lambda _: f"\n{results}\n", path.read_text(encoding="utf-8"))
    if not count:
        raise ValueError(f"{path} has no lines <!-- results --> and <!-- end of results -->")
    path.write_text(text, encoding="utf-8")


def main(*saved: str) -> None:
    runs = [json.loads(Path(path).read_text()) for path in saved]
    rewrite(ROOT / "docs" / "benchmarks.md", render(*runs))
    rewrite(ROOT / "README.md", headlines(runs[0]))
    for result in behind(joined(*runs)):
        if not reason_for(result["name"]):
            print(f"{result['name']} needs a reason in benchmarks/reasons.py")


if __name__ == "__main__":
    main(*sys.argv[1:])
