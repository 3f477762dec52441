"""YAML that users type: recipes and descriptions of data."""

from typing import Any

import yaml

from scenelab.models.errors import InputError


class _UniqueKeys(yaml.constructor.BaseConstructor):
    """PyYAML would let a second `train:` replace the first without a word."""

    def construct_mapping(self, node: yaml.MappingNode, deep: bool = False) -> dict[Any, Any]:
        names = [key.value for key, _ in node.value]
        for position, (key, _) in enumerate(node.value):
            if key.value in names[:position]:
                raise yaml.MarkedYAMLError(problem=f"{key.value} is given twice", problem_mark=key.start_mark)
        return super().construct_mapping(node, deep)


class TypedLoader(yaml.SafeLoader, _UniqueKeys):
    pass


class TextLoader(yaml.BaseLoader, _UniqueKeys):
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
