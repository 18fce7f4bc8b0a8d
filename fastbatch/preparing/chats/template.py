"""A chat template: rendering it, finding each message in its text, and probing how it behaves.

A template is foreign code, so transformers renders it in its sandbox.

Searching for a message's text would also find it where another message quotes it. So the chat is
rendered once more with numbered marks in its messages. If that rendering without the marks is the
real one, the marks changed nothing, and their places are exact.
"""

import contextlib
import functools
import json
import os
import re
import threading
from datetime import datetime
from typing import Any, NamedTuple

from fastbatch.preparing.chats.messages import (
    Message,
    Tools,
    function_of,
    text_of,
    with_function,
    with_parsed_arguments,
)
from fastbatch.preparing.readers.masks import BadRecord, CharRange
from fastbatch.store.vocabulary import MARKER
from fastbatch.system.extras import require

_GENERATION = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
_TIME_CODE = re.compile(r"%-?[A-Za-z]")
# Only plain data can be passed into the sandbox, so this macro takes the place of the clock.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% for piece in format.split('%%') %}"
    "{% set now = namespace(text=piece) %}{% for code, value in fixed_time.items() %}"
    "{% set now.text = now.text.replace(code, value) %}{% endfor %}"
    "{{ now.text }}{{ '' if loop.last else '%' }}{% endfor %}{% endmacro %}\n"
)
MAX_LOOP_STEPS = 1_000_000
_TOO_MANY_STEPS = f"takes more than the limit of {MAX_LOOP_STEPS:,} loop steps for one chat"
_COUNTER = "{% set fastbatch_steps = namespace(count=0) %}\n"
# This goes before the end of a tag, which then ends `endif` and so strips the same whitespace.
_COUNT_STEP = (
    " %}{% set fastbatch_steps.count = fastbatch_steps.count + 1 %}"
    f"{{% if fastbatch_steps.count > {MAX_LOOP_STEPS} %}}"
    f"{{{{ raise_exception('{_TOO_MANY_STEPS}') }}}}{{% endif "
)
# A loop's `if` may reject every item, so it counts too, by a macro whose empty result is false.
_FILTER_MACRO = "{% macro fastbatch_step()" + _COUNT_STEP + "%}{% endmacro %}\n"
_COUNT_IN_FILTER = " fastbatch_step() or "
# transformers 4 tracks `{% generation %}` in one object that all threads share.
_GENERATION_LOCK = threading.Lock()


class Rendering(NamedTuple):
    text: str
    generated: list[CharRange]  # the assistant's text; `render` fills it from `{% generation %}`


class Template:
    """`variables` are the special tokens, such as `eos_token`. `now` is the time that it prints."""

    def __init__(self, source: str, variables: dict[str, Any], now: datetime) -> None:
        self.source, self.variables = _with_step_limit(source), variables
        self.has_generation = bool(_GENERATION.search(source))
        if "strftime_now" in source:
            codes = sorted(set(_TIME_CODE.findall(source)))
            self.source = _FIXED_CLOCK + self.source
            self.variables = variables | {"fixed_time": {c: now.strftime(c) for c in codes}}

    def render(self, messages: list[Message], tools: Tools, prompt: bool = False) -> Rendering:
        """As `apply_chat_template` does, where `prompt` is its `add_generation_prompt`."""
        try:
            (text,), generated = self._render([messages], tools, prompt)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # a template can fail in any way that Python can
            if str(error) == _TOO_MANY_STEPS:  # no bad record, since each would take as long
                raise ValueError(
                    f"the chat template {error}; pass another chat_template="
                ) from None
            raise BadRecord(f"the chat template raised {type(error).__name__}: {error}") from None
        return Rendering(text, generated[0] if generated else [])

    def _render(self, chats: list[list[Message]], tools: Tools, prompt: bool) -> Any:
        templates = require("transformers.utils.chat_template_utils", "chat")
        with _GENERATION_LOCK if self.has_generation else contextlib.nullcontext():
            return templates.render_jinja_template(
                chats,
                tools=tools,
                chat_template=self.source,
                return_assistant_tokens_mask=self.has_generation,
                add_generation_prompt=prompt,
                **self.variables,
            )


def _parse(source: str) -> Any:
    """The syntax tree of a template, with the tags that transformers adds to Jinja."""
    jinja2 = require("jinja2", "chat")
    templates = require("transformers.utils.chat_template_utils", "chat")
    try:
        return templates._compile_jinja_template(source).environment.parse(source)
    except jinja2.TemplateSyntaxError as error:
        raise ValueError(f"the chat template is not valid Jinja: {error.message}") from None


def variables_of(source: str) -> set[str]:
    """The variables that a template reads and does not set."""
    tree = _parse(source)
    return set(require("jinja2.meta", "chat").find_undeclared_variables(tree))


