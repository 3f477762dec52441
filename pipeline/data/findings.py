"""All that is wrong or doubtful in a source, by kind. `check` reports it, and `ingest` acts on it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from scenelab.models.levels import Levels, range_text
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.data.sharding import Packed
from scenelab.pipeline.data.twins import Twins, settle_splits
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.formats.problems import (
    Assumption,
    Doubt,
    EmptyClass,
    InTwoSplits,
    NearDuplicate,
    NearlyBlack,
    Problem,
    UnusedFile,
    WhollyVoid,
)

EXAMPLES = 3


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
    problems += _doubts(listed, summaries)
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
    deep = data_levels(listed, summaries).deep
    for summary in summaries:
        sample = samples[summary.split, summary.id]
        doubts += [remark.doubt(sample) for remark in summary.remarks]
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


def data_levels(listed: Listed, summaries: Sequence[Summary]) -> Levels:
    return Levels.choose([summary.extent for summary in summaries], listed.levels)


def _in_two_splits(twins: Twins) -> Doubt:
    first, second, are_identical = twins
    twin = "twin" if are_identical else "near twin"
    return (InTwoSplits if are_identical else NearDuplicate)(
        second.image,
        f"it is in {second.split}, and its {twin} {first.image} is in {first.split}.",
        "keep both in one split, or remove one, or the scores will flatter the model.",
    )
