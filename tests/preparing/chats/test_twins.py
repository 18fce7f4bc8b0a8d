"""Masks under real templates, against those of TRL's twins, which have `{% generation %}`."""

import contextlib
import functools
import re
from collections import Counter

import pytest

from tests.preparing.chats.chatting import (
    TOOLS,
    bracketed,
    chat,
    shown,
    small_tokenizer,
    tool_chat,
    trl_templates,
)

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore:.*have reasoning")]

PLAIN = chat("Two and two?", "Four.", "And three?", "Seven.", "Sure?", "Quite.")
AS_RENDERED = {"eos": False, "special_tokens": "keep"}
_TRAINED = re.compile("⟦(.*?)⟧", re.DOTALL)


def as_parts(messages):
    return [each | {"content": [{"type": "text", "text": each["content"]}]} for each in messages]


def by_transformers(template, messages, tools=None):
    """The row in brackets, or None if the template cannot render the chat."""
    tokenizer = small_tokenizer()
    for form in (messages, as_parts(messages)):
        with contextlib.suppress(Exception):  # whatever the template raises
            row = tokenizer.apply_chat_template(
                form,
                tools=tools,
                chat_template=template,
                return_dict=True,
                return_assistant_tokens_mask=True,
            )
            text = bracketed(row["input_ids"], row["assistant_masks"], tokenizer.decode)
            if messages[-1]["content"].strip()[-4:] in text:
                return text
    return None


def unbracketed(row):
    return row and re.sub("[⟦⟧]", "", row)


def spans_of(row):
    matches = enumerate(_TRAINED.finditer(row))
    return [(match.start() - 2 * n, match.end() - 2 * n - 2) for n, match in matches]


@functools.cache
def twin_of(name):
    """None unless the template has no markers, and a twin that renders as it does."""
    template, twin = trl_templates()[name], trl_templates().get(f"{name}_training")
    if not twin or re.search(r"\{%-?\s*generation", template):
        return None
    text = unbracketed(by_transformers(template, PLAIN))
    return twin if text and text == unbracketed(by_transformers(twin, PLAIN)) else None


def records_for(twin):
    """Chats that could mislead a search, among them one that holds this template's own markers."""
    row = by_transformers(twin, PLAIN)
    turn = unbracketed(row[row.index("And three?") : row.index("Sure?")])
    chats = {
        "plain": PLAIN,
        "system": [{"role": "system", "content": "Four. Seven."}, *PLAIN],
        "quoted": chat("Say Four.", "Four.", "Four.", "Four.", "Is it Four. or no?", "no"),
        "markers": chat(turn, "Seven.", "Again?", turn.replace("think>", "x>") + "Done."),
        "spaces": chat(" Q é\n", "\n A 語 \n", " R ", " B b\n"),
        "reasoning": [
            each | {"reasoning_content": "Hm."} if n % 2 else each for n, each in enumerate(PLAIN)
        ],
        "think": chat(
            "Q", "<think>\none\n</think>\n\nFour.", "R", "<think>\ntwo\n</think>\n\nFive."
        ),
    }
    records = {name: {"messages": messages} for name, messages in chats.items()}
    return records | {"tools": {"messages": tool_chat(), "tools": TOOLS}}


def cases_of(template, twin):
    """The records that both render alike, each with the twin's row."""
    for case, record in records_for(twin).items():
        # A template that drops the last reasoning refuses the chat, as test_conversations shows.
        last = {"reasoning": "Hm.", "think": "\ntwo"}.get(case)
        if last and last not in (by_transformers(template, **record) or last):
            record["messages"][-1] = {"role": "assistant", "content": "Five."}
        expected, own = (by_transformers(each, **record) for each in (twin, template))
        alike = expected and unbracketed(own) == unbracketed(expected)
        # A template without tool calls refuses such a chat, as test_conversations shows.
        if alike and (case != "tools" or "Paris" in own):
            yield case, record, expected


def test_every_mask_is_right():
    right, equal = Counter(), Counter()
    for name, template in trl_templates().items():
        if not (twin := twin_of(name)):
            continue
        cases, records, twins_rows = zip(*cases_of(template, twin))
        rows = shown(*records, chat_template=template, **AS_RENDERED)
        for case, row, expected in zip(cases, rows, twins_rows, strict=True):
            text = unbracketed(row)
            assert text == unbracketed(expected), (name, case)
            for ours, theirs in zip(spans_of(row), spans_of(expected), strict=True):
                # Twins differ in whether the tags of an empty reasoning belong to the prompt.
                between = text[slice(*sorted([ours[0], theirs[0]]))]
                assert not re.sub(r"</?think>|\n", "", between), (name, case)
                assert ours[1] == theirs[1], (name, case)
            right[case] += 1
            equal[case] += row == expected
    for case in ("plain", "quoted", "markers", "spaces"):
        assert right[case] >= 63 and equal[case] >= 58, case
    assert right["system"] >= 58 and right["think"] >= 58 and right["tools"] >= 25


@pytest.mark.parametrize("name", ["qwen3", "gptoss", "qwen3_training", "gemma3_training"])
def test_a_weight_of_0_takes_one_turn_out_of_the_mask(name):
    skipping = [each | {"weight": int(n != 3)} for n, each in enumerate(PLAIN)]
    whole, part = map(spans_of, shown(PLAIN, skipping, chat_template=trl_templates()[name]))
    assert part == [whole[0], whole[2]]


def test_templates_without_such_a_twin_train_on_the_answers_and_on_no_question():
    for name, template in trl_templates().items():
        if name.endswith("_training") or twin_of(name):
            continue
        (row,) = shown(PLAIN, chat_template=template, **AS_RENDERED)
        assert unbracketed(row) == unbracketed(by_transformers(template, PLAIN)), name
        for trained, answer in zip(_TRAINED.findall(row), PLAIN[1::2], strict=True):
            assert [each for each in PLAIN if each["content"] in trained] == [answer], name
