"""Makes a command from the options that a function's signature declares."""

import inspect
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from types import UnionType
from typing import Annotated, Any, Union, get_args, get_origin

import typer
from pydantic.fields import FieldInfo

from scenelab.api.declarations import Argument, Option, validated
from scenelab.api.options import listed
from scenelab.jobs.cli.output import explained, logged_command

Json = Annotated[bool, Option("Print the result as one JSON object.")]
REQUIRED = inspect.Parameter.empty


@dataclass(frozen=True)
class Parameter:
    """A function's parameter, as the command line takes it."""

    name: str
    annotation: Any
    default: Any

    @property
    def declaration(self) -> Option | Argument:
        return self.annotation.__metadata__[-1]

    @property
    def flag(self) -> str:
        """Such as `--skip-bad` or `--crf/--no-crf`. A positional argument has its metavar."""
        if isinstance(self.declaration, Argument):
            return self.declaration.metavar
        name = self.name.replace("_", "-")
        return self.declaration.flag or (f"--{name}/--no-{name}" if self.default is True else f"--{name}")

    @property
    def text_type(self) -> Any:
        """The type that the command line's text is read as."""
        return _text_type(self.annotation)

    @property
    def is_list(self) -> bool:
        return get_origin(self.text_type) is list

    def for_typer(self) -> inspect.Parameter:
        declared = self.declaration
        default = self.default
        if default is REQUIRED:
            default = ...
        elif self.is_list:
            default = listed(default) or None
        if isinstance(declared, Argument):
            info = typer.Argument(default, metavar=declared.metavar, help=declared.help)
        else:
            info = typer.Option(
                default,
                self.flag,
                metavar=declared.metavar,
                help=f"{declared.help} Repeatable." if self.is_list else declared.help,
                parser=declared.parser,
                envvar=declared.envvar,
                min=self._bound("ge"),
                max=self._bound("le"),
                callback=self._check,
            )
        return inspect.Parameter(
            self.name, inspect.Parameter.KEYWORD_ONLY, default=info, annotation=self.text_type
        )

    def _bound(self, kind: str) -> float | None:
        for field in self.annotation.__metadata__:
            if isinstance(field, FieldInfo):
                return next((getattr(rule, kind) for rule in field.metadata if hasattr(rule, kind)), None)
        return None

    def _check(self, value: Any) -> Any:
        """Runs as the line is parsed, so a wrong value is named by its flag, and `submit` never sends it."""
        if value not in (None, self.default):
            with explained():
                validated(value, self.annotation, self.flag)
        return value


def _text_type(annotation: Any) -> Any:
    """Picks one member of a union: a list if the parameter takes several values, and else the first."""
    origin, members = get_origin(annotation), get_args(annotation)
    if origin is Annotated:
        return _text_type(members[0])
    if origin in (list, Iterable, Sequence):
        return list[_text_type(members[0])]  # type: ignore[misc]
    if origin in (Union, UnionType):
        types = [_text_type(member) for member in members]
        return next((member for member in types if get_origin(member) is list), types[0])
    return annotation


def declared_parameters(function: Callable[..., Any]) -> list[Parameter]:
    """Returns the parameters whose annotation ends with an `Option` or an `Argument`."""
    return [
        Parameter(name, parameter.annotation, parameter.default)
        for name, parameter in inspect.signature(function).parameters.items()
        if isinstance(getattr(parameter.annotation, "__metadata__", [None])[-1], Option | Argument)
    ]


@dataclass(frozen=True)
class Command:
    """Calls a function that prints for itself, and may return an exit status."""

    function: Callable[..., Any]

    def parameters(self) -> list[Parameter]:
        return declared_parameters(self.function)

    def help(self) -> str:
        """Returns the docstring's first paragraph. The others are for callers in Python."""
        return (inspect.getdoc(self.function) or "").partition("\n\n")[0]

    def run(self, arguments: dict[str, Any]) -> int | None:
        with explained():
            return self.function(**arguments)

    def for_typer(self) -> Callable[..., None]:
        """Returns a function with the signature from which typer builds this command."""
        parameters = self.parameters()

        def callback(**given: Any) -> None:
            defaults = {parameter.name: parameter.default for parameter in parameters}
            arguments = defaults | {name: value for name, value in given.items() if value is not None}
            raise typer.Exit(self.run(arguments) or 0)

        signature = inspect.Signature([parameter.for_typer() for parameter in parameters])
        callback.__signature__ = signature  # type: ignore[attr-defined]
        return callback


@dataclass(frozen=True)
class ApiCommand(Command):
    """Calls a function of the API in a workspace, and shows its result."""

    handler: Callable[..., int | None] | None = None
    """Does that in its place, given the terminal and the arguments. It may declare further options."""

    def parameters(self) -> list[Parameter]:
        further = declared_parameters(self.handler) if self.handler else []
        return [*super().parameters(), *further, Parameter("json", Json, False)]

    def help(self) -> str:
        further = inspect.getdoc(self.handler) if self.handler else None
        return f"{super().help()} {further}" if further else super().help()

    def run(self, arguments: dict[str, Any]) -> int | None:
        location, as_json = arguments.pop("workspace"), arguments.pop("json")
        with logged_command(location, self.function.__name__, as_json) as (workspace, terminal):
            arguments |= {"workspace": workspace, "progress": terminal.progress}
            if self.handler:
                return self.handler(terminal, **arguments)
            terminal.show(self.function(**arguments))
            return 0
