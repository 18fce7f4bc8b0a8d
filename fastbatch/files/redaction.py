"""URLs and error messages without the passwords, tokens and options that they may hold."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

# A password may hold a slash, and a path an @: a port's digits tell the second from the first.
_USER = re.compile(r"(?<=://)(?:[^/@:\s]*:(?!\d+/)[^@\s]*@)?(?:[^/?#\s]*@)?")
# In a message a space ends a URL, but in a URL as the user gave it, it may be part of a password.
_USER_WITH_SPACES = re.compile(_USER.pattern.replace(r"\s", ""))
_QUERY = re.compile(r"(\w://[^?#\s]*)[?#][^\s'\"]*")
# A shorter value is found by chance in any message.
_SHORTEST_SECRET = 4


def clean_url(url: str) -> str:
    """`url` without its user, password, query and fragment. In an object's name, `#` is text."""
    url = _USER_WITH_SPACES.sub("", url).partition("?")[0]
    return re.sub(r"(https?://[^#]*)#.*", r"\1", url, flags=re.IGNORECASE | re.DOTALL)


def clean_message(message: str, url: str, options: Mapping[str, Any]) -> str:
    """A client's message without secrets. It may quote the URL, a redirect, or any option."""
    message = _QUERY.sub(r"\1", _USER.sub("", message))
    pieces = [user.removesuffix("@") for user in _USER_WITH_SPACES.findall(url)]
    pieces += [pair.split("=", 1)[-1] for pair in re.split("[?#&]", url)[1:]]
    secrets = set()
    for piece in [*pieces, *map(unquote, pieces), *_strings_in(options)]:
        secrets |= {piece, *re.split(r"[\s:;]", piece)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    return message


def _strings_in(value: Any) -> Iterator[str]:
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings_in(item)
    elif isinstance(value, (str, bytes)):
        yield value if isinstance(value, str) else value.decode("latin-1")
