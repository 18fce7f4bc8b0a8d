"""Chats under small templates, each of which has one habit of real ones."""

import json
import re
from datetime import datetime

import pyarrow as pa
import pyarrow.parquet as parquet
import pytest

import fastbatch as fb
from fastbatch.preparing.chats import template as templates
from tests.preparing.chats.chatting import (
    CALL,
    FUNCTION,
    TEMPLATE,
    TOOLS,
    chat,
    rows_of,
    shown,
    small_tokenizer,
    tool_chat,
)

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("error::UserWarning")]

TWO = chat("Q", "A", "R", "B")
CALLED = f"<call>{json.dumps(FUNCTION)}</s>"
MARKED = (
    "{% for m in messages %}<|{{ m.role }}|>{% if m.role == 'assistant' %}{% generation %}"
    "{{ m.content }}</s>{% endgeneration %}{% else %}{{ m.content }}</s>{% endif %}{% endfor %}"
)


def weighted(messages, *weights):
    return [each | {"weight": weight} for each, weight in zip(messages, weights, strict=True)]


def calling(arguments):
    call = {"type": "function", "function": {"name": "f", "arguments": arguments}}
    return [*chat("Q"), {"role": "assistant", "content": "", "tool_calls": [call]}]


def with_content(expression):
    return TEMPLATE.replace("m.content", expression)


@pytest.mark.parametrize(
    ("train_on", "row"),
    [
        ("assistant", "<|user|>Q</s><|assistant|>⟦A</s>⟧<|user|>R</s><|assistant|>⟦B</s>⟧"),
        ("last", "<|user|>Q</s><|assistant|>A</s><|user|>R</s><|assistant|>⟦B</s>⟧"),
        ("all", "⟦<|user|>Q</s><|assistant|>A</s><|user|>R</s><|assistant|>B</s>⟧"),
    ],
)
def test_train_on_chooses_the_turns_with_or_without_generation_markers(train_on, row):
    named = [message | {"name": "x"} for message in TWO]  # no outline serves these
    for template in (TEMPLATE, MARKED):
        assert shown(TWO, named, train_on=train_on, chat_template=template) == [row, row]


@pytest.mark.parametrize("template", [TEMPLATE, MARKED])
@pytest.mark.parametrize("more", [{}, {"name": "x"}])
def test_an_answer_of_weight_0_is_not_trained_on(template, more):
    two, row = (
        [each | more for each in TWO],
        "<|user|>Q</s><|assistant|>{}<|user|>R</s><|assistant|>{}",
    )
    chats = [weighted(two, None, 0, 0.5, 1.0), weighted(two, 0, True, 0, False)]
    assert shown(*chats, chat_template=template) == [
        row.format("A</s>", "⟦B</s>⟧"),
        row.format("⟦A</s>⟧", "B</s>"),
    ]
    assert shown(chats[1], chat_template=template, eos="!")[0].endswith("|>B</s>!")
    answers = weighted([two[0], two[1], two[3], two[1]], 1, 1, 0, 1)
    assert shown(answers, chat_template=template) == [
        "<|user|>Q</s><|assistant|>⟦A</s>⟧<|assistant|>B</s><|assistant|>⟦A</s>⟧"
    ]
    with pytest.raises(ValueError, match="weight 0 on each answer"):
        shown(chats[1], chat_template=template, train_on="last")


def test_markers_that_hold_an_answer_of_weight_0_with_others_give_no_mask():
    # transformers 4 overlooks markers that come before any text.
    template = "<s>{% generation %}" + TEMPLATE + "{% endgeneration %}"
    with pytest.raises(ValueError, match="cannot leave out message 2"):
        shown(weighted(TWO, 1, 0, 1, 1), chat_template=template)


