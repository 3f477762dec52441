"""An option is declared once, in the signature of an API function:

    top: Annotated[int, Field(ge=1), Option("The images to show.", "N")] = 30

From that come the check of the argument, the command's `--top N` and its line in the reference pages.
"""

import inspect
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import wraps
from os import PathLike, fspath
from pathlib import Path
from typing import Any, ParamSpec, TypeVar

from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from scenelab.models.errors import InputError

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


@dataclass(frozen=True)
class Option:
    """A parameter that the command line takes after a flag."""

    help: str
    metavar: str | None = None
    flag: str | None = None
    """By default `--name`, and `--name/--no-name` for a switch that is on."""
    parser: Callable[[str], object] | None = None
    """Reads the command line's text, where the parameter's type does not tell how."""
    envvar: str | None = None


@dataclass(frozen=True)
class Argument:
    """A parameter that the command line takes by its position."""

    help: str
    metavar: str


class ArgumentError(InputError):
    """An argument, which is the `subject`, has the wrong type or is out of range."""


def checked(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Checks each argument against its annotation before the function runs."""
    signature = inspect.signature(function)

    @wraps(function)
    def checking(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        given = signature.bind(*args, **kwargs)
        for name, value in given.arguments.items():
            parameter = signature.parameters[name]
            is_switch = isinstance(parameter.default, bool)
            given.arguments[name] = validated(value, parameter.annotation, name, is_switch)
        return function(*given.args, **given.kwargs)

    return checking


def validated(value: object, annotation: Any, subject: str, is_switch: bool = False) -> Any:
    """Returns the value in Python's plain types, or raises. Neither True nor "3" is a number."""
    plain = _plain(value)
    if isinstance(plain, Iterable) and not (callable(plain) or isinstance(plain, str | Mapping | BaseModel)):
        plain = tuple(map(_plain, plain))
    elif is_switch and plain in (None, 0, 1):
        plain = bool(plain)
    try:
        return TypeAdapter(annotation, config=ConfigDict(strict=True)).validate_python(plain)
    except ValidationError as error:
        raise ArgumentError(subject, f"it cannot be {value!r}.", _fix(error)) from None


def _plain(value: Any) -> Any:
    """Converts what a strict check would refuse only for its class: NumPy's scalars, other paths, and 3.0."""
    if callable(value) or isinstance(value, Path):
        return value
    if isinstance(value, PathLike):
        return str(value) if "://" in str(value) else fspath(value)  # which would download a cloud path
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    return int(value) if isinstance(value, float) and value.is_integer() else value


def _fix(error: ValidationError) -> str:
    """Rewords pydantic's messages, of which a union has one for each of its members."""
    messages = [problem["msg"] for problem in error.errors()]
    if messages[0].startswith("Value error, "):
        return messages[0].removeprefix("Value error, ")
    demands = dict.fromkeys(message.partition(" should ")[2] or message for message in messages)
    return f"it should {', or '.join(demands)}."
