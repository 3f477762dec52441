"""An option is declared once, in the signature of an API function:

    top: Annotated[int, Field(ge=1), Option("The images to show.", "N")] = 30

From that come the check of the argument, the command's `--top N` and its line in the reference pages.
"""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, ParamSpec, TypeVar

from pydantic import ConfigDict, TypeAdapter, ValidationError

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


def checked(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Checks each argument against its annotation before the function runs."""
    signature = inspect.signature(function)

    @wraps(function)
    def checking(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        given = signature.bind(*args, **kwargs)
        for name, value in given.arguments.items():
            given.arguments[name] = validated(value, signature.parameters[name].annotation, name)
        return function(*given.args, **given.kwargs)

    return checking


def validated(value: object, annotation: Any, subject: str) -> Any:
    """Returns the value, or raises an `InputError`. It is strict, so neither True nor "3" is a number."""
    try:
        return TypeAdapter(annotation, config=ConfigDict(strict=True)).validate_python(value)
    except ValidationError as error:
        raise InputError(subject, f"it cannot be {value!r}.", _fix(error)) from None


def _fix(error: ValidationError) -> str:
    """Rewords pydantic's messages, of which a union has one for each of its members."""
    messages = [problem["msg"] for problem in error.errors()]
    if messages[0].startswith("Value error, "):
        return messages[0].removeprefix("Value error, ")
    demands = dict.fromkeys(message.partition(" should ")[2] or message for message in messages)
    return f"it should {', or '.join(demands)}."
