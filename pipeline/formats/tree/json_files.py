"""Users' JSON files. Annotations are checked against the fields that a reader needs."""

import json
from contextlib import suppress
from itertools import chain
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, NonNegativeInt, ValidationError

from scenelab.pipeline.formats.problems import Unreadable
from scenelab.pipeline.formats.tree import files

Content = TypeVar("Content", bound=BaseModel)
MAX_DEPTH = 32
_CONTAINERS = frozenset((list, dict))


def parse_json(text: str) -> Any:
    """Parses JSON, but raises ValueError for nesting that would overflow whatever reads the result."""
    with suppress(RecursionError):
        content = json.loads(text)
        containers = [[content]]
        for _ in range(MAX_DEPTH + 1):
            values = chain.from_iterable(c.values() if isinstance(c, dict) else c for c in containers)
            containers = [value for value in values if type(value) in _CONTAINERS]
        if not containers:
            return content
    raise ValueError(f"it nests more than {MAX_DEPTH} levels deep")


def read_json(path: Path, shape: type[Content], title: str) -> Content:
    try:
        return shape.model_validate(parse_json(files.read_text(path)))
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
    except ValueError as error:
        reason = str(error)
    raise Unreadable(path, f"not {title} annotations ({reason}).", "download or export the file again.")


Side = Annotated[
    NonNegativeInt | None, BeforeValidator(lambda side: None if side in ("", -1, "-1") else side)
]
"""An image's height or width. Tools that do not know it write null, 0, -1 or nothing."""


def has_keys(path: Path, *keys: str) -> bool:
    """Looks quickly for keys, to tell one tool's files from another's."""
    content = files.read_bytes(path) if path.suffix.lower() == ".json" and path.is_file() else b""
    return all(f'"{key}"'.encode() in content for key in keys)
