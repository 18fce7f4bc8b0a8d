import pickle
import warnings
from types import SimpleNamespace

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fastbatch as fb
from fastbatch.integrations.transformers import Collator, check_packing
from tests.integrations.language_models import loss_row_by_row, numbered_rows, small_model

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore:.* have no label")]

ids = st.lists(st.integers(0, 60_000), max_size=4)
masked_ids = st.lists(st.tuples(st.integers(0, 60_000), st.booleans()), max_size=5)


def tokens(pad, end):
    return SimpleNamespace(pad_token_id=pad, eos_token_id=end)


def test_no_row_is_trained_to_predict_the_start_of_the_next():
    import torch

    batch = Collator([[5, 6, 7], [8, 9]], packed=True)([0, 1])
    assert {k: (v.tolist(), v.dtype) if torch.is_tensor(v) else v for k, v in batch.items()} == {
        "input_ids": ([[5, 6, 7, 8, 9]], torch.int64),
        "position_ids": ([[0, 1, 2, 0, 1]], torch.int64),
        "labels": ([[-100, 6, 7, -100, 9]], torch.int64),
        "cu_seq_lens_q": ([0, 3, 5], torch.int32),
        "cu_seq_lens_k": ([0, 3, 5], torch.int32),
        "max_length_q": 3,
        "max_length_k": 3,
        "use_cache": False,
    }
    assert type(batch["max_length_q"]) is int


@given(
    st.lists(st.tuples(ids, masked_ids), min_size=1, max_size=5),
    st.tuples(st.booleans(), st.booleans(), st.booleans()),
    st.sampled_from([{}, {"multiple_of": 8}, {"length": 64}]),
    st.data(),
)
def test_batches_agree_with_plain_lists(examples, flags, sizing, data):
    packed, use_prompts, use_mask = flags
    prompts = [prompt if use_prompts else [] for prompt, _ in examples]
    rows = [[token for token, _ in row] for _, row in examples]
    masks = [[keep or not use_mask for _, keep in row] for _, row in examples]
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        collator = Collator(
            fb.Ragged.from_rows(rows, "uint16"),
            prompts=prompts if use_prompts else None,
            loss_mask=masks if use_mask else None,
            packed=packed,
            pad_id=70_000,
            position_start=2,
            **sizing,
        )
    idle = sum(not any(mask if prompt else mask[1:]) for prompt, mask in zip(prompts, masks))
    assert [int(str(found.message).split()[0]) for found in caught] == [idle] * (idle > 0)
    chosen = data.draw(st.lists(st.integers(-len(rows), len(rows) - 1), min_size=1, max_size=5))
    batch = pickle.loads(pickle.dumps(collator))(chosen)

    inputs = [prompts[i] + rows[i] for i in chosen]
    labels = [
        [-100] * len(prompts[i]) + [t if keep else -100 for t, keep in zip(rows[i], masks[i])]
        for i in chosen
    ]
    labels = [[-100, *row[1:]] if row else [] for row in labels]
    lengths = list(map(len, inputs))
    assert collator.lengths[chosen].tolist() == lengths
    width = max(sum(lengths) if packed else max(lengths), 1)
    width = sizing.get("length", width + -width % sizing.get("multiple_of", 1))

    def filled(lines, fill):
        lines = [[value for line in lines for value in line]] if packed else lines
        return [line + [fill] * (width - len(line)) for line in lines]

    assert batch["input_ids"].tolist() == filled(inputs, 70_000)
    assert batch["labels"].tolist() == filled(labels, -100)
    if packed:
        lengths += [width - sum(lengths)] if width > sum(lengths) else []
        assert batch["position_ids"].tolist() == [[2 + i for n in lengths for i in range(n)]]
        assert batch["cu_seq_lens_q"].diff().tolist() == lengths
        assert batch["max_length_q"] == max(lengths) and "attention_mask" not in batch
    else:
        assert batch["attention_mask"].tolist() == filled([[1] * n for n in lengths], 0)


@pytest.mark.parametrize(
    "options, message",
    [
        ({"rows": numbered_rows(8) + [[5]] * 40}, "40 of 48 rows have no label, such as row 8"),
        ({"rows": [[5, 6]] * 3, "loss_mask": [[0, 0]] * 3}, "3 of 3 rows have no label"),
        ({"rows": [[5, 6]] * 5000 + [[]] * 4000}, "4,000 of 9,000 rows .* such as row 5000"),
    ],
)
def test_rows_with_no_label_are_counted_in_a_warning(options, message):
    with pytest.warns(UserWarning, match=message) as caught:
        Collator(**options)
    assert [found.filename for found in caught] == [__file__]


