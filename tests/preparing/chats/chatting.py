"""What the tests of chats share."""

import functools
import importlib.metadata
import itertools
import json
import tempfile

import fastbatch as fb
from tests.preparing.tokenizers.families import ALPHABET, added, define

TEMPLATE = (
    "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}"
    "{% for call in m.tool_calls or [] %}<call>{{ call.function | tojson }}{% endfor %}</s>"
    "{% endfor %}{% if add_generation_prompt %}<|assistant|>{% endif %}"
)
FUNCTION = {"name": "weather", "arguments": {"city": "Paris"}}
CALL = {"type": "function", "id": "abcdefghi", "function": FUNCTION}
CITY = {"city": {"type": "string", "description": "Where"}}
SCHEMA = {"type": "object", "properties": CITY, "required": ["city"]}
TOOLS = [
    {
        "type": "function",
        "function": {"name": "weather", "description": "Sky", "parameters": SCHEMA},
    }
]


def chat(*contents):
    """The user and the assistant take turns."""
    roles = itertools.cycle(["user", "assistant"])
    return [{"role": role, "content": content} for role, content in zip(roles, contents)]


def tool_chat():
    return [
        *chat("Rain?"),
        {"role": "assistant", "content": "", "tool_calls": [CALL]},
        {"role": "tool", "name": "weather", "tool_call_id": CALL["id"], "content": "sunny"},
        {"role": "assistant", "content": "No rain."},
        *chat("Thanks!", "Any time."),
    ]


@functools.cache
def small_tokenizer():
    """A loaded tokenizer with a token for each byte, so that a mask shows every character."""
    from tokenizers import Tokenizer
    from transformers import PreTrainedTokenizerFast

    vocabulary = {token: number for number, token in enumerate(ALPHABET)}
    markers = [added(256, "<s>"), added(257, "</s>")]
    definition = define({"vocab": vocabulary, "merges": []}, added_tokens=markers)
    return PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer.from_str(json.dumps(definition)),
        bos_token="<s>",
        eos_token="</s>",
        chat_template=TEMPLATE,
    )


def bracketed(ids, mask, decode):
    """A row as text, with what is trained on in brackets."""
    runs = itertools.groupby(zip(ids, mask, strict=True), lambda pair: bool(pair[1]))
    texts = ((trained, decode([each for each, _ in run])) for trained, run in runs)
    return "".join(f"⟦{text}⟧" if trained else text for trained, text in texts)


def rows_of(corpus, decode=None):
    ids, masks = (corpus.columns[name].tolist() for name in ("input_ids", "loss_mask"))
    return [bracketed(*row, decode or small_tokenizer().decode) for row in zip(ids, masks)]


def shown(*records, **options):
    """The rows that `prepare` makes of these records, or of these lists of messages."""
    records = [each if isinstance(each, dict) else {"messages": each} for each in records]
    if "prompt" not in options:
        options = {"chat": "messages", **options}
    with tempfile.TemporaryDirectory() as out:
        return rows_of(fb.prepare(records, out, tokenizer=small_tokenizer(), **options))


@functools.cache
def trl_templates():
    """By name. One whose name ends in `_training` is the twin, with markers, of that without."""
    folder = importlib.metadata.distribution("trl").locate_file("trl/chat_templates")
    return {path.stem: path.read_text("utf-8") for path in sorted(folder.glob("*.jinja"))}
