"""Packing under several budgets, and rows laid end to end, one row at a time."""


def fits(rows, budgets):
    return all(sum(column) <= budget for column, budget in zip(zip(*rows), budgets))


def in_order(lengths, order, budgets, max_rows):
    packs = []
    for row in order:
        if not packs or not has_room(lengths, packs[-1], row, budgets, max_rows):
            packs.append([])
        packs[-1].append(row)
    return packs


def has_room(lengths, pack, row, budgets, max_rows):
    return len(pack) != max_rows and fits([lengths[each] for each in [*pack, row]], budgets)


def largest_first(lengths, budgets, max_rows, by_room):
    """Without `by_room`, the packs of first fit decreasing by the sum of a row's shares."""
    units = [(2**63 - 1) // len(budgets) // budget for budget in budgets]
    left, packs = sorted(range(len(lengths)), key=lengths.__getitem__, reverse=True), []
    while left:
        pack, room = [], budgets
        while fitting := [row for row in left if has_room(lengths, pack, row, budgets, max_rows)]:
            weights = [u * r // b for u, r, b in zip(units, room, budgets)] if by_room else units
            sizes = [sum(w * n for w, n in zip(weights, lengths[row])) for row in fitting]
            pack.append(fitting[sizes.index(max(sizes))])
            left.remove(pack[-1])
            room = [free - n for free, n in zip(room, lengths[pack[-1]])]
        packs.append(pack)
    return packs


def end_to_end(rows, multiple=1, width=0, fill=0):
    """A pack's values, positions and segments, and its running sums of tokens and of slots."""
    values, positions, segments, tokens, slots = [], [], [], [0], [0]
    for number, row in enumerate(rows, 1):
        spare = -len(row) % multiple
        values += [*row, *[fill] * spare]
        positions += [*range(len(row)), *range(spare)]
        segments += [number] * len(row) + [0] * spare
        tokens.append(tokens[-1] + len(row))
        slots.append(len(values))
    if (spare := width - len(values)) > 0:
        values += [fill] * spare
        positions += range(spare)
        segments += [0] * spare
        tokens.append(tokens[-1])
        slots.append(width)
    return values, positions, segments, tokens, slots