def test_a_loss_mask_may_be_zeros_and_ones():
    batch = Collator([[5, 6, 7], []], loss_mask=[[1, 0, 1], []])([0, 1])
    assert batch["labels"].tolist() == [[-100, -100, 7], [-100] * 3]


@pytest.mark.parametrize("pad, end, fill", [(3, 4, 3), (0, 4, 0), (None, 4, 4)])
def test_left_padding_takes_the_tokenizers_id(pad, end, fill):
    batch = Collator([[5, 6, 7], [8, 9]], side="left", tokenizer=tokens(pad, end))([0, 1])
    assert {key: value.tolist() for key, value in batch.items()} == {
        "input_ids": [[5, 6, 7], [fill, 8, 9]],
        "attention_mask": [[1, 1, 1], [0, 1, 1]],
        "labels": [[-100, 6, 7], [-100, -100, 9]],
    }


def test_sorted_left_padded_rows_generate_what_each_does_alone():
    import torch

    model, rows = small_model("gpt2", {"initializer_range": 0.5}), numbered_rows(9)
    options = {"max_new_tokens": 4, "min_new_tokens": 4, "do_sample": False}
    collator = Collator(rows, side="left", pad_id=1)
    plan = fb.cluster(collator.lengths, batch_size=4)
    new = torch.cat([model.generate(**collator(batch), **options)[:, -4:] for batch in plan])
    masks = [{"attention_mask": torch.ones(1, len(row))} for row in rows]
    alone = [model.generate(torch.tensor([r]), **m, **options)[0, -4:] for r, m in zip(rows, masks)]
    assert plan.restore(new).tolist() == torch.stack(alone).tolist() != new.tolist()


@pytest.mark.parametrize(
    "labels, dtype",
    [
        (np.array([2, 0, 1], "uint8"), "int64"),
        ([True, False, False], "int64"),
        ([0.5, 1.0, 2.0], "float32"),
        (fb.Ragged.from_rows([[True, False], [True, True], [False, False]]), "float32"),
    ],
)
def test_a_classifier_gets_one_label_for_each_row(labels, dtype):
    batch = Collator([[5], [6, 7], [8]], labels=labels)([2, 0])["labels"].numpy()
    assert batch.dtype == dtype and np.array_equal(batch, [labels[2], labels[0]])


def test_inputs_alone_come_without_labels_or_a_warning(recwarn):
    assert list(Collator([[5], [6]], labels=False)([0])) == ["input_ids", "attention_mask"]
    Collator([[5], [6]], side="left")
    assert not recwarn


def test_seq_idx_equals_that_of_transformers_and_counts_the_padding_as_a_row():
    import torch
    from transformers import DataCollatorWithFlattening

    rows = numbered_rows(4)
    theirs = DataCollatorWithFlattening(return_seq_idx=True)([{"input_ids": row} for row in rows])
    ours = Collator(rows, packed=True, seq_idx=True)(range(4))
    torch.testing.assert_close(ours["seq_idx"], theirs["seq_idx"])
    filled = Collator([[5, 6], [7, 8]], packed=True, seq_idx=True, length=6)([0, 1])
    assert filled["seq_idx"].tolist() == [[0, 0, 1, 1, 2, 2]]


def test_the_rows_are_left_as_they_were_and_may_be_arrow():
    rows = [np.array([5, 6]), np.array([7])]
    Collator(rows, packed=True)([0])["input_ids"].zero_()
    assert rows[0].tolist() == [5, 6]
    assert Collator(pa.array(rows))([1, 0])["input_ids"].tolist() == [[7, 0], [5, 6]]
    assert repr(Collator(rows, prompts=rows)) == "Collator(2 rows with prompts, padded)"
    assert len(Collator([])) == 0