def test_a_records_own_variables_reach_the_template_and_its_generation_prompt(tmp_path):
    template = TEMPLATE.replace(
        "|>{{ m.content", "|>{{ mode if m.role == 'assistant' }}{{ m.content"
    )
    template = template.replace("<|assistant|>", "<|assistant|>{{ mode }}")
    settings = [{"mode": "<quick>"}, None, {"other": 1}]
    records = [{"messages": TWO[:2], "chat_template_kwargs": each} for each in settings]
    rows = [f"<|user|>Q</s><|assistant|>{mode}⟦A</s>⟧" for mode in ("<quick>", "", "")]
    assert shown(*records, chat_template=template) == rows
    options = {"tokenizer": small_tokenizer(), "chat": "messages", "chat_template": template}
    assert rows_of(fb.prepare(pa.Table.from_pylist(records), tmp_path, **options)) == rows


@pytest.mark.parametrize(
    ("variables", "words"),
    [
        ([1], "is a list, not an object"),
        ('{"add_generation_prompt": true}', "sets 'add_generation_prompt'"),
        ({"mute": True}, "with its chat_template_kwargs, .* leaves an answer out"),
    ],
)
def test_variables_that_give_no_sure_mask_are_a_bad_record(variables, words):
    record = {"messages": TWO, "chat_template_kwargs": variables}
    with pytest.raises(ValueError, match=f"row 2: .*{words}"):
        shown(TWO, record, chat_template=with_content("m.content if not mute"))


@pytest.mark.parametrize(
    ("printed", "expected"),
    [
        ("a | tojson", '{"x": 1}'),
        ("a.items() | map('join', '=') | join", "x=1"),
        ("a if a is string else a | tojson", '{"x":1}'),
        ("'' + a", '{"x":1}'),
    ],
)
def test_arguments_in_json_text_are_parsed_unless_the_template_reads_such_text(printed, expected):
    call = "{% set a = call.function.arguments %}{{ call.function.name }}{{ " + printed + " }}"
    template = TEMPLATE.replace("{{ call.function | tojson }}", call)
    (row,) = shown(calling('{"x":1}'), chat_template=template)
    assert row.endswith(f"⟦<call>f{expected}</s>⟧")


def test_other_spellings_of_a_call_give_the_same_row():
    question, answer = calling({})
    older = {"role": "assistant", "function_call": answer["tool_calls"][0]["function"]}
    assert shown(calling(""), [question, older]) == shown(calling({})) * 2


def test_the_nulls_that_a_table_adds_are_removed_and_the_users_own_stay(tmp_path):
    template = "{{ tools | tojson }}" + TEMPLATE
    options = {"tokenizer": small_tokenizer(), "chat": "messages", "chat_template": template}
    calls = [{"messages": calling({key: {key: 1}})} for key in "ab"]
    schemas = [{"messages": TWO, "tools": [{key: {"default": 1}}]} for key in "ab"]
    as_text = [{"messages": calling('{"a": null}')}]
    for records in (calls, schemas, as_text):
        table, expected = pa.Table.from_pylist(records), shown(*records, chat_template=template)
        parquet.write_table(table, tmp_path / "a.parquet")
        for source in (table, tmp_path / "a.parquet"):
            corpus = fb.prepare(source, tmp_path / "out", overwrite=True, **options)
            assert rows_of(corpus) == expected
    assert all('{"a": null}' in row for row in shown(calling({"a": None}), *as_text))
    (tmp_path / "b.jsonl").write_text(json.dumps({"messages": calling({"a": None})}))
    both = fb.prepare([tmp_path / "a.parquet", tmp_path / "b.jsonl"], tmp_path / "both", **options)
    assert rows_of(both) == expected * 2


@pytest.mark.parametrize("printed", ["a | tojson", "a if a is string else a | tojson"])
def test_arguments_that_are_encoded_twice_are_parsed(printed):
    call = "{% set a = call.function.arguments %}{{ call.function.name }}{{ " + printed + " }}"
    template = TEMPLATE.replace("{{ call.function | tojson }}", call)
    (row,) = shown(calling(json.dumps('{"x": 1}')), chat_template=template)
    assert row.endswith('⟦<call>f{"x": 1}</s>⟧')
    with pytest.raises(ValueError, match="no JSON object"):
        shown(calling(json.dumps("x")), chat_template=template)


