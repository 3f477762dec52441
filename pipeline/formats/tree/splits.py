"""The usual names of splits."""

import re

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}


def words(name: str) -> list[str]:
    """`TrainMasks_2` has train, masks and 2."""
    return [word.casefold() for word in re.split(r"[-_. ]+|(?<=[a-z])(?=[A-Z])", name) if word]


def split_of(word: str) -> str | None:
    """Of a word in a folder's name, such as `val2017` or `dev`."""
    return (SPLIT_WORDS | {"dev": "val", "eval": "val"}).get(word.rstrip("0123456789"))


def split_names(names: set[str]) -> dict[str, str]:
    """`Validation` becomes `val`, unless two splits would then become one."""
    usual = {name: SPLIT_WORDS.get(name.lower(), name) for name in names}
    return usual if len(set(usual.values())) == len(names) else {name: name for name in names}
