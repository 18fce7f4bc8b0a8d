import numpy as np
import pytest

from fastbatch.files.records import as_texts
from fastbatch.preparing.tokenizers.loading import load_tokenizer
from fastbatch.preparing.tokenizers.texts import RowSpans
from tests.preparing.tokenizers.families import FAMILIES, byte_level, define, save


def located(tokenizer, *marked):
    """The ids of the tokens that hold the part between the bars of each text."""
    parts = [text.encode().split(b"|") for text in marked]
    starts, sizes = (np.array([len(part[n]) for part in parts]) for n in (0, 1))
    texts = as_texts([text.replace("|", "") for text in marked])
    ids, spans = tokenizer.locate(texts, RowSpans(np.arange(len(parts)), starts, starts + sizes))
    assert ids.tolist() == tokenizer.encode_plain(texts).tolist()
    return [ids[row][start:stop].tolist() for row, start, stop in zip(*spans)]


@pytest.mark.parametrize("engine", ["auto", "tokenizers"])
@pytest.mark.parametrize(
    "definition",
    [
        FAMILIES["RoBERTa"],
        FAMILIES["Qwen2"],
        define(normalizer={"type": "Lowercase"}),
        define(pre_tokenizer=byte_level(use_regex=False)),
    ],
)
def test_a_token_that_holds_any_of_a_span_is_found(tmp_path, definition, engine):
    tokenizer = load_tokenizer(save(tmp_path, definition), engine=engine)
    cases = {
        "é中: |yes|, no": " yes",  # the space and the y are one token
        "|b c|d": "b c",
        "|xa|b c": "xab",
        "<s>q<tool_1é>|no<s>|\n": "no<s>",
        "q</s>   |no|.": "no",  # the marker swallows the spaces
        "e\u0301e\u0301.|中|\n": "中",
        "xa||b": "",
        "||": "",
    }
    found = located(tokenizer, *cases)
    assert list(map(tokenizer.decode, found)) == list(cases.values())


def test_bytes_and_functions_find_their_tokens_too():
    assert located(load_tokenizer("bytes"), "é|ab|c") == [[97, 98]]
    lengths = load_tokenizer(lambda texts: [list(map(len, text.split())) for text in texts])
    assert located(lengths, "a |bb ccc| dddd", "a b|b c|cc dddd") == [[2, 3], [2, 3]]
