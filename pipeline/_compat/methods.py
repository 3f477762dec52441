"""Released methods that their classes no longer need."""

from typing import Any


def void_inks(description: Any) -> Any:
    return description.void_values()


def with_presets(recipe: Any, keys: object) -> Any:
    """`default` is one recipe, so no key is a preset that could be dropped."""
    return recipe


def plain(recipe: Any) -> Any:
    """Without the settings that are `default`'s own."""
    from scenelab.pipeline.training.earlier_default import DROPPED, REVISED

    values, defaults = recipe.flat(), type(recipe)().flat()
    settings = [*DROPPED.items(), *((key, own) for key, (own, _) in REVISED["default"].items())]
    return recipe.changed({key: defaults[key] for key, own in settings if values[key] == own})


def predates_set_up(folder: Any) -> bool:
    from scenelab.pipeline.training.run_folder import RunRecord

    return bool(folder.record.exists() and RunRecord.read(folder.record).choices is None)


def on_step(terminal: Any, step: Any) -> None:
    terminal.progress("Training", step.done, step.total, str(step))


def on_image(terminal: Any, done: int, total: int) -> None:
    terminal.progress("Evaluating", done, total, f"{done}/{total} images")


def table(terminal: Any, table: Any) -> None:
    terminal.out.print(table.drawn(), soft_wrap=False)
