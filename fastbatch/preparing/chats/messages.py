"""A record's values, checked and brought into the form that chat templates read."""

import json
import math
import re
from typing import Any

from fastbatch.preparing.chats import dialects
from fastbatch.preparing.readers.fields import describe
from fastbatch.preparing.readers.masks import BadRecord

Message = dict[str, Any]
Tools = list[dict[str, Any]] | None

ROLES = ("system", "developer", "user", "assistant", "tool")
_DEEPEST = 100
# These arguments of `apply_chat_template` are no variables of the template: we set them.
_NOT_VARIABLES = {"add_generation_prompt", "continue_final_message", "chat_template", "tools"}
_NOT_VARIABLES |= {"conversations", "messages", "return_assistant_tokens_mask"}
# ShareGPT's call as text: any reasoning, then JSON, which may stand in tags.
_REASONING = re.compile(r"\s*<think>.*?</think>\s*", re.DOTALL)
_TAGGED_CALL = re.compile(r"\s*<tool_call>(.*)</tool_call>\s*", re.DOTALL)


def read_messages(value: Any, field: str) -> list[Message]:
    """A message that is not to be trained on has the key `weight`, which is 0."""
    value = _parse(value)
    is_one = isinstance(value, dict) and ("role" in value or "from" in value)
    listed = [value] if is_one else _read_list(value, field, "messages")
    if not listed:
        raise BadRecord(f"the field {field!r} has no messages")
    messages: list[Message] = []
    for number, message in enumerate(listed, 1):
        try:
            messages.append(message if are_plain([message]) else _read_message(message))
        except BadRecord as error:
            raise BadRecord(f"message {number} of the field {field!r} {error}") from None
    return messages


def are_plain(messages: Any) -> bool:
    """Whether this is a list of messages that are each a known role and a text, and no more."""
    if type(messages) is not list:
        return False
    for message in messages:
        if not (
            type(message) is dict
            and len(message) == 2
            and type(message.get("content")) is str
            and message.get("role") in ROLES
        ):
            return False
    return bool(messages)


def with_system(record: dict[str, Any], messages: list[Message]) -> list[Message]:
    """The messages, after the system prompt that the record has in a field of its own."""
    for field in dialects.SYSTEM_FIELDS:
        if _is_absent(record[field]):
            continue
        try:
            system = _read_message({"role": "system", "content": record[field]})
        except BadRecord as error:
            raise BadRecord(f"the field {field!r}, as a system message, {error}") from None
        text, first = text_of(system).strip(), messages[0]
        is_system = first["role"] in ("system", "developer")
        if not text or (text in text_of(first) if is_system else _begins_with(first, text)):
            continue
        if is_system and text_of(first).strip():
            raise BadRecord(
                f"the field {field!r} and the first message are two different system prompts; "
                "choose one with transform="
            )
        messages = [system, *(messages[1:] if is_system else messages)]
    return messages


def lists_tools(message: Message, tools: list[dict[str, Any]]) -> bool:
    """Whether it is a system prompt that spells out the tools' schemas itself."""
    names = (re.escape(str(function_of(tool).get("name"))) for tool in tools)
    return message["role"] in ("system", "developer") and all(
        re.search(rf"name['\"]: *['\"]{name}['\"]", text_of(message)) for name in names
    )


def _begins_with(message: Message, paragraph: str) -> bool:
    return text_of(message).lstrip().startswith(f"{paragraph}\n")


def read_tools(record: dict[str, Any]) -> Tools:
    """None in place of an empty list, for which some templates print their tool instructions."""
    tools: list[dict[str, Any]] = []
    for field in dialects.TOOL_FIELDS:
        if _is_absent(record[field]):
            continue
        listed = without_arrays(_read_list(record[field], field, "JSON schemas"))
        if not all(isinstance(it, dict) and isinstance(function_of(it), dict) for it in listed):
            raise BadRecord(f"the field {field!r} must hold JSON schemas, each of them an object")
        if field != "tools":  # these lack the wrapper that templates expect
            listed = [{"type": "function", "function": function_of(each)} for each in listed]
            listed = [each for each in listed if each not in tools]
        tools += listed
    return tools or None


