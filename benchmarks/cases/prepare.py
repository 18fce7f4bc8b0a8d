"""`prepare`: files of text or chats to a tokenized corpus. `--scale` multiplies every size here.

The jobs on text read text that does not repeat, and every run loads its tokenizer afresh: a warm
cache of words flatters every engine.
"""

import functools
import gzip
import importlib.metadata
import itertools
import json
import multiprocessing
import os
import random
import shutil
import statistics
import sysconfig
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics
from typing import NamedTuple

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case
from benchmarks.measure import version_of
from benchmarks.memory import status_bytes

GPT2 = "openai-community/gpt2"
CHAT_MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
TEXT_BYTES = 160_000_000
ROUNDS = 5
CHATS, TURNS = 10_000, 3
# Longer ones are generated tables.
LONGEST_PARAGRAPH = 50_000


def python_sources():
    for name in ("stdlib", "purelib"):
        for folder, inside, files in os.walk(sysconfig.get_path(name)):
            inside.sort()
            yield from (Path(folder, file) for file in sorted(files) if file.endswith(".py"))


def distinct_paragraphs(setting: Setting):
    """Each paragraph once: of the real texts, then of the sources of Python and its packages."""
    packed = sorted(setting.data.glob("text/*.txt.gz")) if setting.data else []
    seen = set()
    for path in itertools.chain(packed, python_sources()):
        data = gzip.decompress(path.read_bytes()) if path in packed else path.read_bytes()
        for paragraph in data.decode(errors="ignore").replace("\n \n", "\n\n").split("\n\n"):
            if 0 < len(paragraph.strip()) <= LONGEST_PARAGRAPH and paragraph not in seen:
                seen.add(paragraph)
                yield paragraph


def documents(paragraphs):
    """Lines of JSON whose texts are 1 to 16 paragraphs."""
    for number in itertools.count():
        text = "\n\n".join(itertools.islice(paragraphs, 1 + number % 16))
        if not text:
            return
        yield json.dumps({"id": number, "text": text}, ensure_ascii=False).encode() + b"\n"


def distinct_text(setting: Setting):
    return documents(distinct_paragraphs(setting))


def repeated_text(setting: Setting):
    """For sizes that no distinct text here reaches."""
    return itertools.repeat(b"".join(documents(iter("\n\n".join(topics.values()).split("\n\n")))))


def write_documents(setting: Setting, size, lines=distinct_text):
    """A file of about `size` bytes, and words for it."""
    path = setting.scratch / "documents.jsonl"
    with path.open("wb") as file:
        for data in lines(setting):
            file.write(data)
            if file.tell() >= size:
                break
        return (
            path,
            f"{file.tell() / 1e6:,.0f} MB of JSON Lines, {lines.__name__.replace('_', ' ')}",
        )


def fetch_tokenizer(model, setting):
    """The file without the model's settings, which the peers do not read."""
    from huggingface_hub import hf_hub_download

    return str(shutil.copy(hf_hub_download(model, "tokenizer.json"), setting.scratch))


def as_parquet(path):
    """With pyarrow's defaults, which make one row group of it."""
    from pyarrow import json as arrow_json
    from pyarrow import parquet

    parquet.write_table(arrow_json.read_json(path), path.with_suffix(".parquet"))
    return path.with_suffix(".parquet")


def as_zst(path):
    from xopen import xopen

    with xopen(f"{path}.zst", "wb", threads=0) as file:
        file.write(path.read_bytes())
    return f"{path}.zst"


class Run(NamedTuple):
    seconds: float
    cpu_seconds: float
    ids: fb.Ragged


def timed(call):
    """The call's wall time and CPU time, and its result."""
    start, cpu_start = time.perf_counter(), time.process_time()
    result = call()
    return time.perf_counter() - start, time.process_time() - cpu_start, result


def run_prepare(path, tokenizer, out, **options):
    # Some of the sources mention <|endoftext|>, which the peers also take for that token.
    options = {"special_tokens": "keep", "progress": False} | options
    *times, corpus = timed(lambda: fb.prepare(path, out, tokenizer=tokenizer, **options))
    return Run(*times, corpus.rows)


