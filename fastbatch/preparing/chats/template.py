"""A chat template, rendered by transformers in its sandbox, since a template is foreign code."""

import contextlib
import re
import threading
from datetime import datetime
from typing import Any, NamedTuple

from fastbatch.preparing.chats.messages import BadRecord, Message, Tools
from fastbatch.system.extras import require

Span = tuple[int, int]  # of characters: a start and a stop

_GENERATION = re.compile(r"\{%[-+]?\s*generation\s*[-+]?%\}")
_TIME_CODE = re.compile(r"%-?[A-Za-z]")
# Only plain data can be passed into the sandbox, so this macro takes the place of the clock.
_FIXED_CLOCK = (
    "{% macro strftime_now(format) %}{% for piece in format.split('%%') %}"
    "{% set now = namespace(text=piece) %}{% for code, value in fixed_time.items() %}"
    "{% set now.text = now.text.replace(code, value) %}{% endfor %}"
    "{{ now.text }}{{ '' if loop.last else '%' }}{% endfor %}{% endmacro %}\n"
)
# transformers 4 follows `{% generation %}` in one object for all threads.
_FOLLOWING = threading.Lock()


class Rendering(NamedTuple):
    text: str
    generated: list[Span]  # the assistant's part: from `render`, that of `{% generation %}`


class Template:
    """`variables` are the special tokens, such as `eos_token`. `now` is the time that it prints."""

    def __init__(self, source: str, variables: dict[str, Any], now: datetime) -> None:
        self.source, self.variables = source, variables
        self.has_generation = bool(_GENERATION.search(source))
        if "strftime_now" in source:
            codes = sorted(set(_TIME_CODE.findall(source)))
            self.source = _FIXED_CLOCK + source
            self.variables = variables | {"fixed_time": {c: now.strftime(c) for c in codes}}

    def check_syntax(self) -> None:
        jinja2 = require("jinja2", "chat")
        try:
            self._render([], None, False)
        except jinja2.TemplateSyntaxError as error:
            raise ValueError(f"the chat template is not valid Jinja: {error.message}") from None

    def render(self, messages: list[Message], tools: Tools, prompt: bool = False) -> Rendering:
        """As `apply_chat_template` does, where `prompt` is its `add_generation_prompt`."""
        try:
            (text,), generated = self._render([messages], tools, prompt)
        except (ImportError, MemoryError):
            raise
        except Exception as error:  # a template can fail in any way that Python can
            raise BadRecord(f"the chat template raised {type(error).__name__}: {error}") from None
        return Rendering(text, generated[0] if generated else [])

    def _render(self, chats: list[list[Message]], tools: Tools, prompt: bool) -> Any:
        templates = require("transformers.utils.chat_template_utils", "chat")
        with _FOLLOWING if self.has_generation else contextlib.nullcontext():
            return templates.render_jinja_template(
                chats,
                tools=tools,
                chat_template=self.source,
                return_assistant_tokens_mask=self.has_generation,
                add_generation_prompt=prompt,
                **self.variables,
            )
