"""Writes the reference pages from the code: commands.md, api.md and keys.md. Run it with `make docs`."""

import ast
import inspect
import json
import re
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import pairwise
from pathlib import Path
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel

from scenelab import api
from scenelab.api import results
from scenelab.api.declarations import Argument
from scenelab.jobs import recipes
from scenelab.jobs.cli.commands import COMMANDS
from scenelab.jobs.cli.from_signature import REQUIRED, Command, Parameter, declared_parameters
from scenelab.pipeline.recipe import AUTO_KEYS as AUTO_KEYS

NOTICE = "<!-- Written by docs/generate.py. Change the code, and run `make docs`. -->"


def commands_page() -> Iterator[str]:
    parameters = [parameter for command in COMMANDS.values() for parameter in command.parameters()]
    uses = Counter(map(entry, parameters))
    shared = {entry(parameter): parameter for parameter in parameters if uses[entry(parameter)] > 1}
    without_json = [name for name, command in COMMANDS.items() if "--json" not in flags(command.parameters())]
    yield "# Commands"
    yield (
        f"Every command takes `--help` and `--workspace`, and all but {code_list(without_json)} take "
        "`--json`, whose keys are the fields of the [result](api.md#results). `scenelab --version` prints "
        "the version. What ends in `...` may be repeated. [Scripting](scripting.md) has the exit statuses."
    )
    yield "## Shared options"
    yield "\n".join(sorted(shared, key=lambda line: shared[line].flag.startswith("--")))
    for name, command in COMMANDS.items():
        yield from command_section(name, command, shared)


def command_section(name: str, command: Command, shared: dict[str, Parameter]) -> Iterator[str]:
    parameters = [p for p in command.parameters() if p.name not in ("workspace", "json")]
    needed = [p for p in parameters if p.default is REQUIRED or isinstance(p.declaration, Argument)]
    particular = [entry(p) for p in parameters if entry(p) not in shared]
    # Two shared options with one flag are told apart by their values.
    common = [
        usage(p) if flags(shared.values()).count(p.flag) > 1 else p.flag.split("/")[-1]
        for p in parameters
        if entry(p) in shared and p not in needed
    ]
    yield f"## {name}"
    if needed:
        yield f"`scenelab {name} {' '.join(map(usage, needed))}`"
    yield command.help() + (f" Shared options: {code_list(common)}." if common else "")
    if particular:
        yield "\n".join(particular)


def flags(parameters: Iterable[Parameter]) -> list[str]:
    return [parameter.flag for parameter in parameters]


def usage(parameter: Parameter) -> str:
    """Returns how it is written, such as `--scale X...`."""
    if isinstance(parameter.declaration, Argument):
        return parameter.declaration.metavar
    if parameter.text_type is bool:
        return parameter.flag
    value = parameter.declaration.metavar or "|".join(choices(parameter.text_type))
    return f"{parameter.flag} {value}{'...' if parameter.is_list else ''}"


def entry(parameter: Parameter) -> str:
    meaning = parameter.declaration.help
    is_told = "Default" in meaning or isinstance(parameter.default, bool)
    if parameter.default not in (REQUIRED, None, ()) and not is_told:
        meaning += f" Default: `{parameter.default}`."
    return f"- `{usage(parameter)}`: {meaning}"


def api_page() -> Iterator[str]:
    commands = {command.function: name for name, command in COMMANDS.items()}
    functions = [getattr(api, name) for name in api.__all__ if inspect.isfunction(getattr(api, name))]
    renamed = {
        f"`{p.name}` is `{p.flag}`"
        for function in functions
        for p in declared_parameters(function)
        if p.flag.startswith("--") and p.flag.split("/")[0] != f"--{p.name.replace('_', '-')}"
    }
    yield "# Python API"
    yield (
        "These are in `scenelab.api`. A function does what its command does, and an argument means what the "
        f"option of its name means, except that {', '.join(sorted(renamed))}. An option that repeats takes a "
        "list, and a range of workers is a tuple. `settings` may also be a dictionary, such as "
        '`{"train.epochs": 3}`, and `recipe` a `Recipe`, except in a study. All but `load_recipe` also take '
        "`workspace`, and all but that and `load_model` take [`progress`](scripting.md)."
    )
    yield "## Functions"
    yield "\n".join(function_entry(function, commands.get(function)) for function in functions)
    yield "## Results"
    yield (
        "Each is a pydantic model, whose `model_dump()` is what `--json` prints. Accuracies are fractions, "
        "or `None` where they are undefined. Braces hold the fields of a field, or of each of its entries."
    )
    types = [getattr(results, name) for name in results.__all__ if name != "Model"]
    bases = Counter(base for result in types for base in result.__bases__ if base.model_fields)
    types += [base for base, count in bases.items() if count > 1 and base not in types]
    for result in types:
        yield from result_section(result, [base for base in result.__bases__ if base in types])


def function_entry(function: Callable[..., Any], command: str | None) -> str:
    signature = inspect.signature(function)
    plain = inspect.Signature(
        [
            parameter.replace(annotation=parameter.empty)
            for name, parameter in signature.parameters.items()
            if name not in ("workspace", "progress")
        ]
    )
    summary, _, details = (inspect.getdoc(function) or "").partition("\n\n")
    call = f"`{function.__name__}{plain}`"
    if command:
        call = f"[`{function.__name__}`](commands.md#{anchor(command)})`{plain}`"
        summary = ""  # it stands with the command
    returned = re.findall(r"results\.(?!Model)(\w+)", str(signature.return_annotation))
    returns = f"Returns {' or '.join(map(link, returned))}." if returned else ""
    return " ".join(f"- {call}: {summary} {returns} {details}".split())