@pytest.mark.parametrize(
    "options, indices, error, message",
    [
        ({"rows": None}, [0], TypeError, "rows"),
        ({"rows": [[0.5]]}, [0], TypeError, "rows must hold one integer"),
        ({"rows": [[[1, 2]]]}, [0], TypeError, "rows must hold one integer"),
        ({"rows": [[1], [2, -100]]}, [1, 0], ValueError, "row 1 holds an id outside"),
        ({"prompts": [[1]]}, [0], ValueError, "prompts has 1 rows, but rows has 2"),
        ({"loss_mask": [[1], [1]]}, [0], ValueError, "row 1 has 3 tokens .* but 1 in .*loss_mask"),
        ({"loss_mask": [[1], [-100, 3, 4]]}, [0, 1], ValueError, "row 1 has .* -100.*0 and 1"),
        ({"loss_mask": [[2], [0, 1, 1]]}, [1, 0], ValueError, "row 0 has .* 2.*0 and 1"),
        ({"length": 2}, [1, 0], ValueError, "row 1 has 3 tokens, more than length=2"),
        ({"length": 3, "prompts": [[], [9]]}, [0, 1], ValueError, "row 1 has 4 tokens"),
        ({"length": 3, "packed": True}, [0, 1], ValueError, "4 tokens, more than length=3"),
        ({"length": 12, "multiple_of": 8}, [0], ValueError, "not a multiple"),
        ({"length": 2**40}, [0], ValueError, "length"),
        ({"multiple_of": 0}, [0], ValueError, "multiple_of"),
        ({"pad_id": None}, [0], TypeError, "pad_id"),
        ({"packed": "no"}, [0], TypeError, "packed"),
        ({"side": "top"}, [0], ValueError, "side"),
        ({"side": "left", "packed": True}, [0], ValueError, "needs packed=False"),
        ({"seq_idx": True}, [0], ValueError, "seq_idx needs packed=True"),
        ({"labels": [0, 1], "packed": True}, [0], ValueError, "labels needs packed=False"),
        ({"labels": [0]}, [0], ValueError, "labels has 1 rows, but rows has 2"),
        ({"labels": [[1], [2, 3, 4]]}, [0], ValueError, "one label for each row"),
        ({"labels": ["no", "yes"]}, [0], TypeError, "DataSet.encode"),
        ({"labels": [0, None]}, [0], TypeError, "labels must be numbers"),
        ({"labels": True}, [0], TypeError, "labels must be numbers"),
        ({"labels": [0, np.nan]}, [0], ValueError, "label of row 1 is NaN"),
        ({"labels": "y"}, [0], TypeError, "labels can name a column only"),
        ({"labels": [0, 1], "loss_mask": [[1], [1] * 3]}, [0], ValueError, "loss_mask chooses"),
        ({"tokenizer": "gpt2"}, [0], TypeError, "tokenizer must be"),
        ({"tokenizer": tokens(3, 4), "pad_id": 5}, [0], ValueError, "not both"),
        ({"tokenizer": tokens(None, None)}, [0], ValueError, "neither a pad token"),
        ({}, [2], IndexError, "position 2"),
        ({}, [{"input_ids": [1]}], TypeError, "positions"),
    ],
)
def test_bad_input_is_named(options, indices, error, message):
    with pytest.raises(error, match=message):
        Collator(**{"rows": [[1], [2, 3, 4]], **options})(indices)


@pytest.mark.parametrize("attention", ["eager", "sdpa"])
@pytest.mark.parametrize("kind", ["gpt2", "llama", "qwen2", "opt"])
def test_packed_and_padded_losses_equal_that_of_the_rows_one_by_one(kind, attention):
    import torch

    model, rows = small_model(kind, attn_implementation=attention), numbered_rows(6)
    with torch.no_grad():
        for weight in model.parameters():  # so that the loss depends on the context
            weight.mul_(4 if weight.ndim > 1 else 1)
    expected = loss_row_by_row(model, rows)
    for options in ({}, {"packed": True}, {"packed": True, "length": 96}):
        batch = Collator(rows, **options)(range(6))
        assert model(**batch).loss.item() == pytest.approx(expected, abs=1e-5)
    leaky = model(**batch, attention_mask=torch.ones_like(batch["input_ids"]))
    assert leaky.loss.item() != pytest.approx(expected, abs=1e-3)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
class TestCheckPacking:
    @pytest.mark.parametrize("kind", ["gpt2", "llama", "mixtral", "opt"])
    def test_a_model_that_keeps_rows_apart_passes_unchanged(self, kind, dtype):
        model = small_model(kind, dtype=dtype).train()
        model.get_input_embeddings().eval()
        modes = [module.training for module in model.modules()]
        check_packing(model)
        assert [module.training for module in model.modules()] == modes

    @pytest.mark.parametrize("kind", ["bloom", "mpt", "mamba"])
    def test_a_model_that_leaks_is_refused(self, kind, dtype):
        with pytest.raises(ValueError, match="see each other"):
            check_packing(small_model(kind, dtype=dtype))

    def test_roberta_needs_its_position_start(self, dtype):
        model = small_model("roberta", dtype=dtype)
        check_packing(model, position_start=2)
        with pytest.raises(ValueError, match="position_start=0"):
            check_packing(model)


def test_check_packing_reads_the_logits_of_a_model_that_gives_its_routers_loss_first():
    assert check_packing(small_model("mixtral", {"output_router_logits": True})) is None


def test_check_packing_refuses_what_it_cannot_judge():
    from transformers import AutoModelForSequenceClassification

    model = small_model()
    with pytest.raises(ValueError, match="one output for a whole pack"):
        check_packing(AutoModelForSequenceClassification.from_config(model.config))
    model.lm_head.weight.data.fill_(np.nan)
    with pytest.raises(ValueError, match="NaN"):
        check_packing(model)
    with pytest.raises(TypeError, match="not str"):
        check_packing("gpt2")
