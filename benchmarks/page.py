"""Rewrites the tables and the chart of docs/benchmarks.md from a saved run.

Usage: python -m benchmarks.page RUN.json [OTHER.json ...]

Another run holds the cases whose peer needs another Python, and gets a table of its own.
"""

from __future__ import annotations

import json
import re
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.case import SECTIONS
from benchmarks.report import Result, show_bytes, show_number, show_seconds

DOCS = Path(__file__).parent.parent / "docs"
RACE_COLUMNS = ["Case", "fastbatch", "Peer", "Peer's time", "Times faster", "On equal threads"]
RACE_COLUMNS += ["Of a copy", "Peak, ours / peer"]
# Up to this ratio a peer counts as winning or tying.
TIE = 1.1
# Cases whose figures stand in a guide instead.
ELSEWHERE = ("shard/balance",)
# The kernels in the chart, beside every whole job.
CHARTED = ("grouper", "get_batches", "permutation", "argsort", "argsort/wide", "cluster/max_tokens")
CHARTED += ("pack", "bucket", "balance", "blend/sources=4", "pad", "unpad", "flatten")
CHARTED += ("window_starts", "windows/wide", "windows/narrow")
# Whole jobs that the chart leaves out, as another case races the same job against a faster peer.
OUTDONE = ("windows/darts",)
# The sections that stand under "Kernels".
KERNELS = ("The classic API", "Planning", "Packing quality", "Moving data", "Small inputs", "Scale")


def table(columns: list[str], rows: list[list[str]]) -> str:
    """A Markdown table, without the columns that are empty throughout."""
    used = [i for i in range(len(columns)) if any(row[i] for row in rows)]
    lines = [columns, ["---"] * len(columns), *rows] if rows else []
    return "".join("| " + " | ".join(line[i] for i in used) + " |\n" for line in lines)


def speeds(result: Result, peer: Result) -> tuple[float, float]:
    """How many times faster we are: on all threads, and on as many as the peer has."""
    equal = report.on_equal_threads(result, peer)
    return report.ratio(peer, result["ours"])[0], report.ratio(peer, equal)[0]


def fastest_first(result: Result) -> list[Result]:
    return sorted(result["peers"], key=lambda peer: peer["seconds"])


def race_rows(result: Result) -> list[list[str]]:
    ours, rows = result["ours"], []
    case = [f"`{result['name']}`: {result['input']}", show_seconds(ours["seconds"])]
    share = report.limit_share(result)
    for peer in fastest_first(result):
        speed = "**{}** ({}–{})".format(*map(show_number, report.ratio(peer, ours)))
        race = [peer["name"], show_seconds(peer["seconds"]), speed]
        race.append(show_number(speeds(result, peer)[1]))
        race.append(f"{share:.0%}" if share and not rows else "")
        peaks = ours["peak"], peer["peak"]
        shown = any(peak and peak >= 1e6 for peak in peaks)
        race.append(" / ".join(map(show_bytes, peaks)) if shown else "")
        rows.append((["", ""] if rows else case) + race)
    return rows


def section(depth: int, title: str, results: list[Result]) -> str:
    races = [row for result in results if "peers" in result for row in race_rows(result)]
    if title == "Small inputs":
        races = [[*row[:6], "", ""] for row in races]
    figures = [
        [f"`{result['name']}`" if i == 0 else "", figure["label"], report.show_figure(figure)[0]]
        for result in results
        for i, figure in enumerate(result.get("figures", ()))
    ]
    tables = [table(RACE_COLUMNS, races), table(["Case", "Measure", "Value"], figures)]
    return "\n".join([f"{'#' * depth} {title}\n", *filter(None, tables)])


def losses(results: list[Result]) -> str:
    rows = [
        [f"`{result['name']}`", peer["name"], *map(show_number, speeds(result, peer))]
        for result in results
        for peer in result.get("peers", ())
        if min(speeds(result, peer)) < TIE
    ]
    said = f"The rows in which fastbatch is less than {TIE} times as fast as a peer"
    listed = f"{said}:\n\n{table(['Case', 'Peer', 'Times faster', 'On equal threads'], rows)}"
    return "## The rows we lose\n\n" + (listed if rows else f"{said}: none.\n")


def growth(results: list[Result]) -> str:
    rows = [
        [f"`{r['name']}`", *report.show_growth(r).split(" / ")] for r in results if "growth" in r
    ]
    said = "The time for each item, that at the usual size being 1."
    return f"### Growth\n\n{said}\n\n{table(['Case', 'At a tenth', 'At ten times'], rows)}"


def set_up(run: Result) -> str:
    versions = {pair for result in run["results"] for pair in result["versions"].items() if pair[1]}
    machine = (
        "{processor}, {threads} threads, {simd}, {memory_gib} GiB, {system}; "
        "Python {python}, fastbatch {fastbatch}"
    ).format(**run["machine"])
    peers = ", ".join(f"{name} {version}" for name, version in sorted(versions))
    return f"Run on {machine}.\n\nPeers: {peers}.\n"


def draw_chart(results: list[Result], path: Path) -> None:
    """A bar for each whole job, and for the main case of each kernel, against its fastest peer."""
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fastbatch"})
    races = [r for r in reversed(results) if r.get("peers") and r["name"] not in OUTDONE]
    panels = {
        "Whole jobs": [r for r in races if r["section"] == "Whole jobs"],
        "Kernels": [r for r in races if r["name"] in CHARTED],
    }
    heights = [len(shown) + 1 for shown in panels.values()]
    figure = Figure(figsize=(10, 1 + 0.26 * sum(heights)), layout="constrained")
    both = figure.subplots(2, sharex=True, height_ratios=heights)
    for axes, (title, shown) in zip(both, panels.items()):
        peers = [fastest_first(result)[0] for result in shown]
        labels = [f"{r['name']} vs {peer['name']}" for r, peer in zip(shown, peers)]
        ratios = [speeds(r, peer)[1] for r, peer in zip(shown, peers)]
        drawn = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color="#2b6cb0")
        axes.bar_label(drawn, [f"{show_number(ratio)}×" for ratio in ratios], padding=4, fontsize=8)
        axes.set_xscale("log")
        axes.set_title(title, loc="left", fontsize=10)
        axes.xaxis.set_major_formatter("{x:g}")
        axes.axvline(1, color="black", linewidth=0.8)
        axes.margins(x=0.12, y=0.01)
        axes.use_sticky_edges = False
        axes.tick_params(labelsize=8)
        axes.spines[["top", "right"]].set_visible(False)
    both[-1].set_xlabel("times faster than the peer, on equal threads (log scale)")
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def render(run: Result, *others: Result) -> str:
    results = [result for result in run["results"] if result["name"] not in ELSEWHERE]
    parts = [set_up(run)]
    for title in SECTIONS:
        if title == KERNELS[0]:
            parts.append("## Kernels\n")
        own = [result for result in results if result["section"] == title]
        parts.append(section(3 if title in KERNELS else 2, title, own))
    parts.append(growth(results))
    for other in others:
        parts.append(section(3, "On Python {python}".format(**other["machine"]), other["results"]))
        results += other["results"]
    return "\n".join([*parts, losses(results)])


def main(*saved: str) -> None:
    runs, page = [json.loads(Path(path).read_text()) for path in saved], DOCS / "benchmarks.md"
    between = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: render(*runs), page.read_text()))
    draw_chart(runs[0]["results"], DOCS / "benchmarks.svg")


if __name__ == "__main__":
    main(*sys.argv[1:])
