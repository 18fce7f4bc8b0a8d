"""Tijdeman's chairman assignment, one draw at a time."""

import math


def sources(weights, n):
    used = [source for source, weight in enumerate(weights) if weight]
    shares = {source: weights[source] / max(weights) for source in used}
    period = {source: math.fsum(shares.values()) / shares[source] for source in used}
    lag = (1 - 2**-10) / max(2 * len(used) - 2, 2)
    drawn, result = dict.fromkeys(used, 0), []
    for time in range(1, n + 1):
        ready = [source for source in used if (drawn[source] + lag) * period[source] <= time]
        result.append(min(ready, key=lambda source: (drawn[source] + (1 - lag)) * period[source]))
        drawn[result[-1]] += 1
    return result
