import hashlib
import itertools
import pickle
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.store.megatron import write_megatron
from tests.loading.test_sampler import take
from tests.reference import mixture as reference

WEIGHTS = {"web": 5, "code": 3, "maths": 2}


def numbered(first, tokens, longest=9, dtype="i4"):
    """Rows whose tokens count up from `first`, so that a block is known by its first token."""
    ends = np.cumsum(np.arange(tokens) * 7 % longest)
    offsets = np.r_[0, ends[ends < tokens], tokens]
    return fb.Ragged(np.arange(first, first + tokens).astype(dtype), offsets)


def three_sources():
    return {
        "web": numbered(0, 9000, 40, "u2"),
        "code": numbered(100_000, 5000),
        "maths": numbered(200_000, 700, 3, "i8"),
    }


def starts(batches):
    return [start for batch in batches for start in batch["input_ids"][:, 0].tolist()]


def stored(folder, rows, **options):
    with fb.CorpusWriter(folder, rows.dtype, **options) as writer:
        writer.append(rows)
    return fb.Corpus.open(folder)


documents = st.lists(st.lists(st.integers(0, 99), max_size=7), max_size=12).map(
    lambda rows: [*rows, [1, 2, 3], [4, 5, 6], []]
)


@given(
    st.dictionaries(st.text(max_size=2), st.tuples(documents, st.integers(0, 5)), min_size=1),
    st.integers(1, 6),
    st.integers(0, 5),
    st.none() | st.integers(0, 2**64 - 1),
    st.integers(1, 3),
    st.integers(1, 3),
)
def test_agrees_with_the_oracle_on_any_ranks(entries, size, overlap, seed, batch_size, ranks):
    sources = {name: rows for name, (rows, _) in entries.items()}
    weights = {name: weight for name, (_, weight) in entries.items()} | {min(entries): 1}
    mixture = fb.Mixture(sources, weights, size, overlap=overlap % size, seed=seed)
    loaders = [mixture.loader(batch_size, steps=6, rank=r, world_size=ranks) for r in range(ranks)]
    found = [
        (mixture.names[source], tuple(fields))
        for batch in itertools.chain.from_iterable(zip(*loaders))
        for *fields, source in zip(*map(np.ndarray.tolist, batch.values()))
    ]
    count = 6 * batch_size * ranks
    assert found == reference.mixture(sources, weights, size, overlap % size, seed, count)


