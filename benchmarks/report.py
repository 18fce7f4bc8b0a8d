"""Turns results into ratios, verdicts and text."""

from __future__ import annotations

import math
import statistics
from typing import Any

Result = dict[str, Any]

# A ratio must fall by this share, and out of its old spread, to count as a regression.
REGRESSION = 0.1
# With fewer rounds, quartiles would say more than is known.
ROUNDS_FOR_QUARTILES = 9


def show_seconds(seconds: float) -> str:
    size, unit = next(
        pair
        for pair in ((1, "s"), (1e-3, "ms"), (1e-6, "µs"))
        if seconds >= pair[0] or pair[1] == "µs"
    )
    return f"{show_number(seconds / size)} {unit}"


def show_number(number: float, digits: int = 2) -> str:
    rounded = float(f"{number:.{digits}g}")
    return f"{rounded:,.0f}" if abs(rounded) >= 1000 else f"{rounded:.9f}".rstrip("0").rstrip(".")


def show_ratio(peer: Result, ours: Result) -> str:
    """Two digits, or one from a single timing. It rounds down, so never up to a missed target."""
    value, is_single = ratio(peer, ours)[0], len(peer["times"]) == 1
    step = 10.0 ** (math.floor(math.log10(value)) - (0 if is_single else 1))
    return "about " * is_single + show_number(math.floor(round(value / step, 6)) * step)


def show_bytes(size: int | None) -> str:
    return "n/a" if size is None else f"{size / 1e6:,.0f} MB"


def ratio(peer: Result, ours: Result) -> tuple[float, float, float]:
    """How many times faster ours is in the median round, and the quartiles of that.

    Times from the same round are compared, as a shared machine speeds up and slows down.
    """
    theirs = peer["times"]
    rounds = [theirs[i % len(theirs)] / seconds for i, seconds in enumerate(ours["times"])]
    low, median, high = statistics.quantiles(rounds * 2, method="inclusive")
    return median, low, high


def on_equal_threads(result: Result, peer: Result) -> Result:
    """Our timing on as many threads as the peer has."""
    return result["ours" if peer["all_cores"] else "one_thread"]


def fastest_peer(result: Result) -> Result | None:
    """The peer that every verdict is against."""
    return min(result.get("peers", ()), key=lambda peer: peer["seconds"], default=None)


def limit_share(result: Result) -> float | None:
    """Our speed as a share of a plain copy's, both on one thread."""
    return result["limit"] and result["limit"]["seconds"] / result["one_thread"]["seconds"]


def reaches(result: Result, which: str) -> bool | None:
    """Whether the ratio reaches its "target" or "goal"; None without such a bar or a peer."""
    peer = fastest_peer(result)
    if result[which] is None or peer is None:
        return None
    ours = on_equal_threads(result, peer) if result["equal_threads"] else result["ours"]
    return bool(ratio(peer, ours)[0] >= result[which])


def verdict(result: Result, which: str) -> str:
    """A "target" or "goal" with whether it is met; empty where there is none."""
    met, share = reaches(result, which), result["goal_share"] if which == "goal" else None
    bars = [] if met is None else [f"{result[which]:.2g}×"]
    if share is not None:
        bars.append(f"{share:.0%} of a copy")
        met = met or (limit_share(result) or 0) >= share
    return f"{' or '.join(bars)} {'met' if met else 'missed'}" if bars else ""


def show_figure(figure: Result) -> tuple[str, str]:
    """Its value, and its target with whether that is met."""
    value = figure["value"]
    shown = f"{value:,}" if isinstance(value, int) else show_number(value, figure["digits"])
    met = {True: ": met", False: ": missed", None: ""}[figure["met"]]
    return f"{shown} {figure['unit']}".strip(), figure["target"] + met


def show_growth(result: Result) -> str:
    """The time for each item at a tenth of the size and at ten times, the usual size being 1."""
    usual = result["ours"]["seconds"]
    return " / ".join(
        f"{seconds / float(factor) / usual:.2f}" for factor, seconds in result["growth"].items()
    )


def describe(result: Result) -> list[str]:
    if result.get("figures") == []:
        return [f"{result['name']}: skipped, as it needs a package or a system that is not here"]
    if "figures" in result:
        return [result["name"]] + [
            "  {:<64} {:>16}  {}".format(figure["label"], *show_figure(figure))
            for figure in result["figures"]
        ]

    def line(name: str, timing: Result, more: str = "") -> str:
        seconds, peak = show_seconds(timing["seconds"]), show_bytes(timing["peak"])
        return f"  {name:<44} {seconds:>9} {peak:>9}  {more}".rstrip()

    ours = result["ours"]
    lines = [f"{result['name']}: {result['input']}", line("fastbatch", ours)]
    if result["one_thread"]:
        lines.append(line("fastbatch, one thread", result["one_thread"]))
    for peer in result["peers"]:
        said = f"{show_ratio(peer, ours)}×"
        if len(peer["times"]) >= ROUNDS_FOR_QUARTILES:
            said += " ({}–{})".format(*map(show_number, ratio(peer, ours)[1:]))
        said += f"; {show_ratio(peer, on_equal_threads(result, peer))}× on equal threads"
        lines.append(line(peer["name"], peer, said))
    lines += [f"  {name:<44}   skipped: not installed" for name in result["skipped"]]
    if result["limit"]:
        lines.append(line("a plain copy", result["limit"], f"we reach {limit_share(result):.0%}"))
    if "growth" in result:
        lines.append(f"  time per item at a tenth / ten times the size: {show_growth(result)}")
    bars = [f"{which} {said}" for which in ("target", "goal") if (said := verdict(result, which))]
    return [*lines, "  " + "; ".join(bars)] if bars else lines


def compare(old: Result, new: Result) -> tuple[str, bool]:
    """A line on how a case changed, and whether that is a regression."""
    name = new["name"]
    if "figures" in new:
        was_met = {figure["label"] for figure in old.get("figures", ()) if figure["met"]}
        lost = [f["label"] for f in new["figures"] if f["met"] is False and f["label"] in was_met]
        return f"{name}: " + (f"no longer meets {lost}" if lost else "no target lost"), bool(lost)
    peer = fastest_peer(new)
    before = next((p for p in old.get("peers", ()) if peer and p["name"] == peer["name"]), None)
    if peer is None or before is None or old["input"] != new["input"]:
        return f"{name}: not comparable, as the input or the peer differs", False
    (was, was_low, _), (now, _, now_high) = ratio(before, old["ours"]), ratio(peer, new["ours"])
    line = f"{name}: {show_number(was)}× -> {show_number(now)}× ({now / was - 1:+.0%})"
    if reaches(old, "target") and reaches(new, "target") is False:
        return f"{line}, and no longer meets its target", True
    return line, now < was * (1 - REGRESSION) and now_high < was_low
