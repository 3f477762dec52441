"""Keeps credentials out of messages, logs and what is stored."""

import os
import re
import sys
from urllib.parse import quote

from scenelab.models.errors import InputError

# A password may hold any character, so a user and a password reach to the last @. An IP address is no user.
_HOST = r"(?:localhost|\d+(?:\.\d+){3}|\[[\da-fA-F:]+\])(?::\d+)?[/?#]"
_USER = re.compile(rf"(?<=://)(?!{_HOST})(?=[^/?#]*[:@]).*@", re.DOTALL)
_SIGNED = re.compile(
    r"(?i)([?&][\w-]*(?:sig|signature|token|key|credential|password|passwd|pwd|secret|odbc_connect)=)[^&\s]+"
)
_VARIABLE = re.compile(r"SECRET|TOKEN$|PASSWORD|ACCESS_KEY|^SCENELAB_NOTIFY$")
SHORTEST_SECRET = 8  # a shorter one, such as `test`, would be struck from ordinary words


def user_info(uri: str) -> str:
    """Returns a URI's `user:password@`, or an empty string."""
    match = _USER.search(uri)
    return match[0] if match and match.start() == uri.index("://") + len("://") else ""


def without_user(uri: str) -> str:
    """Returns a URI without its user and its password."""
    return uri.replace(user_info(uri), "", 1)


def with_quoted_user(uri: str) -> str:
    """Percent-encodes the user and the password, so that no library takes a part of them for the host."""
    user = user_info(uri)
    if re.match(r"[^:@]*:\d+[/?#]", user):
        raise InputError(
            without_secrets(uri),
            "what comes before the @ of this address could be a password, or a port and a path.",
            "in a password, write / ? # as %2F %3F %23. In a path, write @ as %40.",
        )
    return uri.replace(user, quote(user[:-1], safe=":%", errors="surrogateescape") + "@", 1) if user else uri


def without_secrets(uri: str) -> str:
    """Returns a URI for messages and names: without its password, and its query, which may be signed."""
    return without_user(uri).partition("?")[0].rstrip("/")


def holds_secret(text: str) -> bool:
    """Whether it has a URI with a user, a password or a signature."""
    return "://" in text and bool(_USER.search(text) or _SIGNED.search(text))


def redacted(text: str) -> str:
    """Masks the secrets in a library's message, which may quote an address or a key."""
    for user in filter(None, map(user_info, [*os.environ.values(), *sys.argv])):  # which may hold spaces
        text = text.replace(f"://{user}", "://***@")
    for name, value in os.environ.items():
        if _VARIABLE.search(name) and len(value) >= SHORTEST_SECRET:
            text = text.replace(value, "***")
    text = re.sub(r"://\S+", lambda uri: _USER.sub("***@", uri[0]), text)
    return _SIGNED.sub(r"\1***", text)