def test_large_sources_of_three_dtypes_agree_with_the_oracle(threads, simd):
    sources = three_sources()
    batch = next(iter(fb.Mixture(sources, WEIGHTS, 5, overlap=1, seed=3).loader(20_000)))
    assert {name: (array.shape, array.dtype.name) for name, array in batch.items()} == {
        "input_ids": ((20_000, 5), "int64"),
        "position_ids": ((20_000, 5), "int64"),
        "segment_ids": ((20_000, 5), "int32"),
        "source": ((20_000,), "int64"),
    }
    lists = {name: rows.tolist() for name, rows in sources.items()}
    expected = reference.mixture(lists, WEIGHTS, 5, 1, 3, 20)
    assert batch["input_ids"][:20].tolist() == [ids for _, (ids, _, _) in expected]
    assert (batch["input_ids"] // 100_000 == batch["source"][:, None]).all()


def test_the_tokens_follow_the_weights_in_every_prefix():
    mixture = fb.Mixture(three_sources(), WEIGHTS, 16)
    assert mixture.weights == pytest.approx({"web": 0.5, "code": 0.3, "maths": 0.2})
    ids = np.concatenate([batch["input_ids"] for batch in mixture.loader(100, steps=200)])
    tokens = (ids[:, :, None] // 100_000 == np.arange(3)).sum(axis=1).cumsum(axis=0)
    assert np.abs(tokens - np.outer(np.arange(1, 20_001) * 16, [0.5, 0.3, 0.2])).max() < 16


@pytest.mark.parametrize("tokens", [8, 96, 103])
def test_each_round_has_every_block_once_and_other_cuts(tokens):
    mixture = fb.Mixture([numbered(0, tokens)], [1], 8)
    rounds = [batch["input_ids"] for batch in mixture.loader(mixture.blocks["0"], steps=8)]
    assert [len(np.unique(ids)) for ids in rounds] == [tokens // 8 * 8] * 8
    assert len({start for ids in rounds for start in ids[:, 0]}) == tokens // 8 * 8
    assert len(np.unique(rounds)) == tokens


def test_a_sources_order_depends_on_no_other_source():
    sources = three_sources()
    whole = starts(fb.Mixture(sources, WEIGHTS, 8).loader(10, steps=10))
    backwards = fb.Mixture(dict(reversed(sources.items())), WEIGHTS, 8)
    assert starts(backwards.loader(10, steps=10)) == whole
    alone = fb.Mixture({"maths": sources["maths"]}, {"maths": 1}, 8)
    assert starts(alone.loader(20, steps=1)) == [start for start in whole if start >= 200_000]


def test_a_seeded_mixture_is_the_same_in_every_release(simd):
    loader = fb.Mixture(three_sources(), WEIGHTS, 5, overlap=1, seed=7).loader(64, steps=300)
    digest = hashlib.sha256(np.array(starts(loader), "<i8").tobytes()).hexdigest()
    assert digest[:16] == "722171a56489eec2"


def test_an_endless_loader_has_no_length():
    loader = fb.Mixture(three_sources(), WEIGHTS, 8).loader(4, num_workers=2)
    for call in (len, fb.Loader.step_tokens):
        with pytest.raises(TypeError, match=r"endless.*pass steps"):
            call(loader)
    assert len(take(loader, 50)) == 50


def test_a_step_is_found_by_its_number():
    sampler = fb.Mixture(three_sources(), WEIGHTS, 8).loader(100, rank=1, world_size=3).sampler
    batches, steps = take(sampler, 300), sampler.steps(0)
    assert all(steps[step].tolist() == batches[step] for step in (299, 0, 27, 26, 150))
    assert len(set(steps[200_000_000])) > 50
    with pytest.raises(ValueError, match="at most 68,719,476,736 blocks"):
        steps[2**36]


def test_the_next_epoch_goes_on_with_the_next_blocks():
    mixture = fb.Mixture(three_sources(), WEIGHTS, 8)
    loader, expected = mixture.loader(3, steps=4), starts(mixture.loader(12, steps=3))
    assert (len(loader), loader.step_tokens().tolist()) == (4, [24] * 4)
    assert starts([*loader, *loader, *loader]) == expected
    loader.set_epoch(1)
    assert starts(loader) == expected[12:24]


def test_corpora_paths_megatron_files_and_views_give_the_same_blocks(tmp_path):
    rows = numbered(0, 3000, dtype="u2")
    corpus = stored(tmp_path / "corpus", rows, shard_bytes=1000)
    assert corpus.shard_count > 1
    corpus.to_megatron(tmp_path / "pair")
    halves = [rows[:50], fb.Ragged.from_rows(rows[50:], "i4")]
    forms = [corpus, corpus.path, str(tmp_path / "pair"), fb.Ragged.concatenate(halves)]
    loader = fb.Mixture([rows], [1], 33).loader(200)
    expected = next(iter(loader))
    for form in [*forms, rows.tolist(), corpus.rows.select(np.arange(len(rows)))]:
        other = pickle.loads(pickle.dumps(fb.Mixture([form], [1], 33).loader(200)))
        assert all(map(np.array_equal, next(iter(other)).values(), expected.values()))
        other.load_state_dict(loader.state_dict())
    assert len(pickle.dumps(fb.Mixture(forms[:3], [1, 1, 1], 33))) < 2000


def test_a_megatron_document_of_several_rows_is_one_segment(tmp_path):
    sentences = fb.Ragged.from_rows([[1, 2], [3], [4], [5, 6]], "i4")
    write_megatron(sentences, "ids", np.array([0, 2, 2, 4]), tmp_path / "pair", False)
    mixture = pickle.loads(pickle.dumps(fb.Mixture([tmp_path / "pair"], [1], 6, seed=None)))
    assert next(iter(mixture.loader(1)))["position_ids"].tolist() == [[0, 1, 2, 0, 1, 2]]


def test_real_megatron_files_are_a_source(data_dir):
    path = data_dir / "formats" / "megatron" / "ag_news_prompt_inputs_document"
    batch = next(iter(fb.Mixture([path], [1], 128, seed=None).loader(46)))
    rows = fb.Corpus.open(path).rows.tolist()
    expected = [reference.block(rows, start, 128) for start in range(0, 46 * 128, 128)]
    assert list(zip(*map(np.ndarray.tolist, list(batch.values())[:3]))) == expected


def test_a_damaged_row_is_named_with_its_source(tmp_path):
    stored(tmp_path / "b", fb.Ragged.from_rows([[1, 2], [3, 4], [5, 6]]))
    (path,) = (tmp_path / "b").glob("*/*offsets*")
    shutil.copyfile(path, tmp_path / "copy")
    np.load(tmp_path / "copy", "r+")[2] = 99
    (tmp_path / "copy").replace(path)
    mixture = fb.Mixture({"a": [range(9)], "b": tmp_path / "b"}, {"a": 1, "b": 1}, 6, seed=None)
    with pytest.raises(ValueError, match="offsets of row 1 of source 'b' go backwards"):
        next(iter(mixture.loader(2)))
    huge = fb.Mixture([np.array([[1], [2**63]], "u8")], [1], 2)
    with pytest.raises(ValueError, match="row 1 of source '0' holds an id above"):
        next(iter(huge.loader(1)))


ROWS = [[1, 2, 3], [4]]


@pytest.mark.parametrize(
    ("options", "error", "message"),
    [
        ({"weights": {"a": 1, "b": -1}}, ValueError, r"weights\['b'\] must be finite and at least"),
        ({"weights": {"a": np.nan, "b": 1}}, ValueError, r"weights\['a'\] .* not nan"),
        ({"weights": {"a": np.inf, "b": 1}}, ValueError, r"weights\['a'\] .* not inf"),
        ({"weights": {"a": "1", "b": 1}}, TypeError, r"weights\['a'\] must be a number"),
        ({"weights": {"a": 1, "b": 1, "c": 1}}, ValueError, r"weights\['c'\] is for no source"),
        ({"weights": {"a": 1}}, ValueError, "no entry for source 'b'"),
        ({"weights": {"a": 0, "b": 0}}, ValueError, "above 0"),
        ({"weights": [1, 1]}, TypeError, "weights must be a dict"),
        ({"sources": [ROWS], "weights": [1, 1]}, ValueError, "not 1 and 2"),
        ({"sources": [ROWS], "weights": [-1]}, ValueError, r"weights\[0\]"),
        ({"sources": {}, "weights": {}}, ValueError, "above 0"),
        ({"sources": "corpus"}, TypeError, "sources must be a dict or a list"),
        ({"sources": {1: ROWS}, "weights": {1: 1}}, TypeError, "must be strings"),
        (
            {"sources": {"a": ROWS, "b": [[1]]}},
            ValueError,
            "'b' has 1 tokens, fewer than one block",
        ),
        ({"sources": {"a": ROWS, "b": []}}, ValueError, "'b' has 0 tokens"),
        ({"sources": {"a": ROWS, "b": [[0.5, 1]]}}, TypeError, r"\['b'\] must hold one integer"),
        ({"sources": {"a": ROWS, "b": None}}, TypeError, r"sources\['b'\]"),
        ({"sources": {"a": ROWS, "b": "nowhere"}}, FileNotFoundError, "nowhere"),
        ({"size": 0}, ValueError, "size"),
        ({"overlap": 2}, ValueError, "overlap"),
        ({"seed": -1}, ValueError, "seed"),
    ],
)
def test_bad_arguments_are_named(options, error, message):
    good = {"sources": {"a": ROWS, "b": ROWS}, "weights": {"a": 1, "b": 1}, "size": 2}
    with pytest.raises(error, match=message):
        fb.Mixture(**good | options)
