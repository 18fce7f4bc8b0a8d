"""Which characters of a rendered chat are the assistant's own.

A turn starts after its generation prompt, and stops where it would if it ended the chat. Both are
read from short renderings around the turn, and compared with the real text from the nearest mark
on. Rendering each prefix of the chat would be wrong: templates render a turn differently once
another follows it.
"""

import bisect
import contextlib
import re

from fastbatch.preparing.chats.messages import Message, Tools, text_of
from fastbatch.preparing.chats.template import (
    Located,
    Mark,
    TemplateTraits,
    find_marks,
    mark,
    shared_length,
)
from fastbatch.preparing.readers.masks import BadRecord, CharRange
from fastbatch.store.vocabulary import MARKER

Positions = tuple[int, ...]  # of messages in a chat

_ADVICE = "pass a chat_template= that has {% generation %}"


class Turns:
    """The turns of `messages`, whose rendering is `text`.

    Attributes:
        drops_text: Whether the template left out some text, though no answer.
    """

    def __init__(
        self, traits: TemplateTraits, messages: list[Message], tools: Tools, text: str
    ) -> None:
        self._traits, self._tools, self._text = traits, tools, text
        self._roles = [message["role"] for message in messages]
        self._answers = [n for n, role in enumerate(self._roles) if role == "assistant"]
        for at_edges in (True, False):
            self._marked = [mark(message, n, at_edges) for n, message in enumerate(messages)]
            self._messages = [marked.message for marked in self._marked]
            self._found = self._find(self._messages)
            if self._found.text == text:
                break
        self._places = self._found.places
        self._marks, self._sorted_places = list(self._places), list(self._places.values())
        self.drops_text = any(map(self.drops_text_of, range(len(messages))))
        for turn in self._answers:
            self._check_kept(turn)

    def drops_text_of(self, turn: int) -> bool:
        return any(each not in self._places for each in self._marked[turn].texts)

    def check_all_kept(self, messages: list[Message]) -> None:
        """An answer must not be trained on without what it answers."""
        for turn, (message, marked) in enumerate(zip(messages, self._marked)):
            is_kept = not marked.texts or any(each in self._places for each in marked.texts)
            if not is_kept and turn not in self._answers and text_of(message).strip():
                raise BadRecord(
                    f"the chat template leaves out message {turn + 1}, whose role is "
                    f"{message['role']!r}; pass another chat_template=, or move or remove the "
                    "message with transform="
                )

    def spans(self, trained: Positions) -> list[CharRange]:
        """Where those answers are in the text."""
        if self._found.text != self._text:
            raise BadRecord(
                "its turns cannot be placed, because the chat template rewrites their text; pass "
                "another chat_template="
            )
        if self._traits.template.has_generation:
            return self._generated(trained)
        return list(map(self._span, trained))

    def _find(self, messages: list[Message], prompt: bool = False) -> Located:
        return find_marks(self._traits.template.render(messages, self._tools, prompt))

    def _check_kept(self, turn: int) -> None:
        """Text beside tool calls may go: many templates take it for reasoning."""
        _, texts, calls = self._marked[turn]
        if any(each not in self._places for each in calls or texts):
            what = "a tool call" if calls else "the answer"
            raise BadRecord(
                f"the chat template leaves out {what} of message {turn + 1}; pass another "
                "chat_template="
            )

    def _own_places(self, turn: int) -> list[int]:
        _, texts, calls = self._marked[turn]
        return [self._places[each] for each in texts + calls if each in self._places]

    def _generated(self, trained: Positions) -> list[CharRange]:
        spans: list[CharRange] = []
        answers = [place for turn in self._answers for place in self._own_places(turn)]
        for start, stop in self._found.generated:
            has_answer = any(start < place <= stop for place in answers)
            if spans and spans[-1][1] == start and not has_answer:  # an end marker on its own
                start, _ = spans.pop()
            if start < stop:
                spans.append((start, stop))
        for turn in set(self._answers).difference(trained):
            before, after = self._between_others(turn)
            spans = [(start, stop) for start, stop in spans if start < before or after < stop]
        for turn in self._answers:
            for place in self._own_places(turn):
                if any(start <= place <= stop for start, stop in spans) != (turn in trained):
                    fault = "does not cover" if turn in trained else "cannot leave out"
                    raise BadRecord(
                        f"the chat template's {{% generation %}} {fault} message {turn + 1}"
                    )
        return spans

    def _between_others(self, turn: int) -> CharRange:
        """From the nearest mark before a turn's own to the nearest after them."""
        own = [n for n, each in enumerate(self._marks) if each.message == turn]
        places = [0, *self._sorted_places, len(self._text)]
        return places[own[0]], places[own[-1] + 2]

    def _span(self, turn: int) -> CharRange:
        own, start, stop = self._own_places(turn), self._start(turn), self._stop(turn)
        if own and start is not None and stop is not None and start <= min(own) <= max(own) <= stop:
            after_start = bisect.bisect_right(self._sorted_places, start)
            inside = self._marks[after_start : bisect.bisect_left(self._sorted_places, stop)]
            if all(each.message == turn for each in inside):
                return start, stop
        raise BadRecord(f"message {turn + 1} cannot be placed in the chat's text; {_ADVICE}")

    def _start(self, turn: int) -> int | None:
        context = self._context(turn)
        with contextlib.suppress(BadRecord):  # some templates refuse a chat without a question
            prompted = self._find(context, prompt=True)
            if prompted.text != self._find(context).text:
                place, prompt = self._tail(prompted, len(prompted.text))
                if self._text.startswith(prompt, place):
                    return place + len(prompt)
        # There is no generation prompt, or the turn does not follow it. So it starts where a plain
        # answer would.
        answer = Mark(turn, len(self._marks))
        context.append(self._traits.placeholder("assistant", str(answer)))
        if "user" in self._roles[turn:]:
            context.append(self._traits.placeholder("user"))
        answered = self._find(context)
        if answer not in answered.places:
            return None
        place, opening = self._tail(answered, answered.places.pop(answer))
        opening = opening.rstrip(" ")  # a space belongs to the token after it
        shared = shared_length(opening, self._text, place)
        return place + shared if _is_only_markers(opening[shared:]) else None

    def _context(self, turn: int) -> list[Message]:
        """The last question before a turn, and what came since, back to the answer before it."""
        question = answer = turn
        while question and self._roles[question - 1] != "user":
            question -= 1
        if not question:
            return self._messages[:turn]
        while answer > question and self._roles[answer - 1] != "assistant":
            answer -= 1
        return [self._messages[question - 1], *self._messages[max(question, answer - 1) : turn]]

    def _stop(self, turn: int) -> int | None:
        traits = self._traits
        ended = self._find([traits.placeholder("user"), self._messages[turn]])
        place, closing = self._tail(ended, len(ended.text.removesuffix(traits.trailer)))
        shared = shared_length(closing, self._text, place)
        if not _is_only_markers(closing[shared:]):
            return None
        stop = place + shared
        if closing[shared:].strip() and self._text.startswith(traits.inner_end, stop):
            stop += len(traits.inner_end)
        elif traits.ends_at_header and (header := MARKER.match(self._text, stop)):
            stop = header.end()
        return place + len(self._text[place:stop].rstrip(" "))

    def _tail(self, short: Located, stop: int) -> tuple[int, str]:
        """What follows the last mark of a short rendering, and that mark's place in the text."""
        for each, place in reversed(short.places.items()):
            if place <= stop and each in self._places:
                return self._places[each], short.text[place:stop]
        return 0, short.text[:stop]


def _is_only_markers(text: str) -> bool:
    return not re.search(r"\w", MARKER.sub("", text))
