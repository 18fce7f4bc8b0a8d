"""The quick way to a plain chat's text and turns: those of a chat of stand-ins with its roles."""

import functools
import itertools
from typing import NamedTuple

from fastbatch.preparing.chats.layout import Layout
from fastbatch.preparing.chats.messages import BadRecord
from fastbatch.preparing.chats.template import Rendering, Span
from fastbatch.preparing.chats.tracing import STAND_IN, searched_texts, stand_in
from fastbatch.preparing.chats.turns import Positions, Turns


class Outline(NamedTuple):
    """A rendering, cut at both ends of each content and of each answer's span."""

    pieces: list[str]
    slots: list[tuple[int, int]]  # the pieces that are contents, with their messages' positions
    spans: list[Span]  # of pieces
    searched: set[str] | None  # as `searched_texts` gives them

    def predict(self, contents: list[str]) -> Rendering | None:
        """The chat's text and its answers' spans, if the template is sure to copy `contents`."""
        if self.searched is None or not all(contents) or contents != [*map(str.strip, contents)]:
            return None
        if self.searched and any(map("".join(contents).__contains__, self.searched)):
            return None
        return self._fill(contents)

    def fit(self, contents: list[str], rendering: Rendering) -> list[Span] | None:
        """The answers' spans, if these contents, trimmed or not, give that very rendering."""
        for tried in (contents, [*map(str.strip, contents)]):
            text, spans = self._fill(tried)
            if text == rendering.text:
                generated = set(itertools.chain(*rendering.generated))
                agrees = not generated or generated.issuperset(itertools.chain(*spans))
                return spans if agrees else None
        return None

    def _fill(self, contents: list[str]) -> Rendering:
        pieces = self.pieces.copy()
        for slot, position in self.slots:
            pieces[slot] = contents[position]
        places = [0, *itertools.accumulate(map(len, pieces))]
        return Rendering("".join(pieces), [(places[a], places[b]) for a, b in self.spans])


@functools.lru_cache(maxsize=1024)
def outline(layout: Layout, roles: tuple[str, ...], trained: Positions) -> Outline | None:
    """None leaves each chat to `Turns`."""
    messages = [layout.stand_in(role, stand_in(n)) for n, role in enumerate(roles)]
    try:
        text = layout.template.render(messages, None).text
        turns = Turns(layout, messages, None, text)
        spans = turns.spans(trained)
    except BadRecord:
        return None
    if turns.drops_text:
        return None
    contents = {match.span(): int(match[1]) for match in STAND_IN.finditer(text)}
    cuts = sorted({0, len(text), *itertools.chain(*contents, *spans)})
    piece_at = {cut: number for number, cut in enumerate(cuts)}
    return Outline(
        [text[start:stop] for start, stop in itertools.pairwise(cuts)],
        [(piece_at[start], position) for (start, _), position in contents.items()],
        [(piece_at[start], piece_at[stop]) for start, stop in spans],
        searched_texts(layout.template, messages, text),
    )
