"""Keeps one value of an option from replacing another in silence."""

import sys
from copy import copy
from itertools import groupby
from typing import Any

from typer.core import TyperCommand, TyperOption

from scenelab.pipeline.storage.credentials import redacted


class StrictCommand(TyperCommand):
    """Refuses two values for an option that takes one, and warns when one `--set` overrides another."""

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for option, values in self._given_values(ctx, args).items():
            if "--set" in option.opts:
                _warn_of_overrides(values)
            elif len(values) > 1 and not option.multiple:
                name = "/".join([*option.opts, *option.secondary_opts])
                listed = redacted(" and ".join(map(repr, dict.fromkeys(values))))
                ctx.fail(f"{name} takes one value, and was given {listed}. Leave out all but one.")
        return super().parse_args(ctx, args)

    def _given_values(self, ctx: Any, args: list[str]) -> dict[TyperOption, list[Any]]:
        """Returns each option's values in their order, without immediate repeats."""
        parser = self.make_parser(ctx)
        options = [option for option in self.params if isinstance(option, TyperOption)]
        for option in options:
            collecting = copy(option)
            collecting.multiple = True
            collecting.add_to_parser(parser, ctx)
        given = parser.parse_args(list(args))[0]
        return {
            option: [value for value, _ in groupby(given.get(str(option.name), ()))] for option in options
        }


def _warn_of_overrides(settings: list[str]) -> None:
    """Scripts append a setting to shared ones on purpose, so that is no error."""
    latest: dict[str, str] = {}
    for setting in settings:
        key = setting.partition("=")[0].strip()
        if latest.setdefault(key, setting) != setting:
            print(redacted(f"Warning: --set {setting} replaces --set {latest[key]}"), file=sys.stderr)
        latest[key] = setting