def result_section(result: type[BaseModel], bases: list[type[BaseModel]]) -> Iterator[str]:
    """The `bases` have sections of their own."""
    docstrings = field_docstrings(result)
    fields = {
        name: f"`{name}`{members(field.annotation)}"
        for name, field in result.model_fields.items()
        if not field.exclude and not any(name in base.model_fields for base in bases)
    }
    plain = [f"those of {link(base.__name__)}" for base in bases]
    plain += [text for name, text in fields.items() if name not in docstrings]
    lines = [f"- {', '.join(plain)}"] if plain else []
    lines += [f"- {text}: {docstrings[name][0]}" for name, text in fields.items() if name in docstrings]
    yield f"### {result.__name__}"
    yield "\n".join(lines)


def members(annotation: Any) -> str:
    """Names the fields of the model within a type, or links to it if it is a result too."""
    for model in leaves(annotation):
        if inspect.isclass(model) and issubclass(model, BaseModel):
            if model.__name__ in results.__all__:
                return f" ({link(model.__name__)})"
            return f" {{{', '.join(model.model_fields)}}}"
    return ""


def keys_page() -> Iterator[str]:
    yield "# Recipe keys"
    yield (
        "Set a key in a recipe's YAML file, or with `--set KEY=VALUE`. Each stands here with the value that "
        "it has in a file without a `base`; `scenelab recipe NAME` prints those of a built-in recipe. "
        "A key with † may be [`auto`](#what-auto-chooses). [Training](training.md) explains recipes."
    )
    yield "## Built-in recipes"
    yield "\n".join(
        f"- `{name}`: {path.read_text().splitlines()[0].removeprefix('# ')}"
        for name, path in sorted(recipes.BUILT_IN.items())
    )
    sections: dict[str, list[str]] = {}
    for key, default in api.Recipe().flat().items():
        value = json.dumps(default, separators=(",", ":")).replace('"', "")
        mark = "†" if key in AUTO_KEYS else ""
        line = f"- `{key}={value}`{mark}: {key_meaning(key)}"
        sections.setdefault(key.rpartition(".")[0], []).append(line.removesuffix(": "))
    for section, lines in sections.items():
        yield f"## {section}"
        yield "\n".join(lines)
    yield "## What auto chooses"
    yield "\n".join(f"- `{key}`: {key_docstring(key)[1]}" for key in AUTO_KEYS)


def key_owner(key: str) -> tuple[Any, str]:
    """Returns the model that has this dotted key as a field, and the field's name."""
    *sections, name = key.split(".")
    model: Any = api.Recipe
    for section in sections:
        model = model.model_fields[section].annotation
    return model, name


def key_docstring(key: str) -> list[str]:
    """Returns the key's meaning, and then its rule if it may be `auto`."""
    model, name = key_owner(key)
    return field_docstrings(model).get(name, [""])


def key_meaning(key: str) -> str:
    """Returns the key's meaning, and its choices unless that names them all."""
    model, name = key_owner(key)
    meaning = key_docstring(key)[0]
    values = choices(model.model_fields[name].annotation)
    if all(f"`{value}`" in meaning for value in values):
        return meaning
    return f"{meaning} One of {code_list(values)}.".strip()


@cache
def field_docstrings(model: type[BaseModel]) -> dict[str, list[str]]:
    """Returns the paragraphs of the string under each field, inherited ones too."""
    found = {}
    for base in reversed(model.__mro__):
        if base.__module__.startswith("scenelab."):
            (definition,) = ast.parse(inspect.getsource(base)).body
            for field, after in pairwise(definition.body):
                if isinstance(field, ast.AnnAssign) and isinstance(after, ast.Expr):
                    paragraphs = after.value.value.split("\n\n")
                    found[field.target.id] = [" ".join(paragraph.split()) for paragraph in paragraphs]
    return found


def leaves(annotation: Any) -> Iterator[Any]:
    """Yields a type and all the types within it."""
    yield annotation
    for argument in get_args(annotation):
        yield from leaves(argument)


def choices(annotation: Any) -> list[str]:
    literals = [part for part in leaves(annotation) if get_origin(part) is Literal]
    return [str(value) for literal in literals for value in get_args(literal)]


def code_list(words: Iterable[str]) -> str:
    return ", ".join(f"`{word}`" for word in words)


def anchor(heading: str) -> str:
    return heading.lower().replace(" ", "-")


def link(heading: str) -> str:
    return f"[{heading}](#{anchor(heading)})"


def pages() -> dict[Path, str]:
    """Returns the text of each page by its path."""
    blocks = {"commands.md": commands_page(), "api.md": api_page(), "keys.md": keys_page()}
    return {
        Path(__file__).with_name(name): "\n\n".join([NOTICE, *page]) + "\n" for name, page in blocks.items()
    }


if __name__ == "__main__":
    for path, text in pages().items():
        path.write_text(text, encoding="utf-8")
