"""The user's Python files, as they were when the user named them.

They are read once, and imported from memory, in this process and in its workers. So an edit never reaches a
job that is under way, and the digest of the files is that of the code that runs.
"""

import ast
import hashlib
import sys
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from importlib.abc import MetaPathFinder, SourceLoader
from importlib.machinery import ModuleSpec
from importlib.util import find_spec, spec_from_file_location
from pathlib import Path

from scenelab.models.errors import InputError


@dataclass(frozen=True)
class Source:
    """A top-level module or package, with the modules beside it that it imports."""

    folder: Path
    files: Mapping[str, bytes]
    """By their path from the folder. An installed package has none, as every machine has its own copy."""

    @classmethod
    def read(cls, module: str, folders: Sequence[Path]) -> "Source":
        """Looks among the installed packages, then in the `folders`, and then on Python's path."""
        name = module.partition(".")[0]
        if name == "__main__":
            raise InputError(name, "no other process can import it.", "move the class to a file of its own.")
        if _is_installed(name):
            return cls(Path(), {})
        folders = list(dict.fromkeys(folder.absolute() for folder in folders))
        path = next(filter(None, (_in_folder(folder, name) for folder in folders)), _on_pythons_path(name))
        if path is None:
            places = " or ".join(map(str, folders))
            raise InputError(name, "no module has this name.", f"install it, or put {name}.py in {places}.")
        return cls(path.parent, _with_imported(path))

    def make_importable(self) -> None:
        """From now on, Python imports these files. It forgets any other version that it has imported."""
        files = {_module_name(file): (self.folder / file, text) for file, text in self.files.items()}
        if not files.items() <= _IMPORTER.files.items():
            names = {module.partition(".")[0] for module in files}
            for module in [module for module in sys.modules if module.partition(".")[0] in names]:
                del sys.modules[module]
            _IMPORTER.files |= files
            if _IMPORTER not in sys.meta_path:
                sys.meta_path.insert(0, _IMPORTER)


def code_digest(sources: Iterable[Source]) -> str | None:
    """Returns a digest of their files, if they have any."""
    files = sorted({file for source in sources for file in source.files.items()})
    return hashlib.sha256(repr(files).encode()).hexdigest()[:12] if files else None


class _Importer(MetaPathFinder, SourceLoader):  # type: ignore[misc]  # SourceLoader's own bases disagree
    """Imports files from memory. They keep their paths, which tracebacks and debuggers show."""

    def __init__(self) -> None:
        self.files: dict[str, tuple[Path, bytes]] = {}

    def find_spec(self, name: str, path: object = None, target: object = None) -> ModuleSpec | None:
        if name in self.files:
            return spec_from_file_location(name, self.get_filename(name), loader=self)
        is_folder = any(module.startswith(f"{name}.") for module in self.files)  # without an __init__.py
        return ModuleSpec(name, None, is_package=True) if is_folder else None

    def get_filename(self, name: str) -> str:
        return str(self.files[name][0])

    def get_data(self, path: str) -> bytes:
        texts = dict(self.files.values())
        return texts[Path(path)] if Path(path) in texts else Path(path).read_bytes()


_IMPORTER = _Importer()


def _on_pythons_path(name: str) -> Path | None:
    """Returns the file or the folder of a top-level module, without importing it."""
    spec = find_spec(name)
    places = [*(spec.submodule_search_locations or ()), spec.origin] if spec else []
    return next((Path(place).absolute() for place in places if place and Path(place).exists()), None)


def _is_installed(name: str) -> bool:
    if name in (*sys.stdlib_module_names, "scenelab", "__main__"):
        return True
    path = _on_pythons_path(name)
    return path is not None and any(path.parent.glob("*.dist-info"))


def _in_folder(folder: Path, name: str) -> Path | None:
    if (folder / f"{name}.py").is_file():
        return folder / f"{name}.py"
    return folder / name if any((folder / name).glob("*.py")) else None


def _with_imported(path: Path) -> dict[str, bytes]:
    """Reads a module or package, and those in its folder that it imports, directly or through others."""
    files: dict[str, bytes] = {}
    found = [path]
    for each in found:
        for file in each.rglob("*.py") if each.is_dir() else [each]:
            relative = file.relative_to(path.parent).as_posix()
            if all(map(str.isidentifier, _module_name(relative).split("."))):  # unlike a .venv, or a backup
                files[relative] = file.read_bytes()
                for name in _imported_names(files[relative]):
                    beside = _in_folder(path.parent, name)
                    if beside and beside not in found and not _is_installed(name):
                        found.append(beside)
    return dict(sorted(files.items()))


def _imported_names(text: bytes) -> Iterator[str]:
    """Yields the top-level modules that a file imports."""
    with suppress(SyntaxError, ValueError):  # which its import reports
        for node in ast.walk(ast.parse(text)):
            if isinstance(node, ast.Import):
                yield from (alias.name.partition(".")[0] for alias in node.names)
            elif isinstance(node, ast.ImportFrom) and node.module and not node.level:
                yield node.module.partition(".")[0]


def _module_name(file: str) -> str:
    return file.removesuffix(".py").removesuffix("/__init__").replace("/", ".")