@pytest.mark.parametrize("field", ["system", "system_prompt"])
def test_a_system_field_becomes_the_first_message(field):
    messages = [{"role": "system", "content": "Be kind"}, *TWO]
    records = [{"messages": each, field: "Be kind"} for each in (TWO, messages)]
    assert shown(*records, {"messages": TWO, field: ""}) == shown(messages, messages, TWO)
    pair = {"q": TWO[:3], "a": TWO[3:], field: "Be kind"}
    assert shown(pair, prompt="q", completion="a") == shown(messages, train_on="last")
    with pytest.raises(ValueError, match="two different system prompts"):
        shown({"messages": messages, field: "Be rude"})


def test_a_system_field_fills_an_empty_system_message():
    empty, full = ([{"role": "system", "content": text}, *TWO] for text in ("", "Be kind"))
    assert shown({"messages": empty, "system": "Be kind"}) == shown(full)


def test_schemas_that_the_system_prompt_spells_out_need_no_template_for_tools():
    messages = [{"role": "system", "content": f"<tools>{TOOLS}</tools>"}, *TWO]
    assert shown({"messages": messages, "tools": TOOLS}) == shown(messages)
    with pytest.raises(ValueError, match="leaves out the schemas"):
        shown({"messages": [messages[0] | {"content": "Be kind"}, *TWO], "tools": TOOLS})


def test_counting_the_steps_of_an_inner_loop_leaves_its_filter_as_it_is():
    loops = "{% for a in 'x' %}{% for b in 'pqr' if b > 'p' and b != 'r' %}{{ b }}"
    template = loops + "{{ '!' if b else '?' }}{% endfor %}{% endfor %}" + TEMPLATE
    assert shown(TWO, chat_template=template) == shown(TWO, chat_template="q!" + TEMPLATE)


def test_the_older_functions_are_tools_and_unprinted_schemas_are_a_bad_record():
    template = "{{ tools | tojson }}" + TEMPLATE
    older = [
        each | {"role": "function"} if each["role"] == "tool" else each for each in tool_chat()
    ]
    record = {"messages": older, "functions": [TOOLS[0]["function"]]}
    newer = {"messages": tool_chat(), "tools": TOOLS}
    assert shown(record, chat_template=template) == shown(newer, chat_template=template)
    for each in (record, newer):
        with pytest.raises(ValueError, match=r"row 2: .*leaves out the schemas"):
            shown(TWO, each)


@pytest.mark.parametrize("flag", [{"train": False}, {"loss": False}, {"masked": True}])
def test_other_flags_for_an_answer_that_is_not_trained_on(flag):
    opposite = {key: not value for key, value in flag.items()}
    messages = [TWO[0], TWO[1] | flag, TWO[2] | flag, TWO[3] | opposite]
    assert shown(messages) == shown(TWO, train_on="last")
    with pytest.raises(ValueError, match="whole or not"):
        shown(chat("Q", [{"type": "text", "text": "A", **flag}]))


def test_other_plain_forms_are_read():
    for part in ({"type": "text", "value": "A"}, {"type": "output_text", "text": "A"}):
        assert shown(chat("Q", [part])) == shown(TWO[:2])
    assert shown({"q": TWO[0], "a": TWO[1]}, prompt="q", completion="a") == shown(TWO[:2])
    empty = dict.fromkeys(["tools", "system", "chat_template_kwargs"], float("nan"))
    assert shown({"messages": TWO, **empty}) == shown(TWO)
    for call in (json.dumps(FUNCTION), f"<tool_call>{json.dumps(FUNCTION)}</tool_call>"):
        (row,) = shown([TWO[0], {"from": "function_call", "value": f"<think>T</think>\n{call}"}])
        assert row.endswith(f"⟦<think>T</think>\n{CALLED}⟧")