def _is_absent(value: Any) -> bool:
    """An empty cell is "" in CSV, and NaN in pandas."""
    return value is None or (isinstance(value, str) and not value) or _is_nan(value)


def _is_nan(value: Any) -> bool:
    return isinstance(value, float) and math.isnan(value)


def read_variables(value: Any) -> dict[str, Any] | None:
    """A record's `chat_template_kwargs`."""
    if _is_absent(value):
        return None
    value = without_arrays(_parse(value))
    if not isinstance(value, dict):
        raise BadRecord(f"the field 'chat_template_kwargs' is {describe(value)}, not an object")
    variables = {name: item for name, item in value.items() if item is not None}
    for name in sorted(_NOT_VARIABLES.intersection(variables)):
        raise BadRecord(f"the field 'chat_template_kwargs' sets {name!r}, which prepare decides")
    return variables


def _without_nulls(value: Any) -> Any:
    """In a table, each object has a null for every key that only the others in its column use.

    A null in JSON text is the user's own, and stays.
    """
    if isinstance(value, dict):
        return {key: _without_nulls(item) for key, item in value.items() if item is not None}
    return list(map(_without_nulls, value)) if isinstance(value, list) else value


def table_value(value: Any) -> Any:
    """A field of a table, as it was before the table gave all its objects the same keys."""
    if value is None or are_plain(value):
        return value
    return _without_nulls(without_arrays(value))


def with_parsed_arguments(call: dict[str, Any]) -> dict[str, Any]:
    function = function_of(call)
    if not isinstance(function.get("arguments"), str):
        return call
    arguments = without_arrays(_parse(function["arguments"].strip() or "{}"))
    return with_function(call, function | {"arguments": arguments})


def with_function(call: dict[str, Any], function: dict[str, Any]) -> dict[str, Any]:
    return function if function_of(call) is call else call | {"function": function}


def function_of(call: dict[str, Any]) -> Any:
    """The part of a tool call, or of a schema, that has the `name`."""
    return call.get("function") or call


def reasoning_of(message: Message) -> str:
    """An answer's reasoning, from a key of its own or from the start of its text."""
    for key in dialects.REASONING_KEYS:
        if isinstance(message.get(key), str):
            return str(message[key]).strip()
    before, end, _ = text_of(message).partition("</think>")
    return before.rpartition("<think>")[2].strip() if end else ""


def text_of(message: Message) -> str:
    content = message.get("content", "")
    return content if isinstance(content, str) else "".join(part["text"] for part in content)


def _read_list(value: Any, field: str, items: str) -> list[Any]:
    value = _parse(value)  # a cell of CSV holds a list as text
    if not isinstance(value, (list, tuple)):
        raise BadRecord(f"the field {field!r} is {describe(value)}, not a list of {items}")
    return list(value)


def _parse(value: Any) -> Any:
    """What a JSON text holds. Any other value stays as it is, for the caller to check."""
    try:
        return json.loads(value) if isinstance(value, str) else value
    except (ValueError, RecursionError):
        return value


