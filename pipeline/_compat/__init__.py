"""Keeps the import paths and names of released versions working. Nothing in scenelab itself uses them.

`tables.py` says where each name went. The other files here hold released functions that have no caller left.
"""

import inspect
import sys
from collections.abc import Sequence
from functools import partial, wraps
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from operator import attrgetter
from types import ModuleType
from typing import Any

from scenelab.pipeline._compat.tables import MOVED, RENAMED_FIELDS, RETIRED_METHODS, SHRUNK


class _Finder(MetaPathFinder):
    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        package, _, name = fullname.partition(".")
        if package != "scenelab":
            return None
        if name in MOVED:
            return ModuleSpec(fullname, _MovedLoader())
        is_amended = name in SHRUNK or name in RENAMED_FIELDS or name in RETIRED_METHODS
        if is_amended and (spec := PathFinder.find_spec(fullname, path)) and spec.origin:
            spec.loader = _AmendingLoader(fullname, spec.origin)
            return spec
        return None


class _MovedLoader(Loader):
    def exec_module(self, module: ModuleType) -> None:
        places = MOVED[module.__name__.removeprefix("scenelab.")]
        vars(module)["__getattr__"] = partial(_look_up, module.__name__, places)


class _AmendingLoader(SourceFileLoader):
    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        name = module.__name__.removeprefix("scenelab.")
        if name in SHRUNK:
            vars(module)["__getattr__"] = partial(_look_up, module.__name__, SHRUNK[name])
        if name in RENAMED_FIELDS:
            kind, old, new = RENAMED_FIELDS[name]
            _accept_field(getattr(module, kind), old, new)
        if name in RETIRED_METHODS:
            kind, *methods = RETIRED_METHODS[name].split()
            for method in methods:
                setattr(getattr(module, kind), method, _retired_method(method))


def _look_up(module: str, places: str, name: str) -> Any:
    if not name.startswith("_"):
        for place in places.split():
            if name in (names := vars(import_module(f"scenelab.{place}"))):
                return names[name]
    if name == "__all__" and module.removeprefix("scenelab.") in MOVED:  # for `import *`
        modules = (import_module(f"scenelab.{place}") for place in places.split())
        return [name for found in modules for name in vars(found) if not name.startswith("_")]
    raise AttributeError(f"module {module!r} has no attribute {name!r}")


def _accept_field(kind: Any, old: str, new: str) -> None:
    construct, signature = kind.__init__, inspect.signature(kind)

    @wraps(construct)
    def init(self: object, *arguments: Any, **named: Any) -> None:
        if old in named:
            named[new] = named.pop(old)
        construct(self, *arguments, **named)

    parameters = [p.replace(default=None) if p.name == new else p for p in signature.parameters.values()]
    former = signature.parameters[new].replace(name=old, kind=inspect.Parameter.KEYWORD_ONLY, default=None)
    kind.__init__, kind.__signature__ = init, signature.replace(parameters=[*parameters, former])
    setattr(kind, old, property(attrgetter(new)))


def _retired_method(name: str) -> Any:
    def method(*arguments: Any, **named: Any) -> Any:
        return getattr(import_module(f"{__name__}.methods"), name)(*arguments, **named)

    return method


sys.meta_path.insert(0, _Finder())
