"""The user's own parts, which a recipe names as `module:Class`, and which of them may be imported.

A stored file never decides that. A module is allowed if the user has typed it in a recipe or lists it in
SCENELAB_PARTS, and a single class if an installed package offers it as an entry point. Imports no torch.
"""

import os
import re
from collections.abc import Callable, Mapping, Sequence
from importlib import import_module
from importlib.metadata import entry_points
from pathlib import Path
from typing import Any, NamedTuple, TypeVar, cast

from scenelab.models.errors import InputError
from scenelab.models.user_code import Source

VARIABLE = "SCENELAB_PARTS"
ENTRY_POINTS = "scenelab.parts"
PATH_PATTERN = r"([^\W\d]\w*\.)*[^\W\d]\w*:[^\W\d]\w*"

Value = TypeVar("Value")

_allowed: dict[str, Source] = {}
"""By the module's full name."""


def is_part(value: object) -> bool:
    """Tells `module:Class` from the name of a built-in part."""
    return isinstance(value, str) and bool(re.fullmatch(PATH_PATTERN, value))


class Part(NamedTuple):
    path: str
    """`module:Class`."""
    arguments: Mapping[str, Any]

    @property
    def module(self) -> str:
        return self.path.partition(":")[0]

    @property
    def name(self) -> str:
        return self.path.partition(":")[2]

    def source(self) -> Source:
        """Returns the files of its module, or refuses a module that the user has not allowed."""
        if source := allowed_modules().get(self.module):
            return source
        if any(
            (each.module, each.attr) == (self.module, self.name) for each in entry_points(group=ENTRY_POINTS)
        ):
            return Source.read(self.module, [])
        raise InputError(
            self.path,
            f"this part needs the module {self.module}, and a stored model or run imports none by itself.",
            f"if you trust that module, set {VARIABLE}={self.module}, or to the path of its file.",
        )

    def load(self) -> Any:
        """Imports its module, if that is allowed, and returns what has its name there, or None."""
        self.source()
        return getattr(import_module(self.module), self.name, None)


def allow(module: str, folders: Sequence[Path] = ()) -> None:
    """Reads a module that the user has named. It is installed, in one of the `folders` or in the current."""
    _adopt({module: Source.read(module, [*_listed_modules().get(module, []), *folders, Path()])})


def allowed_modules() -> dict[str, Source]:
    """Returns the modules that the user has named, in a recipe or in SCENELAB_PARTS."""
    for module in _listed_modules().keys() - _allowed.keys():
        allow(module)
    return dict(_allowed)


def with_parts(value: Value) -> Value:
    """Wraps what is pickled for a worker. It arrives as the value itself, after the user's modules."""
    return cast(Value, _Call(_last, _Call(_adopt, allowed_modules()), value))


def _listed_modules() -> dict[str, list[Path]]:
    """Returns the modules of SCENELAB_PARTS, with the folder of each that is given as a file."""
    modules: dict[str, list[Path]] = {}
    for entry in filter(None, map(str.strip, os.environ.get(VARIABLE, "").split(","))):
        file = Path(entry).expanduser()
        modules |= {file.stem: [file.parent]} if file.suffix == ".py" else {entry: []}
    return modules


def _adopt(modules: dict[str, Source]) -> None:
    for source in modules.values():
        source.make_importable()
    _allowed.update(modules)


class _Call:
    """Unpickling it calls the function, once the arguments have been unpickled in their order."""

    def __init__(self, function: Callable[..., Any], *arguments: Any) -> None:
        self.call = function, arguments

    def __reduce__(self) -> tuple[Any, ...]:
        return self.call


def _last(*values: Any) -> Any:
    return values[-1]
