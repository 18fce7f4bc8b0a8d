"""How `prepare` scales with its workers, up to the cores of the machine."""

import functools
import multiprocessing
import shutil
import statistics
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Setting, case
from benchmarks.cases import prepare
from benchmarks.measure import shuffled_rounds, version_of

ROUNDS = 3
CHATS_SCALE = 5


def worker_counts():
    cores = fb.get_num_threads()
    return sorted({min(2**power, cores) for power in range(cores.bit_length() + 1)})


def median_seconds(jobs, out):
    """Each job writes to `out`, and returns its seconds and its ids. The first round compares."""

    def run(job, keeps_ids=False):
        seconds, ids = job()
        result = (np.array(ids.lengths), np.array(ids.values)) if keeps_ids else seconds
        shutil.rmtree(out)
        return result

    expected = None
    for name, job in jobs.items():
        found = run(job, keeps_ids=True)
        expected = expected or found
        if not all(map(np.array_equal, found, expected)):
            raise AssertionError(f"the ids of {name} differ from those of one thread")
    rounds = shuffled_rounds({name: functools.partial(run, jobs[name]) for name in jobs}, ROUNDS)
    return {name: statistics.median(seconds[name] for seconds in rounds) for name in jobs}


def on_threads(path, out, workers, **options):
    seconds, _, corpus = prepare.timed(
        lambda: fb.prepare(path, out, workers=workers, progress=False, **options)
    )
    return seconds, corpus.rows


def on_processes(path, out, **options):
    """Starting the processes is timed too, since a user waits for it."""
    with ProcessPoolExecutor(fb.get_num_threads(), multiprocessing.get_context("fork")) as pool:
        return on_threads(path, out, None, executor=pool, **options)


def our_jobs(path, out, **options):
    jobs = {
        f"workers={count}": functools.partial(on_threads, path, out, count, **options)
        for count in worker_counts()
    }
    return jobs | {"a process for each core": functools.partial(on_processes, path, out, **options)}


@case("scaling/text", "Scale", by_default=False)
def text(setting: Setting):
    path, described = prepare.write_documents(setting, setting.size(prepare.TEXT_BYTES))
    tokenizer, out = prepare.fetch_tokenizer(prepare.GPT2, setting), setting.scratch / "corpus"
    jobs = our_jobs(path, out, tokenizer=tokenizer, special_tokens="keep")

    def gigatoken():
        run = prepare.run_gigatoken(path, tokenizer, out)
        return run.seconds, run.ids

    if version_of("gigatoken"):
        jobs["gigatoken on all cores, without checksums"] = gigatoken
    megabytes = path.stat().st_size / 1e6
    return [
        Figure(f"{described}, GPT-2: {name}", megabytes / seconds, "MB/s", packages=("gigatoken",))
        for name, seconds in median_seconds(jobs, out).items()
    ]


@case("scaling/chats", "Scale", by_default=False)
def chats(setting: Setting):
    from transformers import AutoTokenizer

    larger = Setting(setting.data, setting.scale * CHATS_SCALE, setting.scratch)
    path, described = prepare.write_chats(larger)
    tokenizer, out = AutoTokenizer.from_pretrained(prepare.CHAT_MODEL), setting.scratch / "corpus"
    jobs = our_jobs(path, out, tokenizer=tokenizer, chat="messages")

    def datasets_map():
        run = prepare.datasets_map(path, tokenizer, out)
        seconds, _, table = prepare.timed(run)
        return seconds, fb.Ragged.from_arrow(table.data.column("input_ids"))

    if version_of("trl"):
        jobs["datasets.map, a process for each core"] = datasets_map
    count = larger.size(prepare.CHATS)
    return [
        Figure(f"{described}: {name}", count / seconds, "chats/s", packages=("datasets",))
        for name, seconds in median_seconds(jobs, out).items()
    ]
