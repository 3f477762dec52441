"""The kinds of fault that a source's files can have. `check` groups its findings by them."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import ClassVar

from scenelab.models.errors import InputError


class Problem(InputError):
    KIND: ClassVar[str]
    SKIPPABLE: ClassVar[bool] = True
    """Whether leaving its files out settles it."""


class Unreadable(Problem):
    KIND = "unreadable files"


class TooLarge(Problem):
    KIND = "too many pixels"


class Unpaired(Problem):
    KIND = "unpaired files"


class SameName(Problem):
    KIND = "files with one name"


class OtherSize(Problem):
    KIND = "sizes that differ"


class UnknownValue(Problem):
    KIND = "unknown values"


class LossyMask(Problem):
    KIND = "masks saved as JPEG"


class AmbiguousMask(Problem):
    KIND = "ambiguous masks"


class BadAnnotation(Problem):
    KIND = "unusable annotations"


class UnclearClasses(Problem):
    KIND = "values of unclear meaning"
    SKIPPABLE = False


class NoLayout(Problem):
    KIND = "files that pair in no known way"


class PartedGroup(Problem):
    KIND = "groups in two splits"
    SKIPPABLE = False


class OtherBands(Problem):
    KIND = "photos with other bands"
    SKIPPABLE = False


class OtherPixelSize(Problem):
    KIND = "pixel sizes that are far apart"
    SKIPPABLE = False


class Doubt(Problem):
    """Only a warning: the files are used as they are."""


class Assumption(Doubt):
    KIND = "assumptions"


def borrowed_names(root: object, benchmark: str) -> Assumption:
    cause = f"it has the folders of {benchmark}, so its classes get that benchmark's names."
    return Assumption(root, cause, "if it is other data, name its classes in classes.txt or dataset.yaml.")


class EmptyClass(Doubt):
    KIND = "classes with no pixels"


class MissingClass(Doubt):
    KIND = "classes that a split lacks"


class WhollyVoid(Doubt):
    KIND = "wholly void images"


class NearlyBlack(Doubt):
    KIND = "nearly black images"


class InTwoSplits(Doubt):
    KIND = "the same image in two splits"


class NearDuplicate(Doubt):
    KIND = "near duplicates in two splits"


class SharedContent(Doubt):
    KIND = "overlapping tiles and augmented copies in two splits"


class UnusedFile(Doubt):
    KIND = "files that were not used"


class UnusedBands(Doubt):
    KIND = "bands that are not read"


class Turned(Doubt):
    KIND = "EXIF turns that may part photo and label"


class UnclearSplit(Doubt):
    KIND = "names that may mean a split"


class TwoReadings(Doubt):
    KIND = "labels with two readings"


class UnchangedDraft(Doubt):
    KIND = "model-labelled drafts that are unchanged"


class StrayValues(Doubt):
    KIND = "values that are not listed"


_remarks: ContextVar[list[Doubt] | None] = ContextVar("remarks", default=None)


def remark(doubt: Doubt) -> None:
    """Warns of a file that its reader reads all the same."""
    if (remarks := _remarks.get()) is not None:
        remarks.append(doubt)


@contextmanager
def collecting_remarks() -> Iterator[list[Doubt]]:
    """Collects the remarks that this thread makes."""
    remarks: list[Doubt] = []
    token = _remarks.set(remarks)
    try:
        yield remarks
    finally:
        _remarks.reset(token)
