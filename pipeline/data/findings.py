"""All that is wrong or doubtful in a source, by kind. `check` reports it, and `ingest` acts on it."""

from collections import Counter, defaultdict
from collections.abc import Callable, Sequence

from pydantic import BaseModel

from scenelab.pipeline.data.sharding import Packed, Summary
from scenelab.pipeline.formats.listing import Listed
from scenelab.pipeline.formats.problems import (
    Assumption,
    Doubt,
    EmptyClass,
    InTwoSplits,
    NearlyBlack,
    Problem,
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
        """Assumptions differ from each other, so all of them show."""
        return self.cases[: 5 * EXAMPLES if self.kind == Assumption.KIND else EXAMPLES]

    def text(self) -> str:
        lines, shown = [f"{self.kind} ({self.count})"], self.examples()
        for case, following in zip(shown, [*shown[1:], None], strict=True):
            lines.append(f"  {case.file}: {case.cause}")
            if following is None and self.count > len(shown):
                lines.append(f"  and {self.count - len(shown)} more")
            if following is None or following.fix != case.fix:
                lines.append(f"  Fix: {case.fix}")
        return "\n".join(lines)


def findings(listed: Listed, packed: Sequence[Packed], shown: Callable[[str], str]) -> list[Finding]:
    """Errors first, and of those first the ones that cause others. `shown` words a path for the user."""
    problems = [*listed.listing.problems, *(problem for result in packed for problem in result.problems)]
    problems += _doubts(listed, [summary for result in packed for summary in result.summaries])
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
    doubts: list[Problem] = [
        EmptyClass(listed.root, f"no label shows {name!r}.", "check the labels' values, or drop the class.")
        for index, name in enumerate(listed.listing.classes)
        if summaries and not pixels[index]
    ]
    first: dict[bytes, Summary] = {}
    for summary in summaries:
        sample, other = samples[summary.split, summary.id], first.setdefault(summary.photo, summary)
        if not summary.pixels:
            doubts.append(WhollyVoid(sample.label, "every pixel is void.", "label the image, or remove it."))
        if 0 < summary.brightest < 16:
            cause = "it is nearly black, as a photo of 12 bits is in a file of 16."
            doubts.append(NearlyBlack(sample.image, cause, "scale it to the file's whole range."))
        if other.split != summary.split:
            twin = samples[other.split, other.id].image
            doubts.append(
                InTwoSplits(
                    sample.image,
                    f"it is in {summary.split}, and its twin {twin} is in {other.split}.",
                    "remove one of them, or the scores will flatter the model.",
                )
            )
    return doubts