@pytest.mark.parametrize("name", ["eos_token", "bos_token"])
def test_a_template_that_prints_a_token_which_the_tokenizer_does_not_name(tmp_path, name):
    small_tokenizer().backend_tokenizer.save(str(tmp_path / "tokenizer.json"))
    template = TEMPLATE.replace("</s>", "{{ " + name + " }}")
    options = {"tokenizer": tmp_path / "tokenizer.json", "chat": "m"}
    with pytest.raises(ValueError, match=f"prints {name}, but"):
        fb.prepare([{"m": TWO}], tmp_path / "out", chat_template=template, **options)
    template = "{% set " + name + ' = "</s>" %}' + template
    corpus = fb.prepare([{"m": TWO}], tmp_path / "out", chat_template=template, **options)
    assert rows_of(corpus) == shown(TWO)


@pytest.mark.parametrize(
    "endless",
    [
        "{% for a in range(100000) %}{% for b in range(100000) -%} {% endfor %}{% endfor %}",
        "{% for a in range(99999) %}{% for b in range(99999) if b < 0 %}{% endfor %}{% endfor %}",
        "{% macro f(n) %}{% for a in 'ab' * 99 if n %}{{ f(n - 1) }}{% endfor %}{% endmacro %}"
        "{{ f(5) if messages[0].content == 'Q' }}",
    ],
)
def test_a_template_that_would_never_end_meets_a_limit(endless, monkeypatch):
    monkeypatch.setattr(templates, "_with_step_limit", templates._with_step_limit.__wrapped__)
    for name in ("_COUNT_STEP", "_FILTER_MACRO"):  # the real limit takes seconds to reach
        monkeypatch.setattr(templates, name, getattr(templates, name).replace("1000000", "9999"))
    with pytest.raises(ValueError, match="limit of 1,000,000 loop steps"):
        shown(TWO, chat_template=endless + TEMPLATE, on_error="skip")


def test_the_templates_own_markers_win_and_must_cover_each_answer():
    template = (
        "{% for m in messages %}{% if m.role == 'user' or m.content == 'B' %}{{ m.content }}</s>"
        "{% else %}{% generation %}<|assistant|>{{ m.content }}</s>{% endgeneration %}{% endif %}"
        "{% endfor %}"
    )
    assert shown(chat("Q", "A"), chat_template=template) == ["Q</s>⟦<|assistant|>A</s>⟧"]
    with pytest.raises(ValueError, match=r"row 1: .*(cannot be placed|does not cover)"):
        shown(TWO, chat_template=template)


@pytest.mark.parametrize("completion", ["a", ["a", "b"]])
def test_a_completion_that_repeats_its_prompt_is_refused(completion):
    with pytest.raises(ValueError, match=r"'a' begins with the prompt's own messages.*chat="):
        shown({"q": TWO[:3], "a": TWO, "b": TWO}, prompt="q", completion=completion)


def test_messages_in_the_prompt_are_not_trained_on():
    assert shown({"q": TWO[:3], "a": TWO[3:]}, prompt="q", completion="a") == shown(
        TWO, train_on="last"
    )


def test_an_empty_answer_and_a_last_question_are_placed():
    assert shown(chat("é", "", "語")) == ["<|user|>é</s><|assistant|>⟦</s>⟧<|user|>語</s>"]


