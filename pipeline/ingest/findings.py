"""All that is wrong or doubtful in a source, by kind. `check` reports it, and `ingest` acts on it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence
from statistics import median_low

from pydantic import BaseModel

from scenelab.models.images.pixel_sizes import PixelSizeError, zoom_between
from scenelab.models.levels import Levels, range_text
from scenelab.pipeline.data.band_statistics import band_mismatch, choose_bands, with_tags
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.base import Sample
from scenelab.pipeline.formats.listing import Listed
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
from scenelab.pipeline.ingest.sharding import Packed
from scenelab.pipeline.ingest.twins import Relation, Twins
from scenelab.pipeline.ingest.validation_split import settle_splits

EXAMPLES, NAMED_CLASSES = 3, 10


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
        """Assumptions and unused files differ from each other, so more of them show."""
        return self.cases[: 5 * EXAMPLES if self.kind in (Assumption.KIND, UnusedFile.KIND) else EXAMPLES]

    def text(self) -> str:
        lines, shown = [f"{self.kind} ({self.count})"], self.examples()
        for case, following in zip(shown, [*shown[1:], None], strict=True):
            lines.append(f"  {case.file}: {case.cause}")
            if following is None and self.count > len(shown):
                lines.append(f"  and {self.count - len(shown)} more")
            if following is None or following.fix != case.fix:
                lines.append(f"  Fix: {case.fix}")
        return "\n".join(lines)


def findings(
    listed: Listed,
    packed: Sequence[Packed],
    shown: Callable[[str], str],
    twins: Sequence[Twins] | None = None,
) -> list[Finding]:
    """Errors first, and of those first the ones that cause others. `shown` words a path for the user."""
    problems = [*listed.listing.problems, *(problem for result in packed for problem in result.problems)]
    summaries = [summary for result in packed for summary in result.summaries]
    problems += _doubts(listed, summaries) + _missing_classes(listed, summaries)
    problems += map(_in_two_splits, settle_splits(listed, summaries)[1] if twins is None else twins)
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


def class_pixels(summaries: Sequence[Summary]) -> Counter[int]:
    pixels: Counter[int] = Counter()
    for summary in summaries:
        pixels.update(summary.pixels)
    return pixels


def class_images(summaries: Sequence[Summary]) -> dict[str, Counter[int]]:
    """By split, the number of images that show each class."""
    images: dict[str, Counter[int]] = defaultdict(Counter)
    for summary in summaries:
        images[summary.split].update(summary.pixels.keys())
    return dict(images)


def _missing_classes(listed: Listed, summaries: Sequence[Summary]) -> list[Problem]:
    images, doubts = class_images(summaries), list[Problem]()
    shown = set().union(*images.values())
    for split in ("train", "val", "test"):
        if split in images and (missing := sorted(shown - images[split].keys())):
            names = ", ".join(repr(listed.listing.classes[index]) for index in missing[:NAMED_CLASSES])
            names += f" and {len(missing) - NAMED_CLASSES} more" * (len(missing) > NAMED_CLASSES)
            them = "them" if len(missing) > 1 else "it"
            effect = "no model can learn" if split == "train" else f"scores on {split} say nothing about"
            cause = f"no image in {split} shows {names}, so {effect} {them}."
            doubts.append(MissingClass(listed.root, cause, f"add images of other scenes that show {them}."))
    return doubts


def _doubts(listed: Listed, summaries: list[Summary]) -> list[Problem]:
    samples, pixels = {(s.split, s.id): s for s in listed.listing.samples}, class_pixels(summaries)
    fix = "check the labels' values, or drop the class."
    if benchmark := listed.listing.names_from:
        fix = (
            f"these are the class names of {benchmark}. If it is other data, list its classes "
            "in classes.txt, or under `classes` in dataset.yaml."
        )
    doubts: list[Problem] = [
        EmptyClass(listed.root, f"no label shows {name!r}.", fix)
        for index, name in enumerate(listed.listing.classes)
        if summaries and not pixels[index]
    ]
    levels = data_levels(listed, summaries)
    deep, sizes = None if levels.bands else levels.deep, pixel_sizes(listed, summaries)
    if sizes and (unknown := [s for s in summaries if (s.split, s.id) not in sizes]):
        cause = (
            f"it states no pixel size, so it is taken to have the others' usual one (images: {len(unknown)})."
        )
        fix = "give it in dataset.yaml, as in `pixel_size: 0.1 um`, or in a table's column pixel_size."
        doubts.append(Assumption(samples[unknown[0].split, unknown[0].id].image, cause, fix))
    for summary in summaries:
        sample = samples[summary.split, summary.id]
        doubts += [r.doubt(sample) for r in summary.remarks if not levels.bands or r.kind != UnusedBands.KIND]
        doubts += unlike_the_others(sample, summary, levels, sizes.get((summary.split, summary.id)))
        if not summary.pixels:
            doubts.append(WhollyVoid(sample.label, "every pixel is void.", "label the image, or remove it."))
        low, high = summary.extent.shown(deep)
        if (
            deep
            and summary.is_deep
            and not summary.is_blank
            and min(high, 255) - max(low, 0) < 16
            and (high < 16 or low < high)
        ):
            cause = (
                f"its levels, {range_text(summary.extent[:2])}, hardly show in the range {range_text(deep)}, "
                "which the other photos share."
            )
            fix = (
                "save all photos on one scale, or give black and white in dataset.yaml: `levels: [0, 4095]`."
            )
            doubts.append(NearlyBlack(sample.image, cause, fix))
        elif not summary.is_deep and 0 < high < 16:
            cause = f"it is nearly black, with no level over {high:g} of 255."
            doubts.append(
                NearlyBlack(sample.image, cause, "export it again from the original, or remove it.")
            )
    return doubts


def unlike_the_others(
    sample: Sample, summary: Summary, levels: Levels, pixel_size: float | None
) -> list[Problem]:
    problems, own = list[Problem](), summary.bands
    if levels.bands and levels.stored_bands not in (own.count, own.count - own.ends_in_transparency):
        cause = f"it has {own.count} band{'s' * (own.count > 1)}, and the others have {levels.stored_bands}."
        problems.append(
            OtherBands(sample.image, cause, "save it with their bands, or leave it out with `exclude`.")
        )
    elif mismatch := band_mismatch(own, levels):
        problems.append(
            OtherBands(sample.image, mismatch, "name its bands as theirs, or leave it out with `exclude`.")
        )
    elif (
        levels.bands
        and own.count == levels.stored_bands
        and own.ends_in_transparency
        and own.low[-1:] == own.high[-1:]
    ):
        cause = f"its last band is plain alpha, and is read as {levels.bands.names[-1]}."
        problems.append(
            Assumption(sample.image, cause, "if it lacks that band, leave it out with `exclude`.")
        )
    try:
        zoom_between(pixel_size, levels.pixel_size)
    except PixelSizeError as error:
        fix = "correct it, or write `pixel_size: none` in dataset.yaml to ignore all."
        problems.append(OtherPixelSize(sample.image, str(error), fix))
    return problems


def pixel_sizes(listed: Listed, summaries: Sequence[Summary]) -> dict[tuple[str, str], float]:
    """By split and id, where one is known. A table or a sidecar goes before the file's own."""
    usual, stated = (
        listed.description.pixel_size,
        {(s.split, s.id): s.pixel_size for s in listed.listing.samples},
    )
    sizes = {(s.split, s.id): stated.get((s.split, s.id)) or s.pixel_size or usual for s in summaries}
    return {key: float(f"{size:.6g}") for key, size in sizes.items() if size and usual != 0}


def data_levels(listed: Listed, summaries: Sequence[Summary]) -> Levels:
    levels = Levels.choose([summary.extent for summary in summaries], listed.levels)
    training = [summary.bands for summary in summaries if summary.split == "train"]
    levels.bands = choose_bands([s.bands for s in summaries], training, bool(levels.deep), listed.description)
    if sizes := pixel_sizes(listed, summaries):
        levels.pixel_size = median_low(
            [s for (split, _), s in sizes.items() if split == "train"] or sizes.values()
        )
    return with_tags(levels, [summary.bands for summary in summaries], listed.description)


def _in_two_splits(twins: Twins) -> Doubt:
    first, second, relation = twins
    kind = {Relation.IDENTICAL: InTwoSplits, Relation.NEAR: NearDuplicate}.get(relation, SharedContent)
    return kind(
        second.image,
        f"it is in {second.split}, and its {relation.value} {first.image} is in {first.split}.",
        "keep both in one split, or remove one, or the scores will flatter the model.",
    )