@functools.lru_cache(maxsize=4)
def _with_step_limit(source: str) -> str:
    """The template, counting each call of a macro and each step of a loop inside a loop or macro.

    An outermost loop ends soon enough, and is all that most chats run, so it is not slowed.
    """
    _parse(source)
    pieces, depth, tag = [_COUNTER], 0, ""
    for _, kind, text in (
        require("jinja2", "chat").Environment(keep_trailing_newline=True).lex(source)
    ):
        if kind.endswith("_begin") and text[2:3] == "-":
            pieces.append(" ")  # for the stripped whitespace, which may have parted two braces
        if kind in ("block_begin", "variable_begin"):
            tag = "" if kind == "block_begin" else "print"
        elif kind == "name" and (tag, text) == ("for", "if") and depth and pieces[-1] != ".":
            pieces[0] = _COUNTER + _FILTER_MACRO
            text += _COUNT_IN_FILTER
        elif kind == "name":
            tag = tag or text
        elif kind == "block_end" and tag in ("for", "macro"):
            if depth or tag == "macro":
                pieces.append(_COUNT_STEP)
            depth += 1
        elif kind == "block_end" and tag in ("endfor", "endmacro"):
            depth -= 1
        pieces.append(text)
    return "".join(pieces)


# Letters and digits, which no template escapes or trims.
_MARK = re.compile(r"qzxj(\d+)x(\d+)jxzq")


class Mark(NamedTuple):
    message: int  # its position in the chat
    number: int  # among that message's marks

    def __str__(self) -> str:
        return f"qzxj{self.message}x{self.number}jxzq"


class Marked(NamedTuple):
    message: Message
    texts: list[Mark]
    calls: list[Mark]  # one at the end of each tool call's name


class Located(NamedTuple):
    """A rendering from which the marks were taken out."""

    text: str
    generated: list[CharRange]
    places: dict[Mark, int]  # of each mark's first appearance, in the order of the text


def mark(message: Message, position: int, at_edges: bool = True) -> Marked:
    """Marks the end of an answer's text, and both ends of any other, inside their whitespace.

    The start of an answer is left alone, because templates look there for its reasoning. Some also
    look at the ends of other messages; without `at_edges`, those get one mark in the middle.
    """
    marks: list[Mark] = []
    is_answer, calls = message["role"] == "assistant", message.get("tool_calls")

    def new_mark() -> Mark:
        marks.append(Mark(position, len(marks)))
        return marks[-1]

    def mark_text(text: str) -> str:
        start, stop = len(text) - len(text.lstrip()), len(text.rstrip())
        if not stop:  # a template may well test whether these are blank
            is_left = calls or not at_edges or message["role"] == "system"
            return text if is_left else f"{text}{new_mark()}"
        if is_answer or not at_edges:
            cut = stop if is_answer else (start + stop) // 2
            return f"{text[:cut]}{new_mark()}{text[cut:]}"
        return f"{text[:start]}{new_mark()}{text[start:stop]}{new_mark()}{text[stop:]}"

    def mark_call(call: dict[str, Any]) -> dict[str, Any]:
        function = function_of(call)
        return with_function(call, function | {"name": f"{function['name']}{new_mark()}"})

    marked, content = dict(message), message.get("content")
    if isinstance(content, str):
        marked["content"] = mark_text(content)
    elif content:
        marked["content"] = [part | {"text": mark_text(part["text"])} for part in content]
    in_texts = len(marks)
    if calls:
        marked["tool_calls"] = [mark_call(call) for call in calls]
    return Marked(marked, marks[:in_texts], marks[in_texts:])


def find_marks(rendering: Rendering) -> Located:
    matches = list(_MARK.finditer(rendering.text))
    places: dict[Mark, int] = {}
    removed = 0
    for match in matches:
        places.setdefault(Mark(int(match[1]), int(match[2])), match.start() - removed)
        removed += len(match[0])

    def without_marks(place: int) -> int:
        return place - sum(len(match[0]) for match in matches if match.start() < place)

    generated = [(without_marks(start), without_marks(stop)) for start, stop in rendering.generated]
    return Located(_MARK.sub("", rendering.text), generated, places)


_FIRST_MARKER = re.compile(rf"\s*(?:{MARKER.pattern})\n*")
_UNFINISHED = re.compile(r"(?:<[^<>\s]{0,64}|\[[^\[\]\s]{0,64}|\w{1,64})\Z")
ANY_TOOLS = [{"type": "function", "function": {"name": "f", "description": "", "parameters": {}}}]
_WORD = "probe"
_ROLES = ("user", "assistant", "user", "assistant")


