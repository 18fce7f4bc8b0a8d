"""A chat's text is predicted only where rendering would give that very text."""

import random
from datetime import datetime

import pytest

from fastbatch.preparing.chats.outlines import outline
from fastbatch.preparing.chats.template import Template, TemplateTraits
from fastbatch.preparing.chats.turns import Turns
from tests.preparing.chats.chatting import TEMPLATE, chat, shown, small_tokenizer, trl_templates

pytestmark = [pytest.mark.frameworks, pytest.mark.filterwarnings("ignore:.*chat")]

# Each treats the content "odd" otherwise than it does a placeholder.
LOOKS = [
    "'!' if 'od' in m.content",
    "'!' if m.content in 'odd one'",
    "'!' if m.content in ['odd']",
    "'!' if m.content == 'odd'",
    "'!' if 'odd' == m.content",
    "'!' if m.content > 'o'",
    "'!' if m.content is eq('odd')",
    "'!' if m.content.startswith('o')",
    "'!' if m.content.endswith(('d', 'e'))",
    "'!' if m.content[0] == 'o'",
    "'!' if m.content[:2] == 'od'",
    "'!' if m.content | length == 3",
    "'!' if m.content | first == 'o'",
    "'!' if m.content.strip('o') == 'dd'",
    "'!' if m.content | upper == 'ODD'",
    "'!' if '-o' in '-' ~ m.content",
    "'!' if 'odd' in m | tojson",
    "'!' if 'odd' in m.values()",
    "'!' if 'odd' in messages | map(attribute='content')",
    "'!' if messages | selectattr('content', 'eq', 'odd') | list",
    "'!' if messages | selectattr('role') | join(attribute='content') == 'oddodd'",
    "'!' if m == {'role': 'user', 'content': 'odd'}",
    "'!' if m.content == messages[0].content and not loop.first",
    "'!' if not loop.changed(m.content)",
    "{'odd': '!'}[m.content]",
    "{'odd': '!'}.get(m.content, '')",
    "'!' if {m.content: 1}.odd",
    "'!' if has_d(m.content)",
    "'!' if namespace([[m.content, 1]]).odd",
    "'!' if third(*m.content) == 'd'",
    "'!' if begins(m.content)",
]
MACRO = (
    "{% macro has_d(text) %}{% for c in text %}{{ 1 if c == 'd' }}{% endfor %}{% endmacro %}"
    "{% macro third() %}{{ varargs[2] }}{% endmacro %}"
    "{% macro begins() %}{% endmacro %}{% set begins = 'odd one'.startswith %}"
)


def layout_of(source):
    return TemplateTraits(Template(source, small_tokenizer().special_tokens_map, datetime.now()))


@pytest.mark.parametrize("look", LOOKS)
def test_a_look_at_the_content_is_noticed(look):
    template, messages = (
        MACRO + TEMPLATE.replace("<|{{", "{{ " + look + " }}<|{{"),
        chat("odd", "odd"),
    )
    text = small_tokenizer().apply_chat_template(messages, chat_template=template, tokenize=False)
    assert "!" in text
    known = outline(layout_of(template), ("user", "assistant"), (1,))
    assert known is None or known.predict(["odd", "odd"]) is None


@pytest.mark.parametrize(
    "content",
    [
        "{{ m.content | tojson }}",
        "{{ [m.content] }}",
        "{{ '' | safe + m.content }}",
        "{{ '%r' % m.content }}",
        "{{ m.content | replace('&', 'and') }}",
        "{% autoescape true %}{{ m.content }}{% endautoescape %}",
        "{% filter replace('&', 'and') %}{{ m.content }}{% endfilter %}",
        "{% set text | e %}{{ m.content }}{% endset %}{{ text }}",
        "{% for key in m %}{{ m[key] }}{% endfor %}",
    ],
)
def test_rewritten_content_is_rendered(content):
    template = TEMPLATE.replace("{{ m.content }}", content)
    messages = [dict(reversed(each.items())) for each in chat("a & \\b", "c & \\d")]
    text = small_tokenizer().apply_chat_template(messages, chat_template=template, tokenize=False)
    assert shown(messages, chat_template=template, train_on="all") == [f"⟦{text}⟧"]


def test_predictions_under_real_templates_are_the_renderings_and_their_turns():
    pieces = ["a", "a", "b c", " ", "\n", "é", "'\"\\", "<&>", "{{ x }}", "%s", "/nothink", "user"]
    pieces += [
        "<think>",
        "</think>",
        "<tool_response>",
        "</tool_response>",
        "<|im_end|>",
        "<image>",
    ]
    draw, roles, predicted = random.Random(0), ("user", "assistant") * 2, set()
    originals = {name: s for name, s in trl_templates().items() if not name.endswith("_training")}
    for name, source in originals.items():
        layout = layout_of(source)
        known = outline(layout, roles, (1, 3))
        for _ in range(12):
            contents = ["".join(draw.choices(pieces, k=draw.randint(1, 2))) for _ in roles]
            prediction = known.predict(contents)
            if prediction and not (layout.prefill and layout.prefill in "".join(contents)):
                messages = list(map(layout.adapt, chat(*contents)))
                text = layout.template.render(messages, None).text
                spans = Turns(layout, messages, None, text).spans((1, 3))
                assert prediction == (text, spans), name
                predicted.add(name)
    assert predicted >= {"smollm2", "llama3_1", "qwen2_5", "qwen3", "gemma3", "gptoss", "phi4"}
    assert len(predicted) > 0.75 * len(originals)
