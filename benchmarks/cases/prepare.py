"""`prepare`: JSON Lines to a tokenized corpus. `--scale` multiplies every size here."""

import functools
import gzip
import itertools
import json
import multiprocessing
import os
import shutil
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pydoc_data.topics import topics

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case
from benchmarks.memory import status_bytes

GPT2 = "openai-community/gpt2"
BATCH = 1000


def write_documents(setting: Setting, size):
    """A file of `size` bytes whose documents are 1 to 8 random paragraphs, and words for it."""
    if setting.data:
        text = gzip.decompress((setting.data / "text" / "wikitext2_valid.txt.gz").read_bytes())
        paragraphs, kind = text.decode().split("\n"), "WikiText-2"
    else:
        paragraphs, kind = "\n\n".join(topics.values()).split("\n\n"), "Python's help"
    escaped = [json.dumps(paragraph)[1:-1] for paragraph in paragraphs if paragraph.strip()]
    path, rng = setting.scratch / f"{size}.jsonl", np.random.default_rng(0)
    with path.open("w") as file:
        written = 0
        for number in itertools.count():
            picks = rng.integers(len(escaped), size=1 + number % 8).tolist()
            text = "\\n".join(escaped[pick] for pick in picks)
            written += file.write(f'{{"id": {number}, "text": "{text}"}}\n')
            if written >= size:
                return path, f"{size / 1e6:,.0f} MB of JSON Lines from {kind}"


def save_gpt2(setting: Setting):
    from tokenizers import Tokenizer

    path = str(setting.scratch / "tokenizer.json")
    Tokenizer.from_pretrained(GPT2).save(path)
    return path


def own_batch_rate(path, tokenizer_path, threads):
    """The tokenizer alone: loaded already, on texts in memory, and keeping only the lengths."""
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(tokenizer_path)
    with path.open() as lines:
        texts = [json.loads(line)["text"] for line in lines]
    size = BATCH // 8 if threads else BATCH
    batches = [texts[start : start + size] for start in range(0, len(texts), size)]

    def lengths(batch):
        return list(map(len, tokenizer.encode_batch_fast(batch)))

    def run():
        os.environ["TOKENIZERS_PARALLELISM"] = "false" if threads else "true"
        try:
            with ThreadPoolExecutor(threads or 1) as pool:
                return np.concatenate(list(pool.map(lengths, batches)))
        finally:
            del os.environ["TOKENIZERS_PARALLELISM"]

    return run


def datasets_map(path, tokenizer_path, scratch):
    """From the same file to uint16 ids on disk, with a process for each core."""
    import datasets
    from tokenizers import Tokenizer

    datasets.disable_progress_bars()
    tokenizer, runs = Tokenizer.from_file(tokenizer_path), itertools.count()
    features = datasets.Features({"ids": datasets.List(datasets.Value("uint16"))})

    def tokenize(texts):
        os.environ["TOKENIZERS_PARALLELISM"] = "false"
        return {"ids": [encoding.ids for encoding in tokenizer.encode_batch_fast(texts)]}

    def run():
        table = datasets.Dataset.from_json(str(path), cache_dir=str(scratch / f"{next(runs)}"))
        return table.map(
            tokenize,
            batched=True,
            input_columns="text",
            remove_columns=table.column_names,
            features=features,
            num_proc=fb.get_num_threads(),
            new_fingerprint="ids",  # saves hashing the tokenizer
        )

    return run


def same_lengths(corpus, lengths):
    return np.array_equal(corpus.lengths, lengths)


def same_ids(corpus, table):
    theirs = fb.Ragged.from_arrow(table.data.column("ids"))
    return same_lengths(corpus, theirs.lengths) and np.array_equal(
        corpus.rows.values, theirs.values
    )


@case("prepare", "Scale", target=0.9)
def prepare(setting: Setting):
    path, described = write_documents(setting, setting.size(100_000_000))
    tokenizer, runs, cores = save_gpt2(setting), itertools.count(), fb.get_num_threads()

    def ours():
        out = setting.scratch / f"corpus-{next(runs)}"
        return fb.prepare(path, out, tokenizer=tokenizer, progress=False)

    def alone(name, threads):
        run = functools.partial(own_batch_rate, path, tokenizer, threads)
        return Peer(name, run, "tokenizers", same_lengths)

    peers = [
        alone("encode_batch_fast alone, its own threads", None),
        alone("encode_batch_fast alone, a batch on each core", cores),
        Peer(
            "datasets.map",
            lambda: datasets_map(path, tokenizer, setting.scratch),
            "datasets",
            same_ids,
        ),
    ]
    return Race(f"{described}, GPT-2", ours, peers)


def time_and_peak(path, out, tokenizer):
    start = time.perf_counter()
    fb.prepare(path, out, tokenizer=tokenizer, progress=False)
    return time.perf_counter() - start, status_bytes("VmHWM")


def growth(setting: Setting, size, tokenizer, name):
    """The peak memory of a fresh process at a tenth of `size` and at `size`, and its rate."""
    figures, out = [], setting.scratch / "corpus"
    for part in (size // 10, size):
        path, described = write_documents(setting, part)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, peak = process.submit(time_and_peak, path, out, tokenizer).result()
        shutil.rmtree(out)
        figures.append(Figure(f"peak memory, {described}, {name}", peak / 1e6, "MB"))
    times = figures[1].value / figures[0].value
    return [
        *figures,
        Figure("peak memory on ten times the input", times, "×", "flat"),
        Figure(f"rate, {described}, {name}", size / 1e6 / seconds, "MB/s"),
    ]


@case("prepare/memory", "Scale")
def memory(setting: Setting):
    return growth(setting, setting.size(100_000_000), save_gpt2(setting), "GPT-2")


@case("prepare/bytes", "Scale")
def memory_without_a_tokenizer(setting: Setting):
    return growth(setting, setting.size(1_000_000_000), "bytes", "bytes")
