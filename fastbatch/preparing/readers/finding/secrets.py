"""Keeps the passwords and tokens in a URL or in `storage_options` out of what is shown."""

import re
from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

# A password may hold a slash, and a path an @: a port's digits tell the second from the first.
_USER = re.compile(r"(?<=://)(?:[^/@:\s]*:(?!\d+/)[^@\s]*@)?(?:[^/?#\s]*@)?")
_QUERY = re.compile(r"(\w://[^?\s]*)\?[^\s'\"]*")
# A shorter value is found by chance in any message.
_SHORTEST_SECRET = 4


def clean_url(url: str) -> str:
    """`url` without its user, password and query."""
    return _USER.sub("", url).partition("?")[0]


def clean_message(message: str, url: str, options: Mapping[str, Any]) -> str:
    """A client's message. It may quote the URL, one that this led to, or any option."""
    message = _QUERY.sub(r"\1", _USER.sub("", message))
    pieces = [user.removesuffix("@") for user in _USER.findall(url)]
    pieces += [pair.split("=", 1)[-1] for pair in url.partition("?")[2].split("&")]
    secrets = set()
    for piece in [*pieces, *map(unquote, pieces), *_strings(options)]:
        secrets |= {piece, *re.split(r"[\s:;]", piece)}
    for secret in sorted(secrets, key=len, reverse=True):
        if len(secret) >= _SHORTEST_SECRET:
            message = message.replace(secret, "***")
    return message


def _strings(value: Any) -> Iterator[str]:
    if isinstance(value, (Mapping, list, tuple)):
        for item in value.values() if isinstance(value, Mapping) else value:
            yield from _strings(item)
    elif isinstance(value, (str, bytes)):
        yield value if isinstance(value, str) else value.decode("latin-1")
