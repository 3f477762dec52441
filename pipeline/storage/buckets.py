"""A place in an S3 bucket, with as much of `pathlib.Path` as the stages use."""

import os
import re
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path, PurePosixPath
from typing import TYPE_CHECKING, Any
from urllib.parse import unquote

from scenelab.models.errors import InputError
from scenelab.pipeline.storage.credentials import holds_secret, without_secrets

if TYPE_CHECKING:
    from pyarrow.fs import FileInfo, FileSystem

ACCESS_ADVICE = (
    "check the bucket's name and your AWS credentials. For a server other than AWS, set AWS_ENDPOINT_URL."
)


@dataclass(frozen=True, order=True)
class BucketPath:
    """A key in a bucket. It holds no credentials: pyarrow finds them in each process that uses it."""

    key: PurePosixPath
    """With the bucket's name as its first part."""
    options: str = ""
    """The URI's query, such as `endpoint_override=…`."""

    @classmethod
    def parse(cls, uri: str) -> "BucketPath":
        """Reads `s3://BUCKET/FOLDER?OPTIONS`, and refuses a URI with credentials."""
        match = re.fullmatch(r"s3://([^/?][^?]*)(?:\?(.*))?", uri)
        if not match:
            raise InputError(without_secrets(uri), "not an S3 URI.", "give a folder, or s3://BUCKET/FOLDER.")
        if holds_secret(uri):
            raise InputError(
                without_secrets(uri),
                "credentials in this URI would end up in logs.",
                "put them in AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or use an instance role.",
            )
        return cls(PurePosixPath(unquote(match[1])), match[2] or "")

    def __str__(self) -> str:
        return f"s3://{self.key}"

    def __truediv__(self, name: str) -> "BucketPath":
        return replace(self, key=self.key / name)

    @property
    def name(self) -> str:
        return self.key.name

    @property
    def stem(self) -> str:
        return self.key.stem

    @property
    def parent(self) -> "BucketPath":
        return replace(self, key=self.key.parent)

    @property
    def storage(self) -> "FileSystem":
        return _connection(self.key.parts[0], self.options, self.endpoint())

    @staticmethod
    def endpoint() -> str | None:
        return os.environ.get("AWS_ENDPOINT_URL")

    def with_name(self, name: str) -> "BucketPath":
        return self.parent / name

    def with_suffix(self, suffix: str) -> "BucketPath":
        return replace(self, key=self.key.with_suffix(suffix))

    def exists(self) -> bool:
        return bool(self.storage.get_file_info(str(self.key)).type.name != "NotFound")

    def read_bytes(self) -> bytes:
        """Returns one version of the object, though it may be replaced meanwhile."""
        while True:
            with self.storage.open_input_file(str(self.key)) as file:
                # pyarrow asks for as many bytes as there were at opening, and gets them from any version.
                try:
                    content = bytes(file.read())
                except OSError:
                    if self._size() == file.size():
                        raise
                else:
                    if self._size() == file.size():
                        return content

    def read_unchanging(self) -> bytes:
        """Reads an object that is never replaced by another content, which spares a request."""
        with self.storage.open_input_file(str(self.key)) as file:
            return bytes(file.read())

    def _size(self) -> int | None:
        size: int | None = self.storage.get_file_info(str(self.key)).size
        return size

    def write_bytes(self, content: bytes) -> None:
        """Writes the object, which appears whole or not at all."""

        def write() -> None:
            with self.storage.open_output_stream(str(self.key), compression=None) as stream:
                stream.write(content)

        # On another thread, as Ctrl-C between opening and writing would leave an empty object.
        with ThreadPoolExecutor(1) as pool:
            pool.submit(write).result()

    def unlink(self) -> None:
        self.storage.delete_file(str(self.key))

    def entries(self) -> list["FileInfo"]:
        """Lists the objects and folders directly below it."""
        from pyarrow.fs import FileSelector

        return list(self.storage.get_file_info(FileSelector(str(self.key), allow_not_found=True)))

    def glob(self, pattern: str) -> list["BucketPath"]:
        """Returns the entries directly below it that match."""
        children = (self / entry.base_name for entry in self.entries())
        return [child for child in children if child.key.match(pattern)]

    def check_access(self) -> None:
        """Refuses a bucket that is missing or cannot be reached."""
        bucket = replace(self, key=PurePosixPath(self.key.parts[0]))
        try:
            if not self.exists() and not bucket.exists():
                raise OSError("there is no such bucket")
        except (OSError, ValueError) as error:
            raise InputError(self, f"cannot be reached ({error}).", ACCESS_ADVICE) from None


Location = Path | BucketPath


@cache
def _connection(bucket: str, options: str, endpoint: str | None) -> Any:
    """`endpoint` is only a key of the cache, as pyarrow reads it from the environment."""
    from pyarrow.fs import FileSystem

    # The option lets a small object be written with one request instead of three.
    return FileSystem.from_uri(f"s3://{bucket}?allow_delayed_open=true&{options}")[0]