def without_arrays(value: Any, depth: int = 0) -> Any:
    """pandas gives nested lists as arrays, which a template would print as `<ndarray>`."""
    if depth > _DEEPEST:
        raise BadRecord(f"has a value that is nested more than {_DEEPEST} deep")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: without_arrays(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [without_arrays(item, depth + 1) for item in value]
    return value


def _read_message(value: Any) -> Message:
    if not isinstance(value, dict):
        raise BadRecord(f"is {describe(value)}, not an object with a role and a content")
    # In Parquet and Arrow, a message has a null for each key that only other messages use.
    present = {key: item for key, item in value.items() if item is not None and not _is_nan(item)}
    message = {key: without_arrays(item) for key, item in present.items()}
    if "role" not in message and "from" in message:
        _rename_sharegpt(message)
    role, content = message.get("role"), message.get("content")
    if isinstance(role, str):
        role = message["role"] = dialects.ROLE_NAMES.get(role, role)
    if role not in ROLES:
        found = "no role" if role is None else f"the unknown role {role!r:.50}"
        raise BadRecord(f"has {found}; the roles are {', '.join(ROLES)}")
    flags = {key: message.pop(key) for key in dialects.TRAINING_FLAGS if key in message}
    if role == "assistant" and not _is_trained(flags, message):
        message["weight"] = 0
    if message.get("function_call") and not message.get("tool_calls"):  # OpenAI's older form
        message["tool_calls"] = [{"type": "function", "function": message.pop("function_call")}]
    if calls := message.get("tool_calls"):
        _check_calls(calls, role)
        message["tool_calls"] = list(map(_with_single_encoding, calls))
    if isinstance(content, list):
        message["content"] = [_read_part(part, role == "assistant") for part in content] or ""
    elif content is None and not calls:
        raise BadRecord("has a null content, or none")
    elif content is not None and not isinstance(content, str):
        raise BadRecord(f"has a content that is {describe(content)}, neither text nor parts")
    return message


def _is_trained(flags: dict[str, Any], message: Message) -> bool:
    for key in dialects.TRAINING_RANGES:
        if message.get(key):
            raise BadRecord(f"has {key!r}, but an answer is trained on whole or not at all")
    for key, flag in flags.items():
        if flag not in (0, 1):
            raise BadRecord(f"has the {key} {flag!r:.50}; a mask holds only 0 and 1")
    return all(flag == dialects.TRAINING_FLAGS[key] for key, flag in flags.items())


def _rename_sharegpt(message: Message) -> None:
    speaker, said = message.pop("from"), message.pop("value", None)
    if speaker != "function_call":
        message["role"], message["content"] = speaker, said
        return
    message["role"], message["content"] = "assistant", ""
    if isinstance(said, str):
        if reasoning := _REASONING.match(said):
            message["content"], said = reasoning[0], said[reasoning.end() :]
        said = _parse(tagged[1] if (tagged := _TAGGED_CALL.fullmatch(said)) else said)
    functions = said if isinstance(said, list) else [said]
    message["tool_calls"] = [{"type": "function", "function": each} for each in functions]


def _with_single_encoding(call: dict[str, Any]) -> dict[str, Any]:
    """A call whose arguments are an object, or JSON text of one, and not JSON text of JSON text."""
    function = function_of(call)
    arguments = function.get("arguments")
    while isinstance(inner := _parse(arguments), str) and inner != arguments:
        arguments = inner
    is_blank = arguments is None or (isinstance(arguments, str) and not arguments.strip())
    if not (is_blank or isinstance(inner, dict)):
        name = f"{function['name']!r:.50}"
        raise BadRecord(f"has arguments in its call of {name} that are no JSON object")
    # A table has a null for the arguments of a call without any.
    return with_function(call, function | {"arguments": {} if arguments is None else arguments})


def _check_calls(calls: Any, role: str) -> None:
    if role != "assistant":
        raise BadRecord(f"has tool calls, but its role is {role!r}")
    for call in calls if isinstance(calls, list) else [None]:
        function = function_of(call) if isinstance(call, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise BadRecord("has tool calls that are not a list of functions, each with a name")


def _read_part(part: Any, is_answer: bool) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not (isinstance(part, dict) and part.get("type") in dialects.TEXT_TYPES):
        kind = f"of type {part.get('type')!r:.50}" if isinstance(part, dict) else describe(part)
        raise BadRecord(f"has a part that is {kind}; only text can be tokenized")
    part = {key: item for key, item in part.items() if item is not None}
    text = next((part.pop(key) for key in dialects.TEXT_KEYS if key in part), None)
    if not isinstance(text, str):
        raise BadRecord(f"has a part whose text is {describe(text)}")
    for key, trained in dialects.TRAINING_FLAGS.items():
        if is_answer and part.get(key, trained) != trained:
            raise BadRecord(f"has a part with {key!r}, but an answer is trained on whole or not")
    return {**part, "type": "text", "text": text}
