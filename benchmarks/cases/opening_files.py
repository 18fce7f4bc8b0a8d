"""`DataSet.open` on a table in each format of file, beside pyarrow's reader of that format."""

import functools
import json

import numpy as np

import fastbatch as fb
from benchmarks.case import Peer, Race, Setting, case


def sales_table(rows):
    import pyarrow as pa

    random = np.random.default_rng(0)
    words = np.array(["fresh", "red,", "large", '5" wide', "box of", "apples", "crème", "tea"])
    return pa.table(
        {
            "id": np.arange(rows),
            "shop": [f"s{number}" for number in random.integers(0, 100, rows)],
            "sold": random.integers(0, 1000, rows),
            "price": (100 * random.random(rows)).round(2),
            "note": list(map(" ".join, random.choice(words, (rows, 6)).tolist())),
        }
    )


def write(table, path):
    from pyarrow import csv, feather, parquet

    if path.suffix == ".jsonl":
        path.write_text("".join(f"{json.dumps(row)}\n" for row in table.to_pylist()))
    elif path.suffix == ".json":
        path.write_text(json.dumps(table.to_pylist()))
    elif path.suffix == ".arrow":
        feather.write_feather(table, path, compression="uncompressed")
    else:
        (csv.write_csv if path.suffix == ".csv" else parquet.write_table)(table, path)


def read_by_pyarrow(path):
    import pyarrow as pa
    from pyarrow import csv, feather, parquet
    from pyarrow.json import read_json

    if path.suffix == ".json":  # pyarrow reads no array
        return pa.Table.from_pylist(json.loads(path.read_bytes()))
    readers = {
        ".csv": csv.read_csv,
        ".jsonl": read_json,
        ".parquet": parquet.read_table,
        ".arrow": feather.read_table,
    }
    return readers[path.suffix](path)


def open_file(suffix, setting: Setting):
    try:
        table = sales_table(setting.size(200_000))
    except ImportError:
        return []
    path = setting.scratch / f"sales.{suffix}"
    write(table, path)

    def agrees(ours, theirs):
        return ours.to_arrow().cast(theirs.schema).equals(theirs)

    name = "json.loads and Table.from_pylist" if suffix == "json" else "pyarrow's reader"
    read = functools.partial(read_by_pyarrow, path)
    peer = Peer(name, lambda: read, "pyarrow", agrees, all_cores=suffix != "json")
    described = f"{len(table):,} synthetic rows of three numbers and two texts"
    return Race(described, lambda: fb.DataSet.open(path), [peer])


for suffix in ("csv", "jsonl", "json", "parquet", "arrow"):
    case(f"open/{suffix}", "Scale")(functools.partial(open_file, suffix))
