"""All that is wrong or doubtful in a source, by kind. `check` reports it, and `ingest` acts on it."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from pydantic import BaseModel

from scenelab.models.images.pixel_sizes import PixelSizeError, zoom_between
from scenelab.models.levels import Levels, range_text
from scenelab.pipeline.data.band_statistics import band_mismatch
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.problems import (
    Assumption,
    Doubt,
    EmptyClass,
    InTwoSplits,
    MissingClass,
    NearDuplicate,
    NearlyBlack,
    OtherBands,
    OtherPixelSize,
    Problem,
    SharedContent,
    UnusedBands,
    UnusedFile,
    WhollyVoid,
)
from scenelab.pipeline.ingest.contents import Contents
from scenelab.pipeline.ingest.twins import Relation, Twins

EXAMPLES = 3
NAMED_CLASSES = 10
NEARLY_BLACK = 16  # of 255: a photo with no brighter level shows nothing, or is a mask of class indices


class Case(BaseModel):
    file: str
    cause: str
    fix: str


class Finding(BaseModel):
    kind: str
    is_error: bool
    skippable: bool
    count: int
    cases: list[Case]

    def examples(self) -> list[Case]:
        """Returns the cases to print. Assumptions and unused files differ from each other, so more show."""
        return self.cases[: 5 * EXAMPLES if self.kind in (Assumption.KIND, UnusedFile.KIND) else EXAMPLES]

    def text(self) -> str:
        lines = [f"{self.kind} ({self.count})"]
        shown = self.examples()
        for case, following in zip(shown, [*shown[1:], None], strict=True):
            lines.append(f"  {case.file}: {case.cause}")
            if following is None and self.count > len(shown):
                lines.append(f"  and {self.count - len(shown)} more")
            if following is None or following.fix != case.fix:
                lines.append(f"  Fix: {case.fix}")
        return "\n".join(lines)


def findings(contents: Contents, shown: Callable[[str], str]) -> list[Finding]:
    """Returns the errors, first those that cause others, and then the warnings. `shown` words a path."""
    problems = [
        *contents.listed.listing.problems,
        *(problem for part in contents.packed for problem in part.problems),
        *_empty_classes(contents),
        *_unknown_pixel_sizes(contents),
        *(problem for summary in contents.summaries for problem in _sample_problems(contents, summary)),
        *_classes_missing_from_splits(contents),
        *map(_in_two_splits, contents.twins),
    ]
    by_kind: dict[type[Problem], dict[str, Case]] = defaultdict(dict)
    for problem in sorted(problems, key=lambda problem: (isinstance(problem, Doubt), problem.SKIPPABLE)):
        case = Case(file=shown(problem.subject), cause=shown(problem.cause), fix=shown(problem.fix))
        by_kind[type(problem)][str(problem)] = case  # an annotation file may fail alike for many images
    return [
        Finding(
            kind=kind.KIND,
            is_error=not issubclass(kind, Doubt),
            skippable=kind.SKIPPABLE,
            count=len(cases),
            cases=list(cases.values()),
        )
        for kind, cases in by_kind.items()
    ]


def unlike_the_others(
    sample: Sample, summary: Summary, levels: Levels, pixel_size: float | None
) -> list[Problem]:
    """Returns the ways in which a photo's bands or pixel size do not fit a data set with these levels."""
    problems: list[Problem] = []
    bands = summary.bands
    is_last_plain_alpha = bands.ends_in_transparency and bands.low[-1:] == bands.high[-1:]
    if levels.bands and not bands.has_count(levels.stored_bands):
        noun = "bands" if bands.count > 1 else "band"
        cause = f"it has {bands.count} {noun}, and the others have {levels.stored_bands}."
        fix = "save it with their bands, or leave it out with `exclude`."
        problems.append(OtherBands(sample.image, cause, fix))
    elif mismatch := band_mismatch(bands, levels):
        fix = "name its bands as theirs, or leave it out with `exclude`."
        problems.append(OtherBands(sample.image, mismatch, fix))
    elif levels.bands and bands.count == levels.stored_bands and is_last_plain_alpha:
        cause = f"its last band is plain alpha, and is read as {levels.bands.names[-1]}."
        fix = "if it lacks that band, leave it out with `exclude`."
        problems.append(Assumption(sample.image, cause, fix))
    try:
        zoom_between(pixel_size, levels.pixel_size)
    except PixelSizeError as error:
        fix = "correct it, or write `pixel_size: none` in dataset.yaml to ignore all."
        problems.append(OtherPixelSize(sample.image, str(error), fix))
    return problems