def run_gigatoken(path, tokenizer, out):
    """From the same file to uint16 ids on disk, without checksums or a wait for the disk."""
    import awkward
    import gigatoken

    def encode_and_write():
        rows = gigatoken.Tokenizer(tokenizer).encode_files(gigatoken.JsonlFileSource([str(path)]))
        values = awkward.to_numpy(awkward.flatten(rows)).astype(np.uint16)
        lengths = awkward.to_numpy(awkward.num(rows))
        out.mkdir()
        np.save(out / "values.npy", values)
        np.save(out / "lengths.npy", lengths)
        return values, lengths

    *times, (values, lengths) = timed(encode_and_write)
    return Run(*times, fb.Ragged.from_lengths(values, lengths))


def run_engine(batches, tokenizer, out):
    """fastokens on texts in memory, on one thread. Loading it is not timed, and `out` not used."""
    import fastokens

    engine = fastokens.Tokenizer.from_file(tokenizer)
    engine.encode_batch_flat(["a"])  # the first call builds its tables
    encoded, seconds, cpu_seconds = [], 0.0, 0.0
    for batch in batches:
        wall, cpu, (ids, offsets) = timed(functools.partial(engine.encode_batch_flat, batch))
        seconds, cpu_seconds = seconds + wall, cpu_seconds + cpu
        # A copy is kept, so that the engine can use the same memory for its next result.
        values = np.frombuffer(ids, "<u4").astype(np.uint16)
        encoded.append(fb.Ragged(values, np.frombuffer(offsets, "<i8")))
    return Run(seconds, cpu_seconds, fb.Ragged.concatenate(encoded))


def take_turns(jobs, tokenizer, out, rounds=ROUNDS):
    """Each job's runs, without their ids. The first round compares those, and is not counted."""
    runs, names, expected = {name: [] for name in jobs}, list(jobs), None
    generator = random.Random(0)
    for number in range(1 + rounds):
        for name in generator.sample(names, len(names)) if number else names:
            run = jobs[name](tokenizer, out)
            if number:
                runs[name].append(run._replace(ids=None))
            elif name != "loading":
                found = np.array(run.ids.lengths), np.array(run.ids.values)
                expected = expected or found
                if not all(map(np.array_equal, found, expected)):
                    raise AssertionError(f"prepare: the ids of {name} differ from ours")
            del run
            shutil.rmtree(out, ignore_errors=True)
    return runs


def ratio(label, pairs, target, goal, packages=()):
    """The median over the rounds of another's time divided by ours."""
    value = statistics.median(theirs / ours for theirs, ours in pairs)
    return Figure(label, value, "×", f"{target}, goal {goal}", value >= target, packages)


@case("prepare", "Whole jobs")
def text(setting: Setting):
    """One case for all ratios, so that they share one timing of the job on JSON Lines."""
    os.environ["FASTOKENS_BPE_THREADS"] = "1"  # as prepare sets it; a case has its own process
    path, described = write_documents(setting, setting.size(TEXT_BYTES))
    lines, first_line = path.read_bytes().splitlines(), setting.scratch / "first.jsonl"
    first_line.write_bytes(lines[0])
    texts, size = [json.loads(line)["text"] for line in lines], 400  # about a megabyte
    batches = [texts[start : start + size] for start in range(0, len(texts), size)]
    jobs = {
        "JSON Lines": functools.partial(run_prepare, path),
        "Parquet": functools.partial(run_prepare, as_parquet(path)),
        "one .zst file": functools.partial(run_prepare, as_zst(path)),
        "loading": functools.partial(run_prepare, first_line),
        "fastokens": functools.partial(run_engine, batches),
    }
    if version_of("gigatoken"):
        jobs["gigatoken"] = functools.partial(run_gigatoken, path)
    runs = take_turns(jobs, fetch_tokenizer(GPT2, setting), setting.scratch / "corpus")
    wall = {name: [run.seconds for run in each] for name, each in runs.items()}
    cpu = {name: np.array([run.cpu_seconds for run in each]) for name, each in runs.items()}
    ours = wall["JSON Lines"]
    figures = [Figure(f"{described}, GPT-2, loading included", statistics.median(ours), "s")]
    if "gigatoken" in jobs:
        label = "speed against gigatoken's encode_files, narrowed and written without checksums"
        figures.append(ratio(label, zip(wall["gigatoken"], ours), 1.4, 2, ("gigatoken",)))
    label = "speed in CPU time, loading left out, against fastokens alone on texts in memory"
    pairs = zip(cpu["fastokens"].tolist(), (cpu["JSON Lines"] - cpu["loading"]).tolist())
    figures.append(ratio(label, pairs, 0.55, 0.8, ("fastokens",)))
    for name in ("Parquet", "one .zst file"):
        figures.append(
            ratio(f"speed from {name} against JSON Lines", zip(ours, wall[name]), 0.9, 1)
        )
    return figures


