"""Digests, from which versions and runs take their names."""

import hashlib
import json


def digest(content: object) -> str:
    """Returns the SHA-256 of anything that JSON can hold."""
    return hashlib.sha256(json.dumps(content, sort_keys=True).encode()).hexdigest()
