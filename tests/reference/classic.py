"""The classic `grouper`, `index` and `DataSet` in plain Python, for dicts of lists.

It differs from the code in circulation only where that mixes rows up: a step's data is cut as its
row numbers are, and `+` shifts the right set by all the rows of the left.
"""

import math
import random
from collections import defaultdict
from itertools import zip_longest


def grouper(iterable, n, fillvalue=None, shorten=False, num_groups=None):
    groups = list(zip_longest(*[iter(iterable)] * n, fillvalue=fillvalue))
    if num_groups is not None:
        groups += [(fillvalue,) * n] * (num_groups - len(groups))
    if shorten:
        return (tuple(item for item in group if item is not None) for group in groups)
    return groups


def index(nested, path):
    inner = nested[path[0]]
    return inner if len(path) == 1 else index(inner, path[1:])


class DataSet:
    def __init__(self, data, data_type, shared=None, valid_idxs=None):
        self.data, self.data_type, self.shared = data, data_type, shared
        self.valid_idxs = range(self.get_data_size()) if valid_idxs is None else valid_idxs
        self.num_examples = len(self.valid_idxs)

    def get_data_size(self):
        return len(next(iter(self.data.values())))

    def get_by_idxs(self, idxs):
        columns = defaultdict(list)
        for key, column in self.data.items():
            columns[key].extend(column[idx] for idx in idxs)
        return columns

    def _sort_key(self, idx):
        path = self.data["*x"][idx]
        return max(map(len, self.shared["x"][path[0]][path[1]]))

    def _subset(self, idxs):
        return DataSet(self.get_by_idxs(idxs), self.data_type, self.shared)

    def get_batches(self, batch_size, num_batches=None, shuffle=False, cluster=False):
        rows = self.valid_idxs
        if shuffle:
            rows = random.sample(rows, self.num_examples)
            if cluster:
                rows = sorted(rows, key=self._sort_key)
        batches = list(grouper(rows, batch_size, shorten=True))
        for step in range(len(batches) if num_batches is None else num_batches):
            if step % len(batches) == 0:
                epoch = random.sample(batches, len(batches)) if shuffle and cluster else batches
            idxs = epoch[step % len(batches)]
            data = self.get_by_idxs(idxs)
            for key in [key for key in data if key.startswith("*")]:
                data[key[1:]] = [index(self.shared[key[1:]], path) for path in data[key]]
            yield idxs, DataSet(data, self.data_type, self.shared)

    def get_multi_batches(self, batch_size, per_step, num_steps=None, shuffle=False, cluster=False):
        for idxs, batch in self.get_batches(batch_size * per_step, num_steps, shuffle, cluster):
            parts = grouper(idxs, batch_size, shorten=True, num_groups=per_step)
            yield tuple(zip(parts, batch._cut(batch_size, per_step)))

    def _cut(self, size, parts):
        groups = grouper(self.valid_idxs, size, shorten=True, num_groups=parts)
        return tuple(self._subset(idxs) for idxs in groups)

    def divide(self, parts):
        return self._cut(math.ceil(self.num_examples / parts), parts)

    def __add__(self, other):
        data = {key: column + other.data[key] for key, column in self.data.items()}
        left, right = self.get_data_size(), other.get_data_size()
        rows = [idx % left for idx in self.valid_idxs]
        rows += [left + idx % right for idx in other.valid_idxs]
        return DataSet(data, self.data_type, self.shared, rows)
