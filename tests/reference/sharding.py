"""Sharding of an unshuffled plan, on lists."""


def shard(batches, world_size, tail):
    """`(each rank's batches, the rows left out)`, or None where there are too few rows."""
    batches, left_out = list(batches), []
    originals = list(batches)
    while len(batches) % world_size:
        if tail == "drop":
            left_out = batches.pop() + left_out
        elif tail == "repeat":
            batches.append(originals[len(batches) % len(originals)])
        else:
            largest = max(range(len(batches)), key=lambda b: len(batches[b]))
            rows = batches[largest]
            if len(rows) < 2:
                return None
            middle = (len(rows) + 1) // 2
            batches[largest : largest + 1] = rows[:middle], rows[middle:]
    return [batches[rank::world_size] for rank in range(world_size)], left_out