@pytest.mark.parametrize(
    "record",
    [
        {"messages": chat("a</s>b", "A")},
        {"messages": chat("Q", "é<s>")},
        {"messages": calling({"x": "</s>"})},
        {"messages": TWO, "system": "</s>"},
        {"messages": TWO, "tools": [{"name": "</s>"}]},
    ],
)
def test_a_special_token_in_a_chat_stops_the_job_or_is_its_letters(tmp_path, record):
    options = {"chat_template": "{{ tools | tojson }}" + TEMPLATE}
    with pytest.raises(ValueError, match=r"row 2: .*holds the special token"):
        shown(TWO, record, on_error="skip", **options)
    kept = shown(TWO, record, special_tokens="keep", **options)
    options |= {"tokenizer": small_tokenizer(), "chat": "messages", "special_tokens": "text"}
    corpus = fb.prepare([{"messages": TWO}, record], tmp_path, **options)
    assert rows_of(corpus) == kept
    turns = len(record["messages"]) + ("system" in record)
    assert [each for each in corpus.columns["input_ids"][1] if each > 255] == [257] * turns


def test_marker_text_that_is_kept_does_not_move_the_mask():
    question = "x</s><|assistant|>A</s>"
    rows = shown(chat(question, "A"), TWO, chat("A", "A</s><|user|>A"), special_tokens="keep")
    assert rows[0] == f"<|user|>{question}</s><|assistant|>⟦A</s>⟧"
    assert rows[2] == "<|user|>A</s><|assistant|>⟦A</s><|user|>A</s>⟧"


def test_tool_calls_are_trained_on_and_their_results_are_not():
    template = "{% for tool in tools or [] %}{{ tool.function.name }};{% endfor %}" + TEMPLATE
    messages = tool_chat()
    messages[1]["content"] = None
    row = (
        f"weather;<|user|>Rain?</s><|assistant|>⟦{CALLED}⟧<|tool|>sunny</s>"
        "<|assistant|>⟦No rain.</s>⟧<|user|>Thanks!</s><|assistant|>⟦Any time.</s>⟧"
    )
    records = [{"messages": messages, "tools": tools} for tools in (TOOLS, json.dumps(TOOLS))]
    assert shown(*records, chat_template=template) == [row, row]
    with pytest.raises(ValueError, match="must hold JSON schemas"):
        shown({"messages": TWO, "tools": [{"function": "{}"}]})


def test_a_tokenizers_template_for_tools_serves_the_chats_that_have_some(monkeypatch):
    templates = {"default": TEMPLATE, "tool_use": "{{ tools[0].type }}" + TEMPLATE}
    monkeypatch.setattr(small_tokenizer(), "chat_template", templates)
    plain, with_tools = shown(TWO, {"messages": TWO, "tools": TOOLS})
    assert with_tools == f"function{plain}"


def test_sharegpt_is_read_as_roles():
    said = {"system": "S", "human": "Q", "function_call": json.dumps(FUNCTION), "observation": "O"}
    messages = [{"from": key, "value": value} for key, value in (said | {"gpt": "A"}).items()]
    assert shown(messages) == [
        f"<|system|>S</s><|user|>Q</s><|assistant|>⟦{CALLED}⟧<|tool|>O</s><|assistant|>⟦A</s>⟧"
    ]


@pytest.mark.parametrize("content", ["m.content", "m.content | map(attribute='text') | join"])
def test_text_and_parts_give_the_same_row_whichever_the_template_reads(content):
    parts = [{"type": "text", "text": text} for text in "AB"]
    rows = shown(chat("Q", "AB"), chat("Q", parts), chat_template=with_content(content))
    assert rows == ["<|user|>Q</s><|assistant|>⟦AB</s>⟧"] * 2


def test_trimmed_text_and_a_system_message_inside_the_first_turn():
    template = (
        "{% for m in messages if m.role != 'system' %}{% if m.role == 'user' %}[INST] "
        "{{ messages[0].content ~ ' ' if loop.first and messages[0].role == 'system' }}"
        "{{ m.content | trim }} [/INST]"
        "{% else %} {{ m.content | trim }}</s>{% endif %}{% endfor %}"
    )
    messages = [{"role": "system", "content": "S"}, *chat(" Q\n", "\nA ")]
    assert shown(messages, chat_template=template) == ["[INST] S Q [/INST]⟦ A</s>⟧"]


