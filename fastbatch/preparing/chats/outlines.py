"""The fast path for a chat of plain messages: fill in an outline, in place of rendering it.

Rendering is most of a chat's cost. So for each sequence of roles, a chat of placeholders is
rendered once, while every operand in the template is traced. If the template used the placeholders
only in the ways that are listed below, then any other contents take the same path through it,
provided that they are not empty, have no whitespace at their ends, and hold none of the texts that
it searched them for. After any other use, each chat is rendered, which costs only speed.
"""

import functools
import itertools
import re
from typing import Any, NamedTuple

from fastbatch.preparing.chats.messages import Message
from fastbatch.preparing.chats.template import Rendering, Template, TemplateTraits
from fastbatch.preparing.chats.turns import Positions, Turns
from fastbatch.preparing.readers.masks import BadRecord, CharRange
from fastbatch.system.extras import require

PLACEHOLDER = re.compile(r"jqvz(\d+)zvqj")

_TYPES = ("defined", "undefined", "none", "string", "mapping", "sequence", "iterable", "boolean")
# The harmless uses of a value that holds a placeholder: of any, of a text, and of a list or a dict.
_USES_OF_ANY = {"Add", "|default", *(f"is {name}" for name in _TYPES)}
_USES_OF_TEXT = {"Output", "Concat", "|string"}
_TRIMS = {"|trim", ".strip", ".lstrip", ".rstrip"}
_SEARCHES = {"in", "==", "|replace", ".replace", ".split", ".startswith", ".endswith"}
_USES_OF_CONTAINERS = {"Getattr", "Getitem", "==", ".get", "|length"}
_IN_ORDER = {"For", "|list", "|first", "|last"}  # not of a dict: a message's keys have any order
_BY_ATTRIBUTE = {"|selectattr", "|rejectattr"}
# The operators that pass their operands on, or ask only whether those are empty.
_PASSING = {"CondExpr", "And", "Or", "Not"}
_TRACE = "watched_by_fastbatch"


def placeholder(position: int) -> str:
    return f"jqvz{position}zvqj"


def searched_texts(template: Template, messages: list[Message], text: str) -> set[str] | None:
    """The texts that the template searches the placeholders for. None if it does more with them."""
    searched: set[str] = set()
    other_uses = []

    def trace(value: Any, use: str, constant: Any) -> Any:
        is_search = use in _SEARCHES and isinstance(constant, str)
        if is_search and type(value) is str and PLACEHOLDER.fullmatch(value):
            if constant in value and (constant or use != "=="):
                other_uses.append(use)
            searched.add(constant)
        elif not _is_harmless(value, use, constant):
            other_uses.append(use)
        return value

    variables = {"tools": None, "documents": None, **template.variables, _TRACE: trace}
    try:
        traced_template = _traced_template(template.source)
        traced = traced_template.render(variables, messages=messages, add_generation_prompt=False)
    except Exception:  # a template can fail in any way that Python can
        return None
    return searched - {""} if traced == text and not other_uses else None


def _is_harmless(value: Any, use: str, constant: Any) -> bool:
    if isinstance(value, str):
        if type(value) is not str:  # Jinja's `Markup` escapes the text that is added to it
            return False
        is_trim = use in _TRIMS and isinstance(constant, str) and not constant.strip()
        return (
            is_trim or use in _USES_OF_ANY or use in _USES_OF_TEXT or not PLACEHOLDER.search(value)
        )
    by_place = use == "in" if isinstance(value, dict) else use in _IN_ORDER
    by_role = use in _BY_ATTRIBUTE and constant == "role"
    if by_place or by_role or use in _USES_OF_ANY or use in _USES_OF_CONTAINERS:
        return True
    # An iterator does not show what it holds.
    return not (hasattr(value, "__next__") or PLACEHOLDER.search(repr(value)))


@functools.lru_cache(maxsize=4)
def _traced_template(source: str) -> Any:
    """The template, in transformers' sandbox, with a call of `_TRACE` around each operand."""
    templates = require("transformers.utils.chat_template_utils", "chat")
    environment = templates._compile_jinja_template(source).environment
    tree = environment.parse(source)
    nodes = require("jinja2.nodes", "chat")
    macros = {macro.name for macro in tree.find_all(nodes.Macro)}
    rebound = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
    _Tracer(nodes, (macros | {"namespace"}) - rebound).visit(tree)
    return environment.from_string(tree.set_lineno(1).set_environment(environment))


