"""The files in this folder start a cluster. `write_deployment` hands them out, filled in."""

import base64
import hashlib
import io
import re
import zipfile
from importlib.metadata import distribution
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.storage.code_version import source_files
from scenelab.pipeline.storage.workspace import writable_folder


def write_deployment(out: str | Path, bucket: str, image: str) -> list[Path]:
    """Writes the files, and this copy of scenelab as a wheel. It replaces no file but the wheel."""
    bucket = bucket.removeprefix("s3://").rstrip("/")
    if not re.fullmatch(r"[a-z0-9][a-z0-9.-]+[a-z0-9]", bucket):
        raise InputError(
            "--bucket", f"{bucket!r} is no bucket's name.", "give the name alone, without a folder."
        )
    if not re.fullmatch(r"\w[\w./:@-]*\w", image, re.ASCII):
        raise InputError("--image", f"{image!r} is no image's name.", "give one like REGISTRY/scenelab:1.")
    folder = writable_folder(out, "folder")
    values = {"BUCKET": bucket, "IMAGE": image}
    files = {
        folder / path.name: re.sub(
            r"\b(BUCKET|IMAGE)\b", lambda word: values[word[0]], path.read_text()
        ).encode()
        for path in _templates()
    }
    for path, content in files.items():
        if path.exists() and (path.is_dir() or path.read_bytes() != content):
            raise InputError(
                path, "it differs from what would be written.", "give a new folder, and compare."
            )
    name, wheel = _wheel()
    files[folder / name] = wheel
    for path, content in files.items():
        write_whole(path, content)
    return list(files)


def _templates() -> list[Path]:
    folder = Path(__file__).parent
    return [
        path
        for pattern in ("Dockerfile", "*.yaml", "*.json", "*.txt")
        for path in sorted(folder.glob(pattern))
    ]


def _wheel() -> tuple[str, bytes]:
    """Packs the installed code again, as its user may have neither a checkout nor an index that holds it."""
    installed = distribution("scenelab")
    name = f"scenelab-{installed.version}"
    paths = source_files() | {f"scenelab/jobs/deployment/{path.name}": path for path in _templates()}
    files = {inside: path.read_bytes() for inside, path in paths.items()}
    for file in ("METADATA", "entry_points.txt", "licenses/LICENSE"):
        text = installed.read_text(file) or installed.read_text(file.replace("METADATA", "PKG-INFO")) or ""
        files[f"{name}.dist-info/{file}"] = text.encode()
    files[f"{name}.dist-info/WHEEL"] = b"Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n"
    record = [f"{inside},sha256={_record_hash(content)},{len(content)}" for inside, content in files.items()]
    files[f"{name}.dist-info/RECORD"] = "\n".join([*record, f"{name}.dist-info/RECORD,,"]).encode()
    packed = io.BytesIO()
    with zipfile.ZipFile(packed, "w", zipfile.ZIP_DEFLATED) as wheel:
        for inside, content in files.items():
            wheel.writestr(inside, content)
    return f"{name}-py3-none-any.whl", packed.getvalue()


def _record_hash(content: bytes) -> str:
    return base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