def test_dropped_reasoning_leaves_the_mask_right_and_is_counted():
    template = with_content("m.content if loop.last else m.content.split('</think>')[-1]")
    messages = chat("Q", "<think>one</think>A", "R", "<think>two</think>B")
    with pytest.warns(UserWarning, match=r"^1 chat\(s\) have reasoning that"):
        assert shown(messages, TWO, chat_template=template)[0] == (
            "<|user|>Q</s><|assistant|>⟦A</s>⟧<|user|>R</s><|assistant|>⟦<think>two</think>B</s>⟧"
        )
    assert shown(messages, chat_template=template, train_on="last")[0].count("⟦") == 1
    with pytest.raises(ValueError, match="leaves out the reasoning of its last answer"):
        shown([TWO[0], TWO[1] | {"reasoning_content": "Hm"}])


@pytest.mark.parametrize("role", ["system", "tool"])
def test_a_message_that_the_template_drops_is_a_bad_record(role):
    template = TEMPLATE.replace("in messages", f"in messages if m.role != '{role}'")
    with pytest.raises(ValueError, match=f"row 2: .*leaves out message 2, whose role is '{role}'"):
        shown(TWO, [TWO[0], {"role": role, "content": "S"}, TWO[1]], chat_template=template)


def test_without_end_markers_the_next_header_and_eos_end_the_answers():
    template = TEMPLATE.replace("</s>", "")
    assert shown(TWO, chat_template=template, eos=False)[0].endswith("⟦B⟧")
    assert shown(TWO, chat_template=template) == [
        "<|user|>Q<|assistant|>⟦A<|user|>⟧R<|assistant|>⟦B</s>⟧"
    ]


@pytest.mark.parametrize("end", ["</s>", "</s>\n"])
def test_eos_true_adds_no_second_end(end):
    template = TEMPLATE.replace("</s>", "{{ " + json.dumps(end) + " }}")
    assert shown(TWO, chat_template=template, eos=True) == shown(TWO, chat_template=template)


@pytest.mark.parametrize(
    ("template", "words"),
    [
        (TEMPLATE.replace("in messages", "in messages[-2:]"), "leaves an answer out"),
        (with_content("m.content if m.role == 'user'"), "leaves an answer out"),
        (with_content("m.content[:20]"), "row 1: .*leaves out the answer of message 2"),
        (with_content("m.content | length ~ m.content"), "row 1: .*cannot be placed"),
        (with_content("raise_exception('No.')"), "row 1: the chat template raised .*No."),
        (with_content("m.__class__.__mro__"), "row 1: the chat template raised SecurityError"),
        ("{% for %}", "not valid Jinja"),
    ],
)
def test_a_template_that_gives_no_sure_mask_is_refused(template, words):
    with pytest.raises(ValueError, match=words):
        shown(chat("Q", "A" * 30), chat_template=template)


def test_a_template_that_drops_a_tool_call_is_refused():
    with pytest.raises(ValueError, match=r"row 1: .*leaves out a tool call of message 2"):
        shown(tool_chat(), chat_template=re.sub(r"<call>.*?}}", "", TEMPLATE))


BAD = [
    ([], "has no messages"),
    (None, "is null, not a list of messages"),
    ("hello", "is text, not a list of messages"),
    (["hello"], "message 1 .* is text, not an object"),
    ([*chat("Q"), {"role": "bot", "content": "A"}], "message 2 .* unknown role 'bot'"),
    ([{"from": "bing", "value": "A"}], "unknown role 'bing'"),
    ([{"content": "A"}], "has no role"),
    (chat("Q", None), "message 2 .* null content"),
    (chat("Q", 7), "content that is a number"),
    (chat([{"type": "image"}], "A"), "of type 'image'; only text"),
    (chat("Q"), "nothing to train on"),
    (chat("\ud800", "A"), "lone surrogate"),
    ([{"role": "assistant", "tool_calls": [{"function": {}}]}], "each with a name"),
    (weighted(TWO, 1, 1, 1, 0.5), "message 4 .* the weight 0.5"),
    ([TWO[0], TWO[1] | {"train_detail": [{"begin_offset": 0}]}], "whole or not"),
    (weighted(TWO, 1, 0, 1, 0), "nothing to train on"),
    (calling('{"x": '), "call of 'f' that are no JSON object"),
    ([{"role": "user", "tool_calls": [CALL]}], "its role is 'user'"),
    (chat("Q", json.loads("[" * 200 + "]" * 200)), "nested more than"),
]


