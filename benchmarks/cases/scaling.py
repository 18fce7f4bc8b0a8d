"""How `prepare` and the kernels scale with threads, up to the cores of the machine."""

import functools
import multiprocessing
import statistics
from concurrent.futures import ProcessPoolExecutor

import fastbatch as fb
from benchmarks.case import CASES, Figure, Setting, case
from benchmarks.cases import prepare
from benchmarks.measure import Contender, take_turns, version_of

ROUNDS = 3
COPIES_OF_TEXT = 6
KERNELS = ("permutation", "argsort", "cluster/max_tokens", "pack", "windows/wide", "loader")


def thread_counts():
    cores = fb.get_num_threads()
    return sorted({min(2**power, cores) for power in range(cores.bit_length() + 1)})


def threads(count):
    return "1 thread" if count == 1 else f"{count} threads"


def median_seconds(jobs, tokenizer, setting: Setting):
    runs = prepare.take_turns(jobs, tokenizer, setting.scratch / "corpus", ROUNDS)
    return {name: statistics.median(run.seconds for run in each) for name, each in runs.items()}


def on_processes(run_prepare, tokenizer, out):
    """The processes start at the first task, so that is timed too."""
    with ProcessPoolExecutor(fb.get_num_threads(), multiprocessing.get_context("fork")) as pool:
        return run_prepare(tokenizer, out, executor=pool)


def our_jobs(path, counts, **options):
    run_prepare = functools.partial(prepare.run_prepare, path, **options)
    jobs = {threads(count): functools.partial(run_prepare, workers=count) for count in counts}
    return jobs | {"Processes": functools.partial(on_processes, run_prepare)}


def text(setting: Setting, copies, counts):
    path, _ = prepare.write_documents(setting, setting.size(prepare.TEXT_BYTES))
    path.write_bytes(path.read_bytes() * copies)
    tokenizer, jobs = prepare.fetch_tokenizer(prepare.GPT2, setting), our_jobs(path, counts)
    if version_of("gigatoken"):
        jobs["Peer"] = functools.partial(prepare.run_gigatoken, path)
    megabytes = path.stat().st_size / 1e6
    job = f"`prepare`, {megabytes:,.0f} MB of text" + f" in {copies} copies" * (copies > 1)
    return [
        Figure(f"{job}: {name}", megabytes / seconds, "MB/s", packages=("fastokens", "gigatoken"))
        for name, seconds in median_seconds(jobs, tokenizer, setting).items()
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
    tokenizer = AutoTokenizer.from_pretrained(prepare.CHAT_MODEL)
    jobs = our_jobs(path, thread_counts(), chat="messages", special_tokens="error")

    def datasets_map(tokenizer, out):
        *times, table = prepare.timed(prepare.datasets_map(path, tokenizer, out))
        return prepare.Run(*times, fb.Ragged.from_arrow(table.data.column("input_ids")))

    if version_of("trl"):
        jobs["Peer"] = datasets_map
    count = setting.size(prepare.CHATS)
    return [
        Figure(f"`prepare`, {count:,} chats: {name}", count / seconds, "/s", packages=("datasets",))
        for name, seconds in median_seconds(jobs, tokenizer, setting).items()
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