class _Tracer:
    """Rewrites a syntax tree. `passing_calls` names the functions that pass their arguments on."""

    def __init__(self, nodes: Any, passing_calls: set[str]) -> None:
        self._nodes, self._passing_calls = nodes, passing_calls

    def visit(self, node: Any) -> None:
        nodes, kind = self._nodes, type(node).__name__
        if isinstance(node, nodes.EvalContextModifier) or (kind == "Filter" and node.node is None):
            raise ValueError("a whole block of the template is escaped or filtered")
        is_method = kind == "Call" and isinstance(node.node, nodes.Getattr)
        for child in node.iter_child_nodes():
            self.visit(child.node if is_method and child is node.node else child)
        if kind in ("Output", "Concat"):
            node.nodes = [self._trace(child, kind) for child in node.nodes]
        elif kind == "For":
            node.iter = self._trace(node.iter, kind)
        elif kind == "Pair":
            node.key = self._trace(node.key, kind)
        elif kind == "Compare":
            self._trace_comparison(node)
        elif kind in ("Call", "Filter", "Test"):
            self._trace_call(node, kind, is_method)
        elif isinstance(node, nodes.Expr) and kind not in _PASSING:
            for field, child in node.iter_fields():
                if isinstance(child, nodes.Expr) and not isinstance(child, nodes.Slice):
                    setattr(node, field, self._trace(child, "key" if field == "arg" else kind))

    def _trace_comparison(self, node: Any) -> None:
        left, (right, *more) = node.expr, node.ops
        if not more and right.op in ("in", "notin") and isinstance(left, self._nodes.Const):
            right.expr = self._trace(right.expr, "in", left.value)
        elif not more and right.op in ("eq", "ne") and isinstance(right.expr, self._nodes.Const):
            node.expr = self._trace(left, "==", right.expr.value)
        else:
            for side in (node, *node.ops):
                side.expr = self._trace(side.expr, "Compare")

    def _trace_call(self, node: Any, kind: str, is_method: bool) -> None:
        # The constant is the first argument: "" if there is none, and None if it is computed.
        named = [*node.kwargs, node.dyn_args, node.dyn_kwargs]
        constant = None if any(named) else ""
        if node.args:
            constant = node.args[0].value if isinstance(node.args[0], self._nodes.Const) else None
        if is_method:
            node.node.node = self._trace(node.node.node, f".{node.node.attr}", constant)
        elif kind != "Call":
            use = f"|{node.name}" if kind == "Filter" else f"is {node.name}"
            node.node = self._trace(node.node, use, constant)
        elif self._passes_on(node):
            return
        node.args = [self._trace(argument, "argument") for argument in node.args]
        for keyword in node.kwargs:
            keyword.value = self._trace(keyword.value, "argument")
        node.dyn_args = node.dyn_args and self._trace(node.dyn_args, "argument")
        node.dyn_kwargs = node.dyn_kwargs and self._trace(node.dyn_kwargs, "argument")

    def _passes_on(self, call: Any) -> bool:
        """`*` takes a text apart, and `namespace` makes keys of what it gets by position."""
        name = getattr(call.node, "name", None)
        takes_apart = call.dyn_args or (name == "namespace" and call.args)
        return name in self._passing_calls and not takes_apart

    def _trace(self, operand: Any, use: str, constant: Any = None) -> Any:
        nodes = self._nodes
        if isinstance(operand, (nodes.Const, nodes.TemplateData)):
            return operand
        arguments = [operand, nodes.Const(use), nodes.Const(constant)]
        return nodes.Call(nodes.Name(_TRACE, "load"), arguments, [], None, None)


class Outline(NamedTuple):
    """A rendering, cut at both ends of each content and of each answer's span."""

    pieces: list[str]
    slots: list[tuple[int, int]]  # the pieces that are contents, with their messages' positions
    spans: list[CharRange]  # of pieces
    searched: set[str] | None  # as `searched_texts` gives them

    def predict(self, contents: list[str]) -> Rendering | None:
        """The chat's text and its answers' spans, if the template is sure to copy `contents`."""
        if self.searched is None or not all(contents) or contents != [*map(str.strip, contents)]:
            return None
        if self.searched and any(map("".join(contents).__contains__, self.searched)):
            return None
        return self._fill(contents)

    def fit(self, contents: list[str], rendering: Rendering) -> list[CharRange] | None:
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
def outline(traits: TemplateTraits, roles: tuple[str, ...], trained: Positions) -> Outline | None:
    """The outline of chats with these roles, or None if each must go through `Turns`."""
    messages = [traits.placeholder(role, placeholder(n)) for n, role in enumerate(roles)]
    try:
        text = traits.template.render(messages, None).text
        turns = Turns(traits, messages, None, text)
        spans = turns.spans(trained)
    except BadRecord:
        return None
    if turns.drops_text:
        return None
    contents = {match.span(): int(match[1]) for match in PLACEHOLDER.finditer(text)}
    cuts = sorted({0, len(text), *itertools.chain(*contents, *spans)})
    piece_at = {cut: number for number, cut in enumerate(cuts)}
    return Outline(
        [text[start:stop] for start, stop in itertools.pairwise(cuts)],
        [(piece_at[start], position) for (start, _), position in contents.items()],
        [(piece_at[start], piece_at[stop]) for start, stop in spans],
        searched_texts(traits.template, messages, text),
    )
