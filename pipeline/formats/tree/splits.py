"""What the names of folders and lists say about splits and roles."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Collection
from functools import lru_cache
from typing import NamedTuple

SPLIT_WORDS = {
    "train": "train",
    "training": "train",
    "val": "val",
    "valid": "val",
    "validation": "val",
    "test": "test",
    "testing": "test",
}
LABEL_WORD = re.compile(
    r"masks?|labels?|ann|annot|annotations?|gt|(ground)?truth|seg|segmentations?|targets?"
)
IMAGE_WORD = re.compile(r"(jpeg)?images?|imgs?|photos?|frames|inputs?")

_SPLITS = SPLIT_WORDS | {"dev": "val", "eval": "val", "evaluation": "val", "trainval": "train"}
_SPLITS |= {"validate": "val", "holdout": "test", "heldout": "test"}
_SHORT = {"tr": "train", "ts": "test", "va": "val"}
# Such a name may mean a split, or anything else: `tr` is also a country, and `va` a state.
_HINTS = {
    "train": "tr tra trn learn learning fit entrenamiento entrainement entraînement apprentissage treino "
    "treinamento 训练 训练集",
    "val": "va vl vld validacion validación validacao validação validierung 验证 验证集",
    "test": "ts te tes tst prueba pruebas teste 测试 测试集",
}
_HINTED = {word: split for split, text in _HINTS.items() for word in text.split()}
_FILLER = re.compile(r"(data|sub)?sets?|data|splits?|lists?|files?|(file)?names|ids|samples|dir|folder|\d+")
_SPLIT_WORD = re.compile(
    rf"({'|'.join(_SPLITS)})(?:{_FILLER.pattern}|{LABEL_WORD.pattern}|{IMAGE_WORD.pattern})?\d*"
)


def words(name: str) -> list[str]:
    """Splits a name into words: `TrainMasks_2` has train, masks and 2."""
    return [word.casefold() for word in re.split(r"[-_. ]+|(?<=[a-z])(?=[A-Z])", name) if word]


def split_of(word: str) -> str | None:
    """Returns the split that a word stands for, such as `val2017`, `dev` or `testset`."""
    match = _SPLIT_WORD.fullmatch(word)
    return _SPLITS[match[1]] if match else None


def tells_role(word: str) -> bool:
    return bool(LABEL_WORD.fullmatch(word) or IMAGE_WORD.fullmatch(word)) or word == "ground"


class SplitName(NamedTuple):
    split: str
    rest: tuple[str, ...]
    """The words that may make it another thing's name, as `site` does in `test_site`."""


@lru_cache(4096)
def split_in(name: str) -> SplitName | None:
    """Returns the split that a folder's or a list's name speaks of."""
    parts = words(re.sub(r"[()\[\]]|(?<=\d)(?=[^\W\d])", " ", re.sub("(?i)annot$", "_annot", name)))
    if len(parts) == 2 and tells_role(parts[0]) and parts[1] in _SHORT:  # nnU-Net's imagesTr and imagesTs
        return SplitName(_SHORT[parts[1]], ())
    if not (splits := [split for word in parts if (split := split_of(word))]):
        return None
    rest = [word for word in parts if not (split_of(word) or tells_role(word) or _FILLER.fullmatch(word))]
    if {"train", "test"} <= set(splits):  # train_test_split is neither
        rest += splits[1:]
    return SplitName(splits[0], tuple(rest))


def hinted_split(name: str) -> SplitName | None:
    """Guesses the split of a name such as `ts` or `tr_images`.

    It has a `rest`, as the name may mean another thing.
    """
    plain = words(unicodedata.normalize("NFC", name))
    others = [word for word in plain if not (tells_role(word) or _FILLER.fullmatch(word))]
    return SplitName(_HINTED[others[0]], ("?",)) if len(others) == 1 and others[0] in _HINTED else None


def is_union(name: str) -> bool:
    """Whether a name joins train and val, as `trainval` and `train_val` do."""
    return "".join(words(name)[:2]).startswith("trainval")


def named_split(name: str) -> str | None:
    """Returns the split, if the name says nothing else."""
    found = split_in(name)
    return found.split if found and not found.rest else None


def stated_split(text: str) -> str:
    """Returns the split that a cell or a key names, which may be an unusual one."""
    text = unicodedata.normalize("NFKC", text)
    return named_split(text) or text.lower()


def folder_splits(folders: Collection[tuple[str, ...]]) -> dict[tuple[str, ...], "FolderSplit"]:
    """Returns the split of each path of folders in which a name speaks of one.

    A name that says more, such as `seg_test` or `test_site`, is a split only beside another split.
    So is one that only hints at it, such as `ts`.
    """
    best = {}
    for path in folders:
        named = [(n, found) for n, name in enumerate(path) if (found := split_in(name) or hinted_split(name))]
        if named:  # `test/` outweighs `train_station/` below it, and `val/` outweighs `trainval/` above it
            best[path] = min(named, key=lambda entry: (len(entry[1].rest), is_union(path[entry[0]])))
    splits_by_rest = defaultdict(set)
    for _, found in best.values():
        splits_by_rest[found.rest].add(found.split)
    result = {}
    for path, (depth, found) in best.items():
        is_sure = not found.rest or len(splits_by_rest[found.rest]) > 1
        is_taken = is_sure or bool(splits_by_rest[()] - {found.split})
        if splits_by_rest[()] == {found.split} and re.search(r"(?<!\d)\d{1,3}$", path[depth]):
            is_sure = False  # test_01 may be the first of some experiments
        result[path] = FolderSplit(found.split, "/".join(path[: depth + 1]), is_taken, is_sure)
    return result


class FolderSplit(NamedTuple):
    split: str
    folder: str
    is_taken: bool
    is_sure: bool


def split_names(names: set[str]) -> dict[str, str]:
    """Gives splits their usual names. `Validation` becomes `val`, unless two splits would then become one."""
    usual = {name: named_split(name) or name for name in names}
    return usual if len(set(usual.values())) == len(names) else {name: name for name in names}
