"""First fit of groups of rows under `distinct`, a batch at a time."""


def fit_groups(groups, max_rows, budgets, multiple_of, packed, step, patience):
    """Each group's batch. A group is `(rows, lengths, keys)`."""

    def fits(members):
        rows, most = sum(size for size, _, _ in members), max_rows
        for budget, column in zip(budgets, zip(*(lengths for _, lengths, _ in members))):
            if packed and sum(column) > budget:
                return False
            if not packed:
                most = min(most, budget // max(*column, 1))
        return rows <= (most - most % multiple_of if most >= multiple_of else most)

    batches, refusals, batch_of = [], [], []
    for group in groups:
        clashes = [b for b, held in enumerate(batches) if any(group[2] & g[2] for g in held)]
        at = (clashes[-1] // step + 1) * step if clashes else 0
        while at < len(batches):
            if refusals[at] < patience and (not batches[at] or fits([*batches[at], group])):
                break
            refusals[at] += 1
            at += 1
        if at == len(batches):
            batches += [[] for _ in range(step)]
            refusals += [0] * step
        batches[at].append(group)
        batch_of.append(at)
    return batch_of, len(batches)
