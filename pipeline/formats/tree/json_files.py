"""Annotation files in JSON, checked against the fields that a reader needs."""

import json
from pathlib import Path
from typing import Annotated, TypeVar

from pydantic import BaseModel, BeforeValidator, NonNegativeInt, ValidationError

from scenelab.pipeline.formats.problems import Unreadable
from scenelab.pipeline.formats.tree import files

Content = TypeVar("Content", bound=BaseModel)


def read_json(path: Path, shape: type[Content], title: str) -> Content:
    try:
        return shape.model_validate(json.loads(files.read_text(path)))
    except ValidationError as error:
        problem = error.errors()[0]
        reason = f"{'.'.join(map(str, problem['loc']))}: {problem['msg']}".removeprefix(": ")
    except (ValueError, RecursionError) as error:
        reason = str(error)
    raise Unreadable(path, f"not {title} annotations ({reason}).", "download or export the file again.")


Side = Annotated[
    NonNegativeInt | None, BeforeValidator(lambda side: None if side in ("", -1, "-1") else side)
]
"""An image's height or width. Tools that do not know it write null, 0, -1 or nothing."""


def has_keys(path: Path, *keys: str) -> bool:
    """A quick look, to tell one tool's files from another's."""
    content = files.read_bytes(path) if path.suffix.lower() == ".json" and path.is_file() else b""
    return all(f'"{key}"'.encode() in content for key in keys)
