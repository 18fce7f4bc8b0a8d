"""How `prepare` and the kernels scale with threads, up to the cores of the machine.

Each label is a job and a column of the page's table, with a colon between them.
"""

import functools
import multiprocessing
import shutil
import statistics
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import fastbatch as fb
from benchmarks.case import CASES, Figure, Setting, case
from benchmarks.cases import prepare
from benchmarks.measure import Contender, shuffled_rounds, take_turns, version_of

ROUNDS = 3
COPIES_OF_TEXT = 6
KERNELS = ("permutation", "argsort", "cluster/max_tokens", "pack", "windows/wide", "loader")


def thread_counts():
    cores = fb.get_num_threads()
    return sorted({min(2**power, cores) for power in range(cores.bit_length() + 1)})


def threads(count):
    return "1 thread" if count == 1 else f"{count} threads"


def median_seconds(jobs, out):
    """Each job writes to `out`, and returns its seconds and its ids. A first round compares."""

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
            raise AssertionError(f"the ids of {name} differ from those of the first job")
    rounds = shuffled_rounds({name: functools.partial(run, jobs[name]) for name in jobs}, ROUNDS)
    return {name: statistics.median(seconds[name] for seconds in rounds) for name in jobs}


def run_prepare(path, out, **options):
    seconds, _, corpus = prepare.timed(lambda: fb.prepare(path, out, progress=False, **options))
    return seconds, corpus.rows


def on_processes(path, out, **options):
    """The processes start at the first task, so that is timed too."""
    with ProcessPoolExecutor(fb.get_num_threads(), multiprocessing.get_context("fork")) as pool:
        return run_prepare(path, out, executor=pool, **options)


def our_jobs(path, out, counts, **options):
    jobs = {
        threads(count): functools.partial(run_prepare, path, out, workers=count, **options)
        for count in counts
    }
    return jobs | {"Processes": functools.partial(on_processes, path, out, **options)}


def text(setting: Setting, copies, counts):
    path, _ = prepare.write_documents(setting, setting.size(prepare.TEXT_BYTES))
    path.write_bytes(path.read_bytes() * copies)
    tokenizer, out = prepare.fetch_tokenizer(prepare.GPT2, setting), setting.scratch / "corpus"
    jobs = our_jobs(path, out, counts, tokenizer=tokenizer, special_tokens="keep")

    def gigatoken():
        run = prepare.run_gigatoken(path, tokenizer, out)
        return run.seconds, run.ids

    if version_of("gigatoken"):
        jobs["Peer"] = gigatoken
    megabytes = path.stat().st_size / 1e6
    job = f"`prepare`, {megabytes:,.0f} MB of text" + f" in {copies} copies" * (copies > 1)
    return [
        Figure(f"{job}: {name}", megabytes / seconds, "MB/s", packages=("fastokens", "gigatoken"))
        for name, seconds in median_seconds(jobs, out).items()
    ]


@case("scaling/text", "Scale", by_default=False)
def distinct_text(setting: Setting):
    return text(setting, 1, thread_counts())


@case("scaling/text/large", "Scale", by_default=False)
def large_text(setting: Setting):
    """Large enough that loading the tokenizer matters little."""
    return text(setting, COPIES_OF_TEXT, thread_counts()[-1:])


@case("scaling/chats", "Scale", by_default=False)
def chats(setting: Setting):
    from transformers import AutoTokenizer

    path, _ = prepare.write_chats(setting)
    tokenizer, out = AutoTokenizer.from_pretrained(prepare.CHAT_MODEL), setting.scratch / "corpus"
    jobs = our_jobs(path, out, thread_counts(), tokenizer=tokenizer, chat="messages")

    def datasets_map():
        seconds, _, table = prepare.timed(prepare.datasets_map(path, tokenizer, out))
        return seconds, fb.Ragged.from_arrow(table.data.column("input_ids"))

    if version_of("trl"):
        jobs["Peer"] = datasets_map
    count = setting.size(prepare.CHATS)
    return [
        Figure(f"`prepare`, {count:,} chats: {name}", count / seconds, "/s", packages=("datasets",))
        for name, seconds in median_seconds(jobs, out).items()
    ]


@case("scaling/kernels", "Scale", by_default=False)
def kernels(setting: Setting):
    """Our side of other cases. The tests show that no result depends on the threads."""
    figures = []
    for name in KERNELS:
        call = CASES[name].build(setting).ours
        contenders = [Contender(call, count) for count in thread_counts()]
        for contender in contenders:
            contender.warm_up()
        take_turns(contenders, seconds=1)
        figures += [
            Figure(f"`{name}`: {threads(each.threads)}", each.summary()["seconds"] * 1e3, "ms")
            for each in contenders
        ]
    return figures
