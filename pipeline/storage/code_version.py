"""Which code made a result."""

import hashlib
from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

PACKAGES = ("models", "pipeline", "jobs", "api")


def source_files() -> dict[str, Path]:
    """Returns every file of the installed code, by a path that begins with `scenelab/`."""
    found = {}
    for package in PACKAGES:
        spec = find_spec(f"scenelab.{package}")
        if spec and spec.origin:
            folder = Path(spec.origin).parent
            for path in sorted(folder.rglob("*")):
                if path.suffix in (".py", ".yaml", ".html"):
                    found[f"scenelab/{package}/{path.relative_to(folder).as_posix()}"] = path
    return found


@cache
def code_version() -> str:
    """Returns the release and a digest of the code, which also tells edited checkouts apart."""
    total = hashlib.sha256()
    for name, path in source_files().items():
        total.update(name.encode() + hashlib.sha256(path.read_bytes()).digest())
    return f"{version('scenelab')}+{total.hexdigest()[:12]}"
