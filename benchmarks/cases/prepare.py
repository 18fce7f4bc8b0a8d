"""`prepare`: JSON Lines to a tokenized corpus. `--scale` multiplies every size here.

The races read text that does not repeat, and every run loads its tokenizer afresh: a warm cache of
words flatters every engine.
"""

import functools
import gzip
import itertools
import json
import multiprocessing
import os
import shutil
import sys
import sysconfig
import time
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path
from pydoc_data.topics import topics

import numpy as np

import fastbatch as fb
from benchmarks.case import Figure, Peer, Race, Setting, case
from benchmarks.memory import status_bytes

GPT2 = "openai-community/gpt2"
# With the bytes that each reads, which are fewer where the library is slow.
MODELS = {
    "bert": ("google-bert/bert-base-uncased", 80_000_000),
    "t5": ("google-t5/t5-small", 20_000_000),
    "smollm2": ("HuggingFaceTB/SmolLM2-135M-Instruct", 80_000_000),
}
# transformers needs tokenizers 0.x, so 1.x is installed beside it, with pip's --target.
TOKENIZERS_1 = Path(__file__).parents[2] / "build" / "tokenizers-1"
RACE_BYTES = 80_000_000
MOST_MEMORY_MB = 500
# Longer ones are generated tables, which make records too large for the JSON reader of datasets.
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


def random_words(setting: Setting):
    """Words that hardly ever come twice, which fill an engine's cache."""
    rng, alphabet = np.random.default_rng(0), np.frombuffer(b"abcdefghijklmnopqrstuvwxyz    ", "u1")
    while True:
        texts = alphabet[rng.integers(len(alphabet), size=(100, 3000), dtype=np.uint8)]
        yield b"".join(b'{"text": "%b"}\n' % text.tobytes() for text in texts)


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


def library_alone(path, tokenizer_path):
    """tokenizers on texts in memory, keeping only the lengths.

    0.x is fastest with its own threads in a large batch, and 1.x with a small batch on each core.
    """
    import tokenizers

    is_line_1 = hasattr(tokenizers.Tokenizer, "compile")
    size, threads = (125, fb.get_num_threads()) if is_line_1 else (1000, 1)
    with path.open("rb") as lines:
        texts = [json.loads(line)["text"] for line in lines]
    batches = [texts[start : start + size] for start in range(0, len(texts), size)]

    def run():
        tokenizer = tokenizers.Tokenizer.from_file(tokenizer_path)
        if is_line_1:
            tokenizer.truncation = tokenizer.padding = None
            encode = tokenizer.compile().encode_batch
            tokenizers.set_max_threads(1)
        else:
            tokenizer.no_truncation()
            encode = tokenizer.encode_batch_fast
        with ThreadPoolExecutor(threads) as pool:
            lengths = pool.map(lambda batch: list(map(len, encode(batch))), batches)
            return np.concatenate(list(lengths))

    return run


def gigatoken_files(path, tokenizer_path):
    """From the same file to ids in memory: it writes nothing, so it has no checksums to compute."""
    import gigatoken

    return lambda: gigatoken.Tokenizer(tokenizer_path).encode_files(
        gigatoken.JsonlFileSource([str(path)])
    )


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


def same_awkward_ids(corpus, rows):
    import awkward

    return same_lengths(corpus, awkward.to_numpy(awkward.num(rows))) and np.array_equal(
        corpus.rows.values, awkward.to_numpy(awkward.flatten(rows))
    )


def race(setting: Setting, model, size, peers):
    """`peers` gives them for the input's path and the tokenizer's."""
    path, described = write_documents(setting, setting.size(size))
    tokenizer, runs = fetch_tokenizer(model, setting), itertools.count()

    def ours():
        out = setting.scratch / f"corpus-{next(runs)}"
        return fb.prepare(path, out, tokenizer=tokenizer, progress=False)

    return Race(f"{described}, {model.partition('/')[2]}", ours, peers(path, tokenizer))


def alone(path, tokenizer, line, shown_only=False):
    run = functools.partial(library_alone, path, tokenizer)
    name = f"tokenizers {line} alone, on texts in memory"
    return Peer(name, run, "tokenizers", same_lengths, shown_only, all_cores=True)


@case("prepare", "Whole jobs", target=20, goal=35)
def prepare(setting: Setting):
    def peers(path, tokenizer):
        mapped = functools.partial(datasets_map, path, tokenizer, setting.scratch)
        return [
            alone(path, tokenizer, "0.x"),
            Peer("datasets.map with tokenizers 0.x", mapped, "datasets", same_ids, all_cores=True),
        ]

    return race(setting, GPT2, RACE_BYTES, peers)


@case("prepare/gigatoken", "Whole jobs", target=0.75, goal=1.2)
def prepare_against_gigatoken(setting: Setting):
    def peers(path, tokenizer):
        files = functools.partial(gigatoken_files, path, tokenizer)
        name = "gigatoken.encode_files, which writes nothing"
        return [Peer(name, files, "gigatoken", same_awkward_ids, all_cores=True)]

    return race(setting, GPT2, RACE_BYTES, peers)


def under_tokenizers_1(model, size, setting: Setting):
    """Without 1.x there is no target to judge, and 0.x is shown on a tenth of the input."""
    if not TOKENIZERS_1.is_dir():
        return race(setting, model, size // 10, lambda *paths: [alone(*paths, "0.x", True)])
    sys.path.insert(0, str(TOKENIZERS_1))  # each case has a process of its own
    return race(setting, model, size, lambda *paths: [alone(*paths, "1.x")])


for name, (model, size) in MODELS.items():
    register = case(f"prepare/{name}", "Whole jobs", target=0.85, goal=1)
    register(functools.partial(under_tokenizers_1, model, size))
case("prepare/gpt2", "Whole jobs")(functools.partial(under_tokenizers_1, GPT2, RACE_BYTES))


def time_and_peak(path, out, tokenizer):
    start = time.perf_counter()
    fb.prepare(path, out, tokenizer=tokenizer, progress=False)
    return time.perf_counter() - start, status_bytes("VmHWM")


def growth(setting: Setting, size, lines, tokenizer, name):
    """The peak memory of a fresh process at a tenth of `size` and at `size`, and its rate."""
    figures, out = [], setting.scratch / "corpus"
    for part in (size // 10, size):
        path, described = write_documents(setting, part, lines)
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
            seconds, peak = process.submit(time_and_peak, path, out, tokenizer).result()
        shutil.rmtree(out)
        label, megabytes = f"peak memory, {described}, {name}", peak / 1e6
        target = f"under {MOST_MEMORY_MB} MB on two cores"
        figures.append(Figure(label, megabytes, "MB", target, megabytes < MOST_MEMORY_MB))
    times = figures[1].value / figures[0].value
    return [
        *figures,
        Figure("peak memory on ten times the input", times, "×", "flat: under 1.25", times < 1.25),
        Figure(f"rate, {described}, {name}", size / 1e6 / seconds, "MB/s"),
    ]


@case("prepare/memory", "Any size")
def memory(setting: Setting):
    return growth(
        setting, setting.size(10**9), repeated_text, fetch_tokenizer(GPT2, setting), "GPT-2"
    )


@case("prepare/memory/random", "Any size")
def memory_on_random_words(setting: Setting):
    return growth(
        setting, setting.size(4 * 10**8), random_words, fetch_tokenizer(GPT2, setting), "GPT-2"
    )


@case("prepare/bytes", "Any size")
def memory_without_a_tokenizer(setting: Setting):
    return growth(setting, setting.size(10**9), repeated_text, "bytes", "bytes")
