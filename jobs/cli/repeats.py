"""Refuses a command line on which one value would silently replace another."""

from copy import copy
from typing import Any

from typer.core import TyperCommand, TyperOption


class StrictCommand(TyperCommand):
    """A command whose options, and the keys of whose `--set`, each take one value unless they take a list."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for name, values in self._given_values(ctx, args).items():
            if len(set(values)) > 1:
                listed = " and ".join(map(repr, dict.fromkeys(values)))
                ctx.fail(f"{name} takes one value, and was given {listed}. Leave out all but one.")
        return super().parse_args(ctx, args)

    def _given_values(self, ctx: Any, args: list[str]) -> dict[str, list[object]]:
        parser = self.make_parser(ctx)
        options = [option for option in self.params if isinstance(option, TyperOption)]
        for option in options:
            collecting = copy(option)
            collecting.multiple = True
            collecting.add_to_parser(parser, ctx)
        given = parser.parse_args(list(args))[0]
        values: dict[str, list[object]] = {}
        for option in options:
            name = "/".join([*option.opts, *option.secondary_opts])
            for value in given.get(str(option.name), ()):
                if name == "--set":
                    key, _, setting = value.partition("=")
                    values.setdefault(f"--set {key.strip()}", []).append(setting)
                elif not option.multiple:
                    values.setdefault(name, []).append(value)
        return values
