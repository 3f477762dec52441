"""Released functions from `jobs/`."""

from dataclasses import replace
from typing import Any


def plain_arms(arms: list[Any]) -> list[Any]:
    return [replace(arm, recipe=arm.recipe.plain()) for arm in arms]


def print_diagnosis(terminal: Any, result: Any) -> None:
    terminal.show(result, False)
