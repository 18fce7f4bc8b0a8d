"""Corpora that give one id two meanings are not joined."""

import json
import pickle
import shutil
from functools import partial

import pytest

import fastbatch as fb
from fastbatch.store import check_vocabularies, stored_columns
from tests.preparing.preparing import files_of, jsonl
from tests.preparing.tokenizers.families import added, save
from tests.store.stores import FIXTURES, replace, write

WORDS = ["<unk>", "a", "b"]


def word_tokenizer(folder, words, specials=()):
    """A tokenizer with an id for each of `words`, and then for each of `specials`."""
    vocabulary = {word: number for number, word in enumerate(words)}
    definition = {
        "version": "1.0",
        "added_tokens": [added(len(words) + n, token) for n, token in enumerate(specials)],
        "normalizer": None,
        "pre_tokenizer": {"type": "WhitespaceSplit"},
        "post_processor": None,
        "decoder": None,
        "model": {"type": "WordLevel", "vocab": vocabulary, "unk_token": "<unk>"},
    }
    return save(folder, definition)


@pytest.fixture
def prepared(tmp_path):
    def prepare(name, text="a b", words=WORDS, specials=(), **options):
        source = tmp_path / f"{name}.jsonl"
        if not source.exists():
            source.write_bytes(jsonl([text] * 3))
        options.setdefault("tokenizer", word_tokenizer(tmp_path / f"{name}-words", words, specials))
        return fb.prepare(source, tmp_path / name, special_tokens="keep", **options)

    return prepare


@pytest.fixture
def clashing(prepared):
    return prepared("one"), prepared("other", words=["<unk>", "b", "a"])


def without_vocabulary(corpus):
    """The corpus as fastbatch wrote it before it had this file."""
    (file,) = corpus.path.glob("shards/vocabulary.*")
    file.unlink()
    return fb.Corpus.open(corpus.path)


VIEWS = {
    "corpus": lambda corpus: corpus,
    "rows": lambda corpus: corpus.rows,
    "select": lambda corpus: corpus.rows.select([2, 0]),
    "truncate": lambda corpus: corpus.rows.truncate(2, "end").truncate(1),
    "split": lambda corpus: corpus.rows.split(2)[0].split(1)[0],
    "split of a view": lambda corpus: corpus.rows.select([1]).split(1)[0],
    "joined": lambda corpus: fb.Ragged.concatenate([[[1]], corpus]).select([1, 2]),
    "pickled": lambda corpus: pickle.loads(pickle.dumps(corpus.rows.select([0]))),
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_two_vocabularies_are_refused_through_any_view_unless_the_user_insists(clashing, view):
    parts = list(map(view, clashing))
    message = r"part 0 \(.*one.*part 1 \(.*other.*id 1 is 'a' .* 'b' .*check_tokenizers=False"
    with pytest.raises(ValueError, match=message):
        fb.Ragged.concatenate(parts)
    assert len(fb.Ragged.concatenate(parts, check_tokenizers=False)) == sum(map(len, parts))


def test_rows_that_the_user_insisted_on_are_not_refused_again(clashing):
    joined = fb.Ragged.concatenate(clashing, check_tokenizers=False)
    assert len(fb.Ragged.concatenate([joined, [[1]]])) == 7
    with pytest.raises(ValueError, match=r"old \(.*other.*new \(.*one"):
        check_vocabularies({"old": joined, "new": clashing[0].rows})


def test_the_columns_behind_a_view_are_found(clashing):
    one, other = clashing
    view = fb.Ragged.concatenate([one, [[1]], other, one], check_tokenizers=False).truncate(1)
    found = [(files.path, name) for files, name in stored_columns(view)]
    assert found == [(one.path, "text"), (other.path, "text")]
    assert stored_columns(one.rows.take([0])) == []


def test_pieces_of_a_corpus_pickle_as_pieces(clashing):
    pieces, _ = clashing[0].rows.split(1)
    assert pickle.loads(pickle.dumps(pieces)).tolist() == [[1], [2]] * 3


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({}, {"words": [*WORDS, "c"], "text": "c"}),
        ({}, {"specials": ["<user>"], "text": "<user> a"}),
        ({"specials": ["<reserved_0>"]}, {"specials": ["<user>"], "text": "<user> a"}),
        ({"words": [*WORDS, "[unused0]"]}, {"words": [*WORDS, "c"], "text": "c"}),
        ({"specials": ["</s>"], "eos": "</s>"}, {"specials": ["<|end|>"], "eos": "<|end|>"}),
    ],
    ids=["more words", "a new marker", "a renamed marker", "a spare id", "a renamed end token"],
)
def test_a_model_and_its_tuned_model_are_joined(prepared, first, second):
    corpora = [prepared("base", **first), prepared("tuned", **second)]
    assert len(fb.Ragged.concatenate(corpora)) == len(fb.Ragged.concatenate(corpora[::-1])) == 6


@pytest.mark.parametrize(
    ("first", "second"),
    [
        ({"specials": ["<user>"], "text": "<user> a"}, {"specials": ["<pic>"], "text": "a <pic>"}),
        ({"specials": ["</s>"], "eos": "</s>"}, {"specials": ["<user>"], "text": "<user> a"}),
        ({"specials": ["flu"]}, {"specials": ["cold"]}),
    ],
    ids=["two markers in use", "an end token and a marker", "two added words"],
)
def test_two_additions_to_one_model_that_share_an_id_are_refused(prepared, first, second):
    with pytest.raises(ValueError, match="id 3 is"):
        fb.Ragged.concatenate([prepared("one", **first), prepared("other", **second)])


