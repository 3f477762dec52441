"""YAML that users type: recipes and descriptions of data."""

from itertools import chain
from typing import Any, NamedTuple

import yaml

from scenelab.models.errors import InputError

MAX_DEPTH = 32
MAX_REPEATED_CHARACTERS = 1_000_000


class _Extent(NamedTuple):
    """The size of a node once all its aliases are written out."""

    characters: int
    depth: int


class _CheckingComposer(yaml.composer.Composer):
    """Refuses repeated keys, and nesting or aliases that would stall or overflow a reader of the result."""

    def compose_document(self) -> yaml.Node | None:
        self._extents: dict[yaml.Node, _Extent] = {}
        self._depth = 0
        self._repeated_characters = 0
        return super().compose_document()

    def compose_node(self, parent: yaml.Node | None, index: yaml.Node | int | None) -> yaml.Node:
        event = self.peek_event()  # type: ignore[attr-defined]
        self._depth += 1
        if self._depth > MAX_DEPTH:
            raise _refusal(f"it nests more than {MAX_DEPTH} levels deep", event)
        node = super().compose_node(parent, index)
        self._depth -= 1
        if isinstance(event, yaml.AliasEvent):
            self._check_alias(node, event)
        else:
            self._extents[node] = self._extent(node)
        return node

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        """PyYAML would let a second `train:` replace the first. A key may override what `<<` merges in."""
        node = super().compose_mapping_node(anchor)
        names: set[str] = set()
        for key, _ in node.value:
            if isinstance(key, yaml.ScalarNode):
                if key.value in names:
                    raise _refusal(f"{key.value} is given twice", key)
                names.add(key.value)
        return node

    def _check_alias(self, target: yaml.Node, alias: yaml.AliasEvent) -> None:
        if (extent := self._extents.get(target)) is None:  # the target has not ended yet
            raise _refusal(f"*{alias.anchor} refers to what contains it", alias)
        if self._depth + extent.depth > MAX_DEPTH:
            raise _refusal(f"it nests more than {MAX_DEPTH} levels deep", alias)
        self._repeated_characters += extent.characters
        if self._repeated_characters > MAX_REPEATED_CHARACTERS:
            raise _refusal(f"its aliases repeat more than {MAX_REPEATED_CHARACTERS:,} characters", alias)

    def _extent(self, node: yaml.Node) -> _Extent:
        if isinstance(node, yaml.ScalarNode):
            return _Extent(len(node.value) + len(", "), 1)
        children = chain.from_iterable(node.value) if isinstance(node, yaml.MappingNode) else node.value
        extents = [self._extents[child] for child in children]
        characters = sum(extent.characters for extent in extents) + len("[]")
        return _Extent(characters, 1 + max((extent.depth for extent in extents), default=0))


def _refusal(problem: str, place: yaml.Event | yaml.Node) -> yaml.MarkedYAMLError:
    return yaml.MarkedYAMLError(problem=problem, problem_mark=place.start_mark)  # type: ignore[arg-type]


class TypedLoader(_CheckingComposer, yaml.SafeLoader):
    """Scalars become numbers, booleans and None, as usual."""


class TextLoader(_CheckingComposer, yaml.BaseLoader):
    """Every scalar stays text, so that classes may be called `no`, `null` or `010`."""


def parse_yaml(
    text: str | bytes, origin: object, loader: type[TypedLoader | TextLoader] = TypedLoader
) -> Any:
    """Parses YAML. If it is not valid, the error names its `origin`."""
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        is_alias = "alias" in f"{error.context} {error.problem}"
        fix = "put a text that starts with * in quotes." if is_alias else "correct it; indent with spaces."
        raise InputError(origin, f"not valid YAML{line} ({error.problem}).", fix) from error
    except (yaml.YAMLError, ValueError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            origin, f"not valid YAML ({reason}).", "correct it, and save it as UTF-8."
        ) from error