class TemplateTraits:
    """How a template behaves, learnt once by rendering a few small chats.

    `tools` are passed with those chats, for a template that fails without any.

    Attributes:
        prefill: The end of the generation prompt that a plain answer does not follow, as `<think>`.
        trailer: A generation prompt that the template adds even if it is not asked for one.
        inner_end: What ends an answer inside a chat, if another marker ends the last one.
        ends_answers: Whether anything but whitespace follows the last answer.
        ends_at_header: Whether the marker that opens the next turn is all that ends an answer.
        prints_tools: Whether the tools' schemas change the text.
    """

    def __init__(self, template: Template, tools: Tools = None) -> None:
        self.template, self._tools = template, tools
        self.prefill = self.trailer = self.inner_end = ""
        self.ends_answers, self.ends_at_header = True, False
        as_text, as_parts = self._keeps_answers(_WORD), self._keeps_answers(_as_parts(_WORD))
        if as_text is False and not as_parts:
            raise ValueError(
                "the chat template leaves an answer out of the chat, so that it cannot be trained "
                "on; pass another as chat_template="
            )
        self._takes_text, self._takes_parts = bool(as_text or not as_parts), bool(as_parts)
        chat = [self.placeholder(role) for role in _ROLES]
        with_tools = self._try(chat, ANY_TOOLS)
        self.prints_tools = with_tools is None or with_tools != self._try(chat, None)
        self._takes_json = self._reads_json_arguments()
        with contextlib.suppress(BadRecord, KeyError):  # it may insist on chats of another form
            self._probe(chat)

    def adapt(self, message: Message) -> Message:
        """The message with its content and its calls' arguments in the form the template reads."""
        if message.get("tool_calls") and not self._takes_json:
            message = message | {"tool_calls": [*map(with_parsed_arguments, message["tool_calls"])]}
        content = message.get("content")
        if isinstance(content, str) and not self._takes_text:
            return message | {"content": _as_parts(content)}
        if isinstance(content, list) and not self._takes_parts:
            return message | {"content": text_of(message)}
        return message

    def placeholder(self, role: str, text: str = _WORD) -> Message:
        return self.adapt({"role": role, "content": text})

    def _find(self, messages: list[Message], prompt: bool = False) -> Located:
        marked = [mark(message, position).message for position, message in enumerate(messages)]
        return find_marks(self.template.render(marked, self._tools, prompt))

    def _keeps_answers(self, content: object) -> bool | None:
        """None if the template cannot render such content."""
        try:
            found = self._find([{"role": role, "content": content} for role in _ROLES])
        except BadRecord:
            return None
        if f"'{_WORD}'" in found.text or f'"{_WORD}"' in found.text:  # it printed the list itself
            return None
        return Mark(1, 0) in found.places and Mark(3, 0) in found.places

    def _try(self, messages: list[Message], tools: Tools) -> str | None:
        with contextlib.suppress(BadRecord):
            return self.template.render(messages, tools).text
        return None

    def _reads_json_arguments(self) -> bool:
        """Most templates quote or refuse the JSON text that OpenAI's format has for arguments."""

        def called(arguments: object) -> str | None:
            function = {"name": "f", "arguments": arguments}
            call = {"type": "function", "id": "123456789", "function": function}
            answer = self.placeholder("assistant", "") | {"tool_calls": [call]}
            return self._try([self.placeholder("user"), answer], self._tools)

        as_object, as_json = called({"x": _WORD}), called(json.dumps({"x": _WORD}))
        return as_json is not None and as_object in (None, as_json)

    def _probe(self, chat: list[Message]) -> None:
        question_end, answer_end, next_question = Mark(0, 1), Mark(1, 0), Mark(2, 0)
        asked, answered, whole = self._find(chat[:1], True), self._find(chat[:2]), self._find(chat)
        prompt = asked.text[asked.places[question_end] :]
        opening = whole.text[whole.places[question_end] : whole.places[answer_end] - len(_WORD)]
        self.prefill = prompt[shared_length(prompt, opening, 0) :]
        closing = answered.text[answered.places[answer_end] :]
        if asked.text == self._find(chat[:1]).text:
            questions_marker = _FIRST_MARKER.match(opening)
            header = opening[questions_marker.end() if questions_marker else 0 :]
            if header.strip() and closing.endswith(header):
                self.trailer, closing = header, closing.removesuffix(header)
        self.ends_answers = bool(closing.strip())
        between = whole.text[whole.places[answer_end] : whole.places[next_question]]
        self.ends_at_header = not self.ends_answers and bool(MARKER.match(between))
        first = _FIRST_MARKER.match(between)
        ends_differ = (
            self.ends_answers and not between[: shared_length(closing, between, 0)].strip()
        )
        if ends_differ and first and between[first.end() :].strip():  # or it is the next header
            self.inner_end = first[0]


def shared_length(expected: str, text: str, start: int) -> int:
    """How much of `expected` stands at `start` in `text`, in whole words and markers."""
    if text.startswith(expected, start):
        return len(expected)
    shared = os.path.commonprefix([expected, text[start : start + len(expected)]])  # noqa: RUF071
    unfinished = _UNFINISHED.search(shared)
    return unfinished.start() if unfinished else len(shared)


def _as_parts(text: str) -> list[dict[str, str]]:
    return [{"type": "text", "text": text}]
