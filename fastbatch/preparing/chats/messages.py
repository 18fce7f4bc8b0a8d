"""A record's values, checked and brought into the form that chat templates read."""

import json
from typing import Any

from fastbatch.preparing.readers.fields import describe
from fastbatch.preparing.readers.masks import BadRecord

Message = dict[str, Any]
Tools = list[dict[str, Any]] | None

ROLES = ("system", "developer", "user", "assistant", "tool")
_DEEPEST = 100
_REASONING_KEYS = ("reasoning_content", "thinking", "reasoning")
# These arguments of `apply_chat_template` are no variables of the template: we set them.
_NOT_VARIABLES = {"add_generation_prompt", "continue_final_message", "chat_template", "tools"}
_NOT_VARIABLES |= {"conversations", "messages", "return_assistant_tokens_mask"}
_SHAREGPT_ROLES = {"human": "user", "gpt": "assistant", "observation": "tool"}


def read_messages(value: Any, field: str) -> list[Message]:
    listed = _read_list(value, field, "messages")
    if not listed:
        raise BadRecord(f"the field {field!r} has no messages")
    messages: list[Message] = []
    for number, message in enumerate(listed, 1):
        try:
            messages.append(message if is_plain(message) else _read_message(message))
        except BadRecord as error:
            raise BadRecord(f"message {number} of the field {field!r} {error}") from None
    return messages


def is_plain(message: Any) -> bool:
    """Whether a message is a known role and a text, and nothing else."""
    return (
        type(message) is dict
        and len(message) == 2
        and type(message.get("content")) is str
        and message.get("role") in ROLES
    )


def read_tools(value: Any) -> Tools:
    """None in place of an empty list, for which some templates print their tool instructions."""
    if value is None or value == "":
        return None
    tools = _without_arrays(_read_list(value, "tools", "JSON schemas"))
    if not all(isinstance(tool, dict) and isinstance(function_of(tool), dict) for tool in tools):
        raise BadRecord("the field 'tools' must hold JSON schemas, each of them an object")
    return tools or None


def read_variables(value: Any) -> dict[str, Any] | None:
    """A record's `chat_template_kwargs`."""
    if value is None or value == "":
        return None
    value = _without_arrays(_parse(value))
    if not isinstance(value, dict):
        raise BadRecord(f"the field 'chat_template_kwargs' is {describe(value)}, not an object")
    variables = {name: item for name, item in value.items() if item is not None}
    for name in sorted(_NOT_VARIABLES.intersection(variables)):
        raise BadRecord(f"the field 'chat_template_kwargs' sets {name!r}, which prepare decides")
    return variables


def holds_null(value: Any) -> bool:
    """Whether an object in `value` has a null, other than as a schema's default."""
    if isinstance(value, dict):
        return any(holds_null(v) or (v is None and key != "default") for key, v in value.items())
    return isinstance(value, list) and any(map(holds_null, value))


def with_parsed_arguments(call: dict[str, Any]) -> dict[str, Any]:
    function = function_of(call)
    if not isinstance(function.get("arguments"), str):
        return call
    arguments = _without_arrays(_parse(function["arguments"].strip() or "{}"))
    if not isinstance(arguments, dict):
        raise BadRecord(f"the arguments of its call of {function['name']!r:.50} are no JSON object")
    return with_function(call, function | {"arguments": arguments})


def with_function(call: dict[str, Any], function: dict[str, Any]) -> dict[str, Any]:
    return function if function_of(call) is call else call | {"function": function}


def function_of(call: dict[str, Any]) -> Any:
    """The part of a tool call, or of a schema, that has the `name`."""
    return call.get("function") or call


def reasoning_of(message: Message) -> str:
    """An answer's reasoning, from a key of its own or from the start of its text."""
    for key in _REASONING_KEYS:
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


def _without_arrays(value: Any, depth: int = 0) -> Any:
    """pandas gives nested lists as arrays, which a template would print as `<ndarray>`."""
    if depth > _DEEPEST:
        raise BadRecord(f"has a value that is nested more than {_DEEPEST} deep")
    if hasattr(value, "tolist"):
        value = value.tolist()
    if isinstance(value, dict):
        return {key: _without_arrays(item, depth + 1) for key, item in value.items()}
    if isinstance(value, (list, tuple)):
        return [_without_arrays(item, depth + 1) for item in value]
    return value


def _read_message(value: Any) -> Message:
    if not isinstance(value, dict):
        raise BadRecord(f"is {describe(value)}, not an object with a role and a content")
    # In Parquet and Arrow, a message has a null for each key that only other messages use.
    message = {key: _without_arrays(item) for key, item in value.items() if item is not None}
    if "role" not in message and "from" in message:
        _rename_sharegpt(message)
    role, content = message.get("role"), message.get("content")
    if role not in ROLES:
        found = "no role" if role is None else f"the unknown role {role!r:.50}"
        raise BadRecord(f"has {found}; the roles are {', '.join(ROLES)}")
    if role == "assistant" and message.get("weight", 1) not in (0, 1):
        raise BadRecord(f"has the weight {message['weight']!r:.50}; a mask holds only 0 and 1")
    if message.get("function_call") and not message.get("tool_calls"):  # OpenAI's older form
        message["tool_calls"] = [{"type": "function", "function": message.pop("function_call")}]
    if calls := message.get("tool_calls"):
        _check_calls(calls, role)
    if isinstance(content, list):
        message["content"] = [_read_part(part) for part in content] or ""
    elif content is None and not calls:
        raise BadRecord("has a null content, or none")
    elif content is not None and not isinstance(content, str):
        raise BadRecord(f"has a content that is {describe(content)}, neither text nor parts")
    return message


def _rename_sharegpt(message: Message) -> None:
    speaker, said = message.pop("from"), message.pop("value", None)
    if speaker == "function_call":
        parsed = _parse(said)
        functions = parsed if isinstance(parsed, list) else [parsed]
        message["role"] = "assistant"
        message["content"] = ""
        message["tool_calls"] = [{"type": "function", "function": each} for each in functions]
    else:
        known = isinstance(speaker, str) and speaker in _SHAREGPT_ROLES
        message["role"] = _SHAREGPT_ROLES[speaker] if known else speaker
        message["content"] = said


def _check_calls(calls: Any, role: str) -> None:
    if role != "assistant":
        raise BadRecord(f"has tool calls, but its role is {role!r}")
    for call in calls if isinstance(calls, list) else [None]:
        function = function_of(call) if isinstance(call, dict) else None
        if not (isinstance(function, dict) and isinstance(function.get("name"), str)):
            raise BadRecord("has tool calls that are not a list of functions, each with a name")


def _read_part(part: Any) -> dict[str, Any]:
    if isinstance(part, str):
        return {"type": "text", "text": part}
    if not (isinstance(part, dict) and part.get("type") == "text"):
        kind = f"of type {part.get('type')!r:.50}" if isinstance(part, dict) else describe(part)
        raise BadRecord(f"has a part that is {kind}; only text can be tokenized")
    if not isinstance(part.get("text"), str):
        raise BadRecord(f"has a part whose text is {describe(part.get('text'))}")
    return {key: item for key, item in part.items() if item is not None}
