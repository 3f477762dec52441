"""What the values of a mask mean."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, fields, replace
from functools import cached_property
from typing import Literal

from scenelab.models.errors import InputError
from scenelab.models.images.labels import VOID, Colour
from scenelab.pipeline.formats.description import UNLISTED, Description, MaskValue, value_text
from scenelab.pipeline.formats.labels.palette import distinct_colours

USUAL_VOID = (255, 65535)
ONE_HOT = (1, 2, 3)  # the weights that give the number of a pixel's plane


@dataclass(frozen=True)
class Legend:
    classes: list[str]
    index_of: dict[MaskValue, int]
    """The index of each value's class, or VOID."""
    nearest: bool = False
    """Whether any other value counts as the nearest of these."""
    stated: Literal["values", "colours"] = "values"
    """Which of the two counts, in a mask with a palette that has both. The other is only the usual one."""
    has_own_values: bool = False
    """Whether dataset.yaml gives each class its values, which leaves no doubt about them."""
    weights: Colour | None = None
    """If masks of several bands hold numbers, each is the sum of the bands times these."""
    advice: str = ""
    """The fix for a value without a class, as it was tried on all masks."""

    @classmethod
    def numbered(cls, classes: Sequence[str], first: int = 0, void: Iterable[int] = ()) -> "Legend":
        index_of: dict[MaskValue, int] = dict.fromkeys(void, VOID)
        return cls(list(classes), index_of | {first + index: index for index in range(len(classes))})

    @classmethod
    def of(cls, names: Mapping[MaskValue, str]) -> "Legend":
        indices = {name: index for index, name in enumerate(dict.fromkeys(names.values()))}
        return cls(list(indices), {value: indices[name] for value, name in names.items()})

    @cached_property
    def values(self) -> dict[int, int]:
        return {value: index for value, index in self.index_of.items() if isinstance(value, int)}

    @cached_property
    def colours(self) -> dict[Colour, int]:
        return {value: index for value, index in self.index_of.items() if isinstance(value, tuple)}

    @cached_property
    def class_values(self) -> set[int]:
        return {value for value, index in self.values.items() if index != VOID}

    def name_of(self, value: MaskValue) -> str:
        return self.classes[self.index_of.get(value, VOID)]

    def from_one(self) -> "Legend":
        """Returns it with each class's values one higher. 0 is then void."""
        void: dict[MaskValue, int] = dict.fromkeys([0, *self.values.keys() - self.class_values], VOID)
        return replace(self, index_of=void | {v + 1: self.values[v] for v in sorted(self.class_values)})

    def renumbered(self, classes: list[str]) -> "Legend":
        order = [*map(classes.index, self.classes), VOID]
        return replace(self, classes=classes, index_of={v: order[i] for v, i in self.index_of.items()})

    def __getstate__(self) -> dict[str, object]:
        """Without the cached tables, so that its fingerprint is the same before and after its first use."""
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def palette(self) -> list[Colour] | None:
        """Returns the classes' own colours, except black, which shows void."""
        stated = {index: colour for colour, index in reversed(self.colours.items()) if any(colour)}
        others = distinct_colours(len(self.classes))
        return [stated.get(index, other) for index, other in enumerate(others)] if stated else None

    def described(self, description: Description) -> "Legend":
        """Returns this legend of a layout, with what dataset.yaml adds or replaces."""
        legend = Legend.of(description.class_of) if description.class_of else self._renamed(description)
        void = description.void_values()
        if legend.colours and len(void) == 3 and all(isinstance(value, int) for value in void):
            cause = "`void` may be three values or a colour."
            raise InputError(description.path, cause, 'write colours like "0 0 255".')
        for value in void:
            # Names that were merely listed may have been meant to start after the void value.
            is_claimed = isinstance(value, int) or description.class_of
            if is_claimed and legend.index_of.get(value, VOID) != VOID:
                cause = f"{value_text(value)} is void, and also the class {legend.name_of(value)!r}."
                fix = "name that class in `void`, or give each class its value: `classes: {road: 1, sky: 2}`."
                raise InputError(description.path, cause, fix)
        index_of = legend.index_of | dict.fromkeys(void, VOID)
        if legend.colours:  # among colours, a value that the user wrote is a grey
            greys = [v for v in (*description.class_of, *void) if isinstance(v, int) and 0 <= v < 256]
            index_of = {(grey, grey, grey): index_of[grey] for grey in greys} | index_of
        # Where 255 is a class of few, 65535 is its white in 16 bits.
        elif index_of.get(255, index_of.get(UNLISTED, VOID)) == VOID or len(legend.classes) > 255:
            index_of = dict.fromkeys(list[MaskValue](USUAL_VOID), VOID) | index_of
        has_own_values = bool(description.class_of)
        return replace(legend, index_of=index_of, nearest=description.nearest, has_own_values=has_own_values)

    def _renamed(self, description: Description) -> "Legend":
        """A plain list names the values from 0. Beside a colour table it can only give the order."""
        if not description.names or description.names == self.classes:
            return self
        if not self.colours:
            return Legend.numbered(description.names)
        if set(description.names) != set(self.classes):
            description.refuse_classes("a colour table names them otherwise")
        return self.renumbered(description.names)


def is_background(name: str) -> bool:
    """Tools spell it `Background`, `_background_` or `__background__`."""
    return name.casefold().strip("_") == "background"


def after_background(names: Iterable[str]) -> list[str]:
    """Returns the classes of a layout of shapes, where all that is not drawn is background."""
    return list(dict.fromkeys(["background", *(name for name in names if not is_background(name))]))