def _empty_classes(contents: Contents) -> list[Problem]:
    fix = "check the labels' values, or drop the class."
    if benchmark := contents.listed.listing.names_from:
        fix = (
            f"these are the class names of {benchmark}. If it is other data, list its classes "
            "in classes.txt, or under `classes` in dataset.yaml."
        )
    return [
        EmptyClass(contents.listed.root, f"no label shows {name!r}.", fix)
        for index, name in enumerate(contents.classes)
        if contents.summaries and not contents.class_pixels[index]
    ]


def _unknown_pixel_sizes(contents: Contents) -> list[Problem]:
    unknown = [summary for summary in contents.summaries if summary.key not in contents.pixel_sizes]
    if not unknown or not contents.pixel_sizes:
        return []
    cause = f"it states no pixel size, so it is taken to have the others' usual one (images: {len(unknown)})."
    fix = "give it in dataset.yaml, as in `pixel_size: 0.1 um`, or in a table's column pixel_size."
    return [Assumption(contents.samples[unknown[0].key].image, cause, fix)]


def _sample_problems(contents: Contents, summary: Summary) -> Iterator[Problem]:
    sample = contents.samples[summary.key]
    levels = contents.levels
    for remark in summary.remarks:
        if not (levels.bands and remark.kind == UnusedBands.KIND):
            yield remark.doubt(sample)
    yield from unlike_the_others(sample, summary, levels, contents.pixel_sizes.get(summary.key))
    if not summary.pixels:
        yield WhollyVoid(sample.label, "every pixel is void.", "label the image, or remove it.")
    yield from _hardly_visible(sample, summary, levels)


def _hardly_visible(sample: Sample, summary: Summary, levels: Levels) -> Iterator[Problem]:
    deep = None if levels.bands else levels.deep
    low, high = summary.extent.shown(deep)
    if not summary.extent.is_deep:
        if 0 < high < NEARLY_BLACK:
            cause = f"it is nearly black, with no level over {high:g} of 255."
            yield NearlyBlack(sample.image, cause, "export it again from the original, or remove it.")
        return
    is_faint = min(high, 255) - max(low, 0) < NEARLY_BLACK and (high < NEARLY_BLACK or low < high)
    if deep and is_faint and not summary.is_blank:
        cause = (
            f"its levels, {range_text(summary.extent[:2])}, hardly show in the range {range_text(deep)}, "
            "which the other photos share."
        )
        fix = "save all photos on one scale, or give black and white in dataset.yaml: `levels: [0, 4095]`."
        yield NearlyBlack(sample.image, cause, fix)


def _classes_missing_from_splits(contents: Contents) -> Iterator[Problem]:
    images = contents.class_images
    shown = set().union(*images.values())
    for split in ("train", "val", "test"):
        if split in images and (missing := sorted(shown - images[split].keys())):
            names = ", ".join(repr(contents.classes[index]) for index in missing[:NAMED_CLASSES])
            if len(missing) > NAMED_CLASSES:
                names += f" and {len(missing) - NAMED_CLASSES} more"
            them = "them" if len(missing) > 1 else "it"
            effect = "no model can learn" if split == "train" else f"scores on {split} say nothing about"
            cause = f"no image in {split} shows {names}, so {effect} {them}."
            yield MissingClass(contents.listed.root, cause, f"add images of other scenes that show {them}.")


def _in_two_splits(twins: Twins) -> Doubt:
    first, second, relation = twins
    kind = {Relation.IDENTICAL: InTwoSplits, Relation.NEAR: NearDuplicate}.get(relation, SharedContent)
    return kind(
        second.image,
        f"it is in {second.split}, and its {relation.value} {first.image} is in {first.split}.",
        "keep both in one split, or remove one, or the scores will flatter the model.",
    )