def exchanges(setting: Setting):
    """Questions with their answers, and where they are from."""
    if setting.data:
        with gzip.open(setting.data / "text" / "gsm8k_test.jsonl.gz") as lines:
            return [(row["question"], row["answer"]) for row in map(json.loads, lines)], "GSM8K"
    return list(itertools.pairwise("\n\n".join(topics.values()).split("\n\n"))), "Python's manual"


def write_chats(setting: Setting):
    pairs, origin = exchanges(setting)
    path, count = setting.scratch / "chats.jsonl", setting.size(CHATS)
    with path.open("w") as file:
        for drawn in np.random.default_rng(0).integers(len(pairs), size=(count, TURNS)):
            messages = [
                {"role": role, "content": content}
                for number in drawn
                for role, content in zip(("user", "assistant"), pairs[number])
            ]
            print(json.dumps({"messages": messages}), file=file)
    return path, f"{count:,} chats of {TURNS} turns drawn from {origin}, SmolLM2"


def datasets_map(path, tokenizer, scratch):
    """From the same file to ids and masks on disk, in batches, with a process for each core."""
    import datasets

    datasets.disable_progress_bars()
    trl, runs = importlib.metadata.distribution("trl"), itertools.count()
    template = trl.locate_file("trl/chat_templates/smollm2_training.jinja").read_text()
    dtypes = {"input_ids": "uint16", "assistant_masks": "uint8"}
    features = {name: datasets.List(datasets.Value(dtype)) for name, dtype in dtypes.items()}
    tokenize = functools.partial(
        tokenizer.apply_chat_template,
        chat_template=template,
        return_dict=True,
        return_assistant_tokens_mask=True,
        tokenizer_kwargs={"return_attention_mask": False},
    )

    def run():
        table = datasets.Dataset.from_json(str(path), cache_dir=str(scratch / f"{next(runs)}"))
        return table.map(
            tokenize,
            batched=True,
            batch_size=250,
            input_columns="messages",
            remove_columns=table.column_names,
            features=datasets.Features(features),
            num_proc=fb.get_num_threads(),
            new_fingerprint="ids",  # saves hashing the tokenizer
        )

    return run


def same_rows(corpus, table):
    ids, mask = (fb.Ragged.from_arrow(column) for column in table.data.columns)
    return (
        np.array_equal(corpus.lengths, ids.lengths)
        and np.array_equal(corpus.columns["input_ids"].values, ids.values)
        and np.array_equal(corpus.columns["loss_mask"].values, mask.values)
    )


@case("prepare/chats", "Whole jobs", target=8, goal=15)
def chats(setting: Setting):
    """Both sides get the loaded tokenizer. We get the model's own template. The peer can make no
    mask from that one, so it gets TRL's version of it, which has `{% generation %}`.
    """
    from transformers import AutoTokenizer

    path, described = write_chats(setting)
    tokenizer, runs = AutoTokenizer.from_pretrained(CHAT_MODEL), itertools.count()

    def ours():
        out = setting.scratch / f"corpus-{next(runs)}"
        return fb.prepare(path, out, tokenizer=tokenizer, chat="messages", progress=False)

    mapped = functools.partial(datasets_map, path, tokenizer, setting.scratch)
    name = "datasets.map of apply_chat_template"
    return Race(described, ours, [Peer(name, mapped, "trl", same_rows, all_cores=True)])


def peak_of_prepare(path, tokenizer, out):
    fb.prepare(path, out, tokenizer=tokenizer, progress=False)
    return status_bytes("VmHWM")


@case("prepare/memory", "Any size")
def memory(setting: Setting):
    """The peak memory of a fresh process on 100 MB and on 1 GB."""
    figures, tokenizer, out = [], fetch_tokenizer(GPT2, setting), setting.scratch / "corpus"
    for size in (10**8, 10**9):
        path, described = write_documents(setting, setting.size(size), repeated_text)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            peak = process.submit(peak_of_prepare, path, tokenizer, out).result()
        shutil.rmtree(out)
        figures.append(Figure(f"peak memory, {described}, GPT-2", peak / 1e6, "MB"))
    times = figures[1].value / figures[0].value
    label = "peak memory on ten times the input"
    return [*figures, Figure(label, times, "×", "flat: under 1.25", times < 1.25)]
