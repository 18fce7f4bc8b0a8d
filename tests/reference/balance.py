"""Assigning rows to the cheapest part with room, on lists."""


def assign_to_cheapest(costs, lengths, max_tokens, max_rows, count, more):
    """Each row's part and the number of parts, or None if they do not fit."""
    parts, part_of = [[] for _ in range(count)], []

    def has_room(part, row):
        return not part or (
            len(part) < max_rows and sum(lengths[r] for r in [*part, row]) <= max_tokens
        )

    for row in range(len(costs)):
        if not any(has_room(part, row) for part in parts):
            if not more:
                return None
            parts += [[] for _ in range(more)]
        _, _, number = min(
            (sum(costs[r] for r in part), len(part), number)
            for number, part in enumerate(parts)
            if has_room(part, row)
        )
        parts[number].append(row)
        part_of.append(number)
    return part_of, len(parts)