def test_bytes_are_a_vocabulary(prepared):
    in_bytes = prepared("bytes", tokenizer="bytes")
    assert len(fb.Ragged.concatenate([in_bytes, prepared("eos", tokenizer="bytes", eos=256)])) == 6
    for words in (prepared("words"), without_vocabulary(prepared("older"))):
        with pytest.raises(ValueError, match="different vocabularies"):
            fb.Ragged.concatenate([in_bytes, words])


def test_the_ids_of_prompts_and_completions_are_checked_and_their_masks_are_not(tmp_path, clashing):
    tokenizer = clashing[1].options["tokenizer"]
    records = [{"q": "a ", "r": "b", "tags": [1, 2]}]
    pairs = fb.prepare(
        records, tmp_path / "pairs", tokenizer=tokenizer, prompt="q", completion="r", keep="tags"
    )
    with pytest.raises(ValueError, match="different vocabularies"):
        fb.Ragged.concatenate([clashing[0], pairs])
    for name in ("loss_mask", "tags"):
        check_vocabularies({"text": clashing[0].rows, name: pairs.columns[name]})


@pytest.mark.filterwarnings("error")
def test_an_unknown_vocabulary_passes(tmp_path, prepared, clashing):
    known, other = clashing
    other.to_megatron(tmp_path / "pair")
    unknown = [
        fb.Corpus.open(tmp_path / "pair"),
        write(tmp_path / "written"),
        prepared("function", tokenizer=lambda texts: [[1]] * len(texts)),
        fb.prepare([{"text": [1, 2]}], tmp_path / "ids"),
        fb.prepare([{"text": [1]}], tmp_path / "more ids", tokenizer=other.options["tokenizer"]),
    ]
    assert len(fb.Ragged.concatenate([known, *unknown])) == 3 + sum(map(len, unknown))


def test_a_corpus_without_its_tokens_gets_them_from_the_call_that_made_it(prepared, clashing):
    whole = files_of(clashing[0].path)
    older = without_vocabulary(clashing[0])
    assert len(fb.Ragged.concatenate([older, prepared("same")])) == 6
    with pytest.raises(ValueError, match=r"does not list its tokens.*append=True"):
        fb.Ragged.concatenate([older, clashing[1]])
    assert len(prepared("one")) == 3
    assert files_of(prepared("one", append=True).path) == whole


def test_an_append_keeps_the_vocabulary(tmp_path, clashing):
    one, other = clashing
    longer = fb.prepare([{"text": "b"}], one.path, tokenizer=one.options["tokenizer"], append=True)
    assert len(list(one.path.glob("shards/vocabulary.*"))) == 1
    with pytest.raises(ValueError, match="different vocabularies"):
        fb.Ragged.concatenate([longer, other])


@pytest.mark.parametrize(("right", "wrong"), [(b'"b"', b'"c"'), (b'"text"', b'"body"')])
def test_a_damaged_vocabulary_is_named(clashing, right, wrong):
    (file,) = clashing[0].path.glob("shards/vocabulary.*")
    replace(file, file.read_bytes().replace(right, wrong))
    for call in (clashing[0].verify, partial(fb.Ragged.concatenate, clashing)):
        with pytest.raises(ValueError, match=f"{file.name} is damaged"):
            call()


def test_version_1_of_the_vocabulary_is_read(tmp_path, prepared):
    stored = fb.Corpus.open(shutil.copytree(FIXTURES / "vocabulary_v1", tmp_path / "stored"))
    stored.verify()
    (file,) = stored.path.glob("shards/vocabulary.*")
    assert json.loads(file.read_text("utf-8").splitlines()[1]) == [*WORDS, "</s>"]
    assert len(fb.Ragged.concatenate([stored, prepared("same", specials=["<e>"], eos="<e>")])) == 4
    with pytest.raises(ValueError, match="id 2 is 'b' in the first and 'c'"):
        fb.Ragged.concatenate([stored, prepared("other", words=["<unk>", "a", "c"])])


@pytest.mark.frameworks
def test_real_models(tmp_path):
    def prepare(model, **options):
        chat = [{"role": "user", "content": "Hi"}, {"role": "assistant", "content": "Hello"}]
        out = tmp_path / f"{model} {list(options)}"
        return fb.prepare([{"text": "Hello", "chat": chat}], out, tokenizer=model, **options)

    smol = "HuggingFaceTB/SmolLM2-135M-Instruct"
    gpt2, roberta = prepare("openai-community/gpt2"), prepare("FacebookAI/roberta-base")
    for pair in (
        [prepare(smol, eos=True), prepare(smol, chat="chat")],
        [prepare("google-t5/t5-small"), prepare("google/flan-t5-small")],
        [gpt2, prepare("distilbert/distilgpt2")],
    ):
        assert len(fb.Ragged.concatenate(pair)) == 2
    with pytest.raises(ValueError, match="different vocabularies"):
        fb.Ragged.concatenate([gpt2, roberta])


def test_a_sum_of_sets_compares_vocabularies_of_different_dtypes(prepared):
    words = ["<unk>", "b", "a", *map(str, range(70_000))]
    small, large = prepared("small"), prepared("large", "69999 a", words)
    assert small.rows.dtype != large.rows.dtype
    with pytest.raises(ValueError, match="id 1 is 'a'"):
        fb.DataSet.open(small) + fb.DataSet.open(large)
