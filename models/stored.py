"""The JSON documents that scenelab stores. Each carries a format version."""

import json
import uuid
from pathlib import Path
from typing import ClassVar, Protocol, Self

from pydantic import BaseModel

from scenelab.models.errors import InputError

WEIGHTS_FILE = "model.safetensors"
PROVENANCE_FILE = "provenance.json"
CARD_FILE = "model.json"


class File(Protocol):
    """A `Path`, or an object in a bucket."""

    def read_bytes(self) -> bytes: ...

    def write_bytes(self, content: bytes, /) -> object: ...


class NewerFormatError(InputError):
    """A later scenelab wrote this file."""


def write_whole(path: File, content: bytes) -> None:
    """The file appears only when it is whole. In a bucket, every write is so."""
    if not isinstance(path, Path):
        path.write_bytes(content)
        return
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = path.with_name(f".{uuid.uuid4().hex}.partial")
    try:
        partial.write_bytes(content)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


class Document(BaseModel):
    """A JSON file that is replaced whole, and refused when a newer scenelab wrote it."""

    KIND: ClassVar[str]
    FIX: ClassVar[str] = "restore it from a copy, or make it again."
    format_version: int = 1

    def write(self, path: File) -> None:
        write_whole(path, self.model_dump_json(indent=1).encode())

    @classmethod
    def read(cls, path: File) -> Self:
        try:
            return cls.parse(path.read_bytes(), path)
        except OSError as error:
            if error.errno is None:  # a bucket is out of reach, which says nothing about the file
                raise
            raise cls._unreadable(path, error) from error

    @classmethod
    def read_if_sound(cls, path: File) -> Self | None:
        """For a file that can be made again, if it is missing or damaged."""
        try:
            return cls.read(path)
        except NewerFormatError:
            raise
        except InputError:
            return None

    @classmethod
    def parse(cls, text: bytes, origin: object) -> Self:
        newest = cls.model_fields["format_version"].default
        try:
            content = json.loads(text)
            if content["format_version"] > newest:
                raise NewerFormatError(
                    origin,
                    f"this {cls.KIND} has format version {content['format_version']}, "
                    f"and this scenelab reads up to version {newest}.",
                    "upgrade scenelab.",
                )
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError) as error:
            raise cls._unreadable(origin, error) from error

    @classmethod
    def _unreadable(cls, origin: object, error: Exception) -> InputError:
        reason = str(error).splitlines()[0]
        return InputError(origin, f"not a readable {cls.KIND} ({reason}).", cls.FIX)
