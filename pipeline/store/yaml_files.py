"""YAML that users type: recipes and descriptions of data."""

from typing import Any

import yaml

from scenelab.models.errors import InputError


class _UniqueKeys(yaml.composer.Composer):
    """PyYAML would let a second `train:` replace the first without a word.

    It checks the keys as they are written, so one may still override what `<<` merges in.
    """

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        names = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in names[:position]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return node


class TypedLoader(_UniqueKeys, yaml.SafeLoader):
    pass


class TextLoader(_UniqueKeys, yaml.BaseLoader):
    """Every scalar stays text, so that classes may be called `no`, `null` or `010`."""


def parse_yaml(
    text: str | bytes, origin: object, loader: type[TypedLoader | TextLoader] = TypedLoader
) -> Any:
    try:
        return yaml.load(text, loader)
    except yaml.MarkedYAMLError as error:
        line = f" in line {error.problem_mark.line + 1}" if error.problem_mark else ""
        raise InputError(
            origin, f"not valid YAML{line} ({error.problem}).", "correct it; indent with spaces."
        ) from error
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        reason = str(error).splitlines()[0]
        raise InputError(
            origin, f"not valid YAML ({reason}).", "correct it, and save it as UTF-8."
        ) from error
