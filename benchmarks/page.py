"""Rewrites the tables and the chart of docs/benchmarks.md from a saved run.

Usage: python -m benchmarks.page RUN.json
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
RACE_COLUMNS = ["Case", "fastbatch", "One thread", "Peer", "Peer's time", "Times faster"]
RACE_COLUMNS += ["Of a copy", "Peak, ours / peer", "Target", "Goal"]
# Up to this ratio a peer counts as winning or tying.
TIE = 1.1
# Cases whose figures stand in a guide instead.
ELSEWHERE = ("shard/balance",)


def table(columns: list[str], rows: list[list[str]]) -> str:
    """A Markdown table, without the columns that are empty throughout."""
    used = [i for i in range(len(columns)) if any(row[i] for row in rows)]
    lines = [columns, ["---"] * len(columns), *rows] if rows else []
    return "".join("| " + " | ".join(line[i] for i in used) + " |\n" for line in lines)


def race_rows(result: Result) -> list[list[str]]:
    ours, deciding, rows = result["ours"], report.deciding_peer(result), []
    share = report.limit_share(result)
    for peer in sorted(result["peers"], key=lambda peer: peer is not deciding):
        speed = "**{}** ({}–{})".format(*map(show_number, report.ratio(peer, ours)))
        peaks = f"{show_bytes(ours['peak'])} / {show_bytes(peer['peak'])}"
        theirs = [peer["name"], show_seconds(peer["seconds"]), speed]
        if rows:
            rows.append(["", "", "", *theirs, "", peaks, "", ""])
            continue
        case = f"`{result['name']}`: {result['input']}"
        times = [show_seconds(result[side]["seconds"]) for side in ("ours", "one_thread")]
        verdicts = [report.verdict(result, which) for which in ("target", "goal")]
        rows.append([case, *times, *theirs, f"{share:.0%}" if share else "", peaks, *verdicts])
    return rows


def section(title: str, results: list[Result]) -> str:
    races = [row for result in results if "peers" in result for row in race_rows(result)]
    if title == "Small inputs":
        races = [[*row[:2], "", *row[3:6], "", "", *row[8:]] for row in races]
    figures = [
        [f"`{result['name']}`" if i == 0 else "", figure["label"], *report.show_figure(figure)]
        for result in results
        for i, figure in enumerate(result.get("figures", ()))
    ]
    tables = [table(RACE_COLUMNS, races), table(["Case", "Measure", "Value", "Target"], figures)]
    return "\n".join([f"## {title}\n", *filter(None, tables)])


def losses(results: list[Result]) -> str:
    rows = [
        [f"`{result['name']}`", peer["name"], show_number(speed)]
        for result in results
        for peer in result.get("peers", ())
        if (speed := report.ratio(peer, result["ours"])[0]) < TIE
    ]
    said = f"The rows in which fastbatch is less than {TIE} times as fast as a peer"
    listed = f"{said}:\n\n{table(['Case', 'Peer', 'Times faster'], rows)}"
    return "## Where a peer wins or ties\n\n" + (listed if rows else f"{said}: none.\n")


def growth(results: list[Result]) -> str:
    rows = [
        [f"`{r['name']}`", *report.show_growth(r).split(" / ")] for r in results if "growth" in r
    ]
    said = "The time for each item, that at the usual size being 1."
    return f"## Growth\n\n{said}\n\n{table(['Case', 'At a tenth', 'At ten times'], rows)}"


def set_up(run: Result) -> str:
    versions = {k: v for result in run["results"] for k, v in result["versions"].items() if v}
    machine = (
        "{processor}, {threads} threads, {simd}, {memory_gib} GiB, {system}; "
        "Python {python}, fastbatch {fastbatch}"
    ).format(**run["machine"])
    peers = ", ".join(f"{name} {version}" for name, version in sorted(versions.items()))
    return f"## Hardware and versions\n\n{machine}.\n\nPeers: {peers}.\n"


def draw_chart(results: list[Result], path: Path) -> None:
    import matplotlib
    from matplotlib.figure import Figure

    matplotlib.rcParams.update({"svg.fonttype": "none", "svg.hashsalt": "fastbatch"})
    bars = [
        (f"{result['name']} vs {peer['name']}", report.ratio(peer, result["ours"])[0])
        for result in reversed(results)
        if result["section"] != "Small inputs" and "peers" in result
        if (peer := report.deciding_peer(result))
    ]
    labels, ratios = zip(*bars)
    figure = Figure(figsize=(10, 1 + 0.26 * len(bars)), layout="constrained")
    axes = figure.subplots()
    drawn = axes.barh(labels, [ratio - 1 for ratio in ratios], left=1, color="#2b6cb0")
    axes.bar_label(drawn, [f"{show_number(ratio)}×" for ratio in ratios], padding=4, fontsize=8)
    axes.set(xscale="log", xlabel="times faster than the peer (log scale)")
    axes.set_xlim(min(1, *ratios) * 0.35, max(ratios) * 2)
    axes.axvline(1, color="black", linewidth=0.8)
    axes.margins(y=0.01)
    axes.tick_params(labelsize=8)
    axes.spines[["top", "right"]].set_visible(False)
    figure.savefig(path, metadata={"Date": None, "Creator": None})


def render(run: Result) -> str:
    results = [result for result in run["results"] if result["name"] not in ELSEWHERE]
    sections = [section(title, [r for r in results if r["section"] == title]) for title in SECTIONS]
    return "\n".join([set_up(run), *sections, growth(results), losses(results)])


def main(saved: str) -> None:
    run, page = json.loads(Path(saved).read_text()), DOCS / "benchmarks.md"
    between = re.compile(r"(?<=<!-- results -->\n).*(?=<!-- end of results -->)", re.DOTALL)
    page.write_text(between.sub(lambda _: render(run), page.read_text()))
    draw_chart(run["results"], DOCS / "benchmarks.svg")


if __name__ == "__main__":
    main(*sys.argv[1:])
