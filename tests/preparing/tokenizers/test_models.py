"""Real models' tokenizers, under whichever line of `tokenizers` is installed."""

import gzip

import pytest

from fastbatch.files.records import as_texts
from fastbatch.preparing.tokenizers.loading import load_tokenizer
from tests.preparing.tokenizers.families import (
    TOKENIZERS_0,
    TOO_OLD_FOR_FASTOKENS,
    awkward_texts,
    own_ids,
    unicode_sweep,
)

pytestmark = pytest.mark.frameworks

# Each model's engine and its own end token.
MODELS = {
    "openai-community/gpt2": ("fastokens", 50256),
    "HuggingFaceTB/SmolLM2-135M-Instruct": ("fastokens" if TOKENIZERS_0 else "tokenizers", 2),
    "FacebookAI/roberta-base": ("fastokens", 2),
    "google-bert/bert-base-uncased": ("tokenizers", 102),
    "google-t5/t5-small": ("tokenizers", 1),
    "FacebookAI/xlm-roberta-base": ("tokenizers", 2),
}


@pytest.fixture(scope="module", params=MODELS)
def model(request):
    if not TOKENIZERS_0 and "SmolLM2" in request.param:
        pytest.skip("its ids need transformers, which needs tokenizers 0.x")
    return load_tokenizer(request.param)


def assert_own_ids(model, texts):
    if model.origin.file:
        expected = own_ids(model.origin.file, texts)
    else:
        expected = model.origin.loaded(texts)["input_ids"]
    assert model.encode(as_texts(texts)).tolist() == expected


@pytest.mark.skipif(TOO_OLD_FOR_FASTOKENS, reason="needs tokenizers 0.22")
def test_a_model_has_its_engine_and_end_token(model):
    assert (model.engine.split()[0], model.own_eos()) == MODELS[model.name]


def test_ids_are_the_tokenizers_own_all_over_unicode(model):
    # Where tokenizers itself does the work, a sample shows that its results arrive whole.
    every = 1 if model.engine.startswith("fastokens") or not TOKENIZERS_0 else 23
    assert_own_ids(model, [*unicode_sweep(every), *awkward_texts(500)])


def test_ids_are_the_tokenizers_own_on_real_text(model, data_dir):
    texts = []
    for name in ("wikitext2_valid.txt.gz", "tinyshakespeare.txt.gz", "gsm8k_test.jsonl.gz"):
        text = gzip.decompress((data_dir / "text" / name).read_bytes()).decode()
        texts += text[:70_000].splitlines(keepends=True)
    assert_own_ids(model, texts)
