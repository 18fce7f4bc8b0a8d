"""Whether a template only copies a chat's contents, so that the next chat needs no rendering.

Rendering is most of a chat's cost. So a chat of stand-ins is rendered once with every operand
watched. If all that happened to the stand-ins is in the tables below, then any other contents take
the same way through the template, provided that they are not empty, have no whitespace at their
ends, and hold none of the texts that it searched them for. Whatever is not listed counts as a look
at the content, and costs only speed.
"""

import functools
import re
from typing import Any

from fastbatch.preparing.chats.messages import Message
from fastbatch.preparing.chats.template import Template
from fastbatch.system.extras import require

STAND_IN = re.compile(r"jqvz(\d+)zvqj")

_TYPES = ("defined", "undefined", "none", "string", "mapping", "sequence", "iterable", "boolean")
# The harmless uses of a value that holds a stand-in: of any, of a text, and of a list or a dict.
_OF_ANY = {"Add", "|default", *(f"is {name}" for name in _TYPES)}
_OF_TEXT = {"Output", "Concat", "|string"}
_TRIMS = {"|trim", ".strip", ".lstrip", ".rstrip"}
_SEARCHES = {"in", "==", "|replace", ".replace", ".split", ".startswith", ".endswith"}
_OF_CONTAINERS = {"Getattr", "Getitem", "==", ".get", "|length"}
_IN_ORDER = {"For", "|list", "|first", "|last"}  # not of a dict: a message's keys have any order
_BY_ATTRIBUTE = {"|selectattr", "|rejectattr"}
# The operators that pass their operands on, or ask only whether those are empty.
_PASSING = {"CondExpr", "And", "Or", "Not"}
_WATCH = "watched_by_fastbatch"


def stand_in(position: int) -> str:
    return f"jqvz{position}zvqj"


def searched_texts(template: Template, messages: list[Message], text: str) -> set[str] | None:
    """What the template looks for in stand-ins that it renders as `text`. None if it does more."""
    searched: set[str] = set()
    looks = []

    def watch(value: Any, use: str, constant: Any) -> Any:
        is_search = use in _SEARCHES and isinstance(constant, str)
        if is_search and type(value) is str and STAND_IN.fullmatch(value):
            if constant in value and (constant or use != "=="):
                looks.append(use)
            searched.add(constant)
        elif not _is_harmless(value, use, constant):
            looks.append(use)
        return value

    variables = {"tools": None, "documents": None, **template.variables, _WATCH: watch}
    try:
        watched = _watched(template.source)
        traced = watched.render(variables, messages=messages, add_generation_prompt=False)
    except Exception:  # a template can fail in any way that Python can
        return None
    return searched - {""} if traced == text and not looks else None


def _is_harmless(value: Any, use: str, constant: Any) -> bool:
    if isinstance(value, str):
        if type(value) is not str:  # Jinja's `Markup` escapes the text that is added to it
            return False
        is_trim = use in _TRIMS and isinstance(constant, str) and not constant.strip()
        return is_trim or use in _OF_ANY or use in _OF_TEXT or not STAND_IN.search(value)
    by_place = use == "in" if isinstance(value, dict) else use in _IN_ORDER
    by_role = use in _BY_ATTRIBUTE and constant == "role"
    if by_place or by_role or use in _OF_ANY or use in _OF_CONTAINERS:
        return True
    # An iterator does not show what it holds.
    return not (hasattr(value, "__next__") or STAND_IN.search(repr(value)))


@functools.lru_cache(maxsize=4)
def _watched(source: str) -> Any:
    """The template, in transformers' sandbox, with a call of `_WATCH` around each operand."""
    templates = require("transformers.utils.chat_template_utils", "chat")
    environment = templates._compile_jinja_template(source).environment
    tree = environment.parse(source)
    nodes = require("jinja2.nodes", "chat")
    macros = {macro.name for macro in tree.find_all(nodes.Macro)}
    rebound = {name.name for name in tree.find_all(nodes.Name) if name.ctx != "load"}
    _Watcher(nodes, (macros | {"namespace"}) - rebound).visit(tree)
    return environment.from_string(tree.set_lineno(1).set_environment(environment))


class _Watcher:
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
            node.nodes = [self._watch(child, kind) for child in node.nodes]
        elif kind == "For":
            node.iter = self._watch(node.iter, kind)
        elif kind == "Pair":
            node.key = self._watch(node.key, kind)
        elif kind == "Compare":
            self._watch_comparison(node)
        elif kind in ("Call", "Filter", "Test"):
            self._watch_call(node, kind, is_method)
        elif isinstance(node, nodes.Expr) and kind not in _PASSING:
            for field, child in node.iter_fields():
                if isinstance(child, nodes.Expr) and not isinstance(child, nodes.Slice):
                    setattr(node, field, self._watch(child, "key" if field == "arg" else kind))

    def _watch_comparison(self, node: Any) -> None:
        left, (right, *more) = node.expr, node.ops
        if not more and right.op in ("in", "notin") and isinstance(left, self._nodes.Const):
            right.expr = self._watch(right.expr, "in", left.value)
        elif not more and right.op in ("eq", "ne") and isinstance(right.expr, self._nodes.Const):
            node.expr = self._watch(left, "==", right.expr.value)
        else:
            for side in (node, *node.ops):
                side.expr = self._watch(side.expr, "Compare")

    def _watch_call(self, node: Any, kind: str, is_method: bool) -> None:
        # The constant is the first argument: "" if there is none, and None if it is computed.
        named = [*node.kwargs, node.dyn_args, node.dyn_kwargs]
        constant = None if any(named) else ""
        if node.args:
            constant = node.args[0].value if isinstance(node.args[0], self._nodes.Const) else None
        if is_method:
            node.node.node = self._watch(node.node.node, f".{node.node.attr}", constant)
        elif kind != "Call":
            use = f"|{node.name}" if kind == "Filter" else f"is {node.name}"
            node.node = self._watch(node.node, use, constant)
        elif self._passes_on(node):
            return
        node.args = [self._watch(argument, "argument") for argument in node.args]
        for keyword in node.kwargs:
            keyword.value = self._watch(keyword.value, "argument")
        node.dyn_args = node.dyn_args and self._watch(node.dyn_args, "argument")
        node.dyn_kwargs = node.dyn_kwargs and self._watch(node.dyn_kwargs, "argument")

    def _passes_on(self, call: Any) -> bool:
        """`*` takes a text apart, and `namespace` makes keys of what it gets by position."""
        name = getattr(call.node, "name", None)
        takes_apart = call.dyn_args or (name == "namespace" and call.args)
        return name in self._passing_calls and not takes_apart

    def _watch(self, operand: Any, use: str, constant: Any = None) -> Any:
        nodes = self._nodes
        if isinstance(operand, (nodes.Const, nodes.TemplateData)):
            return operand
        arguments = [operand, nodes.Const(use), nodes.Const(constant)]
        return nodes.Call(nodes.Name(_WATCH, "load"), arguments, [], None, None)
