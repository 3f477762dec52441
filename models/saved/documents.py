"""The JSON documents that scenelab stores. Each carries a format version and a checksum."""

import json
import uuid
import zlib
from pathlib import Path
from typing import Any, ClassVar, Protocol, Self

from pydantic import BaseModel

from scenelab.models.errors import InputError

WEIGHTS_FILE = "model.safetensors"
PROVENANCE_FILE = "provenance.json"
CARD_FILE = "model.json"
CHECKSUM_KEY = "checksum"
CHECKSUM_PREFIX = "crc32:"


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
    """A JSON file that is replaced whole, and refused when it is damaged or a newer scenelab wrote it."""

    KIND: ClassVar[str]
    FIX: ClassVar[str] = "restore it from a copy, or make it again."
    format_version: int = 1

    def write(self, path: File) -> None:
        _write_with_checksum(path, self.model_dump_json(indent=1))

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
            content = _checked(json.loads(text))
            if content["format_version"] > newest:
                raise NewerFormatError(
                    origin,
                    f"this {cls.KIND} has format version {content['format_version']}, "
                    f"and this scenelab reads up to version {newest}.",
                    "upgrade scenelab.",
                )
            return cls.model_validate(content)
        except (ValueError, KeyError, TypeError, RecursionError) as error:
            raise cls._unreadable(origin, error) from error

    @classmethod
    def _unreadable(cls, origin: object, error: Exception) -> InputError:
        reason = str(error).splitlines()[0]
        return InputError(origin, f"not a readable {cls.KIND} ({reason}).", cls.FIX)


def amend(path: File, key: str, value: BaseModel | None) -> None:
    """Sets one key of a stored document. The others stay as their release wrote them, without migrations."""
    content = _checked(json.loads(path.read_bytes())) | {key: value and value.model_dump(mode="json")}
    _write_with_checksum(path, json.dumps(content, indent=1))


def is_intact(path: File) -> bool:
    """Whether a document of any kind is JSON and matches its checksum, if it has one."""
    try:
        _checked(json.loads(path.read_bytes()))
    except (FileNotFoundError, ValueError, RecursionError):
        return False
    return True


def _write_with_checksum(path: File, text: str) -> None:
    opening = f'{{\n "{CHECKSUM_KEY}": "{_checksum(json.loads(text))}",'
    write_whole(path, (opening + text.removeprefix("{")).encode())


def _checksum(content: dict[str, Any]) -> str:
    """Covers the stored keys and values, but not the white space, which version control may change."""
    return f"{CHECKSUM_PREFIX}{zlib.crc32(json.dumps(content).encode()):08x}"


def _checked(content: object) -> dict[str, Any]:
    """Returns a document's content without its checksum, or raises ValueError if the two disagree.

    Older documents have no checksum. One whose key is damaged is told from those by the value's prefix.
    """
    if not isinstance(content, dict):
        raise ValueError("it is no JSON object")
    if CHECKSUM_KEY in content:
        if content.pop(CHECKSUM_KEY) != _checksum(content):
            raise ValueError("its checksum does not match")
    elif isinstance(first := next(iter(content.values()), None), str) and first.startswith(CHECKSUM_PREFIX):
        raise ValueError("its checksum is damaged")
    return content
