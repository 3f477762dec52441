"""Keeps credentials out of messages, logs and what is stored."""

import os
import re

_USER = re.compile(r"://[^/\s]*@|://[^/\s:]+:(?!\d+/)[^\s@]*@")  # AWS's secret keys may hold a slash
_SIGNED = re.compile(r"(?i)([?&][\w-]*(?:sig|signature|token|key|credential|password|secret)=)[^&\s]+")
_VARIABLE = re.compile(r"SECRET|TOKEN$|PASSWORD|ACCESS_KEY|^SCENELAB_NOTIFY$")
SHORTEST_SECRET = 8  # a shorter one, such as `test`, would be struck from ordinary words


def without_secrets(uri: str) -> str:
    """For messages and names. A password or a signed query stays out of them."""
    return _USER.sub("://", uri.partition("?")[0]).rstrip("/")


def holds_secret(text: str) -> bool:
    """Whether it has a URI with a user, a password or a signature."""
    return "://" in text and bool(_USER.search(text) or _SIGNED.search(text))


def redacted(text: str) -> str:
    """For what libraries say, which may quote an address or a key."""
    for name, value in os.environ.items():
        if _VARIABLE.search(name) and len(value) >= SHORTEST_SECRET:
            text = text.replace(value, "***")
    return _SIGNED.sub(r"\1***", _USER.sub("://***@", text))