@pytest.mark.parametrize(("messages", "words"), BAD)
def test_a_bad_chat_is_named_with_its_file_and_line(tmp_path, messages, words):
    path, options = tmp_path / "a.jsonl", {"tokenizer": small_tokenizer(), "chat": "m"}
    path.write_text("".join(json.dumps({"m": m}) + "\n" for m in [*[TWO] * 6, messages, TWO]))
    with pytest.raises(ValueError, match=f"a.jsonl, line 7: .*{words}.*on_error"):
        fb.prepare(path, tmp_path / "out", shard_bytes=500, **options)
    with pytest.warns(UserWarning, match="skipped 1 bad"):
        corpus = fb.prepare(path, tmp_path / "out", shard_bytes=500, on_error="skip", **options)
    assert len(corpus) == 7
    assert [(bad["file"], bad["line"]) for bad in corpus.skipped] == [(str(path), 7)]


def test_skipping_is_not_advised_where_every_chat_is_bad():
    with pytest.raises(ValueError, match=r"row 1: .* not a list of messages$"):
        shown({"messages": "a"}, {"messages": "b"})
    with pytest.raises(ValueError, match="every record is bad"):
        shown([], [], on_error="skip")


def test_parquet_pandas_datasets_and_csv_give_the_rows_of_json(tmp_path):
    import datasets

    records = [{"messages": TWO, "tools": None}, {"messages": tool_chat(), "tools": TOOLS}]
    table, template = pa.Table.from_pylist(records), "{{ tools | tojson }}" + TEMPLATE
    parquet.write_table(table, tmp_path / "a.parquet")
    cells = [{key: json.dumps(value) if value else "" for key, value in r.items()} for r in records]
    pa.Table.from_pylist(cells).to_pandas().to_csv(tmp_path / "a.csv")
    expected = shown(*records, chat_template=template)
    options = {"tokenizer": small_tokenizer(), "chat": "messages", "chat_template": template}
    files = [tmp_path / "a.parquet", tmp_path / "a.csv"]
    for source in (*files, table, table.to_pandas(), datasets.Dataset(table)):
        assert rows_of(fb.prepare(source, tmp_path / "out", overwrite=True, **options)) == expected


def test_a_template_may_be_a_file_or_come_with_a_tokenizers_folder(tmp_path):
    small_tokenizer().save_pretrained(tmp_path / "model")
    (tmp_path / "t.jinja").write_text("é{{ bos_token }}" + TEMPLATE, "utf-8-sig")
    options = {"tokenizer": tmp_path / "model", "chat": "m"}
    (row,) = rows_of(fb.prepare([{"m": TWO}], tmp_path / "a", **options))
    assert [row] == shown(TWO)
    corpus = fb.prepare([{"m": TWO}], tmp_path / "b", chat_template=tmp_path / "t.jinja", **options)
    assert rows_of(corpus) == [f"é<s>{row}"]


def test_the_date_is_printed_as_transformers_prints_it():
    pattern = "%d %b %Y, %-m 100%%d"
    before = datetime.now().strftime(pattern)
    (row,) = shown(TWO, chat_template="{{ strftime_now('" + pattern + "') }}" + TEMPLATE)
    assert row.partition("<")[0] in (before, datetime.now().strftime(pattern))
