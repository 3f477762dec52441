"""dataset.yaml's `exclude`: images that are left out, and stay in the source."""

from collections import defaultdict
from dataclasses import replace
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import SETTINGS, Listing, Sample
from scenelab.pipeline.formats.description import Description
from scenelab.pipeline.formats.problems import Assumption, Unpaired
from scenelab.pipeline.formats.tree import files


def without_excluded(listing: Listing, root: Path, description: Description) -> Listing:
    """Drops the samples that `exclude` names.

    An entry is an id, `SPLIT/ID`, a photo's name or path, or a .txt file with one on each line.
    """
    if not description.exclude:
        return listing
    lists = exclusion_lists(description)
    entries = [entry for entry in description.exclude if not entry.lower().endswith(".txt")]
    entries += [line for path in lists for line in files.read_lines(path) if not line.startswith("#")]
    named: dict[str, list[Sample]] = defaultdict(list)
    has_val = any(sample.split == "val" for sample in listing.samples)
    for sample in listing.samples:
        drawn = [f"val/{sample.id}"] if sample.split == "train" and not has_val else []  # val is made later
        path = files.below(sample.image, root) if sample.image.is_relative_to(root) else sample.id
        for name in {sample.id, f"{sample.split}/{sample.id}", *drawn, path, sample.image.name}:
            named[files.plain_text(name)].append(sample)
    gone = dict[tuple[str, str], Sample]()
    problems = list(listing.problems)
    for entry in entries:
        name = files.plain_path(entry)
        found = [s for s in named[name] if name == f"{s.split}/{s.id}"] or named[name]
        if len(found) > 1:
            choices = " or ".join(f"{sample.split}/{sample.id}" for sample in found[:3])
            raise InputError(
                description.path, f"{entry!r}, in `exclude`, fits several images.", f"write {choices}."
            )
        faulty = [
            p
            for p in problems
            if isinstance(p, Unpaired) and f"/{Path(p.subject).as_posix()}".endswith(f"/{name}")
        ]
        problems = [problem for problem in problems if problem not in faulty]
        if not found and not faulty:
            fix = "correct it to an id that `scenelab audit` lists, or remove it."
            problems.append(Assumption(description.path, f"{entry!r}, in `exclude`, is no image.", fix))
        gone |= {sample.key: sample for sample in found}
    paths = [path for sample in gone.values() for path in sample.files]
    paths += [Path(problem.subject) for problem in set(listing.problems).difference(problems)]
    return replace(
        listing,
        samples=[sample for sample in listing.samples if sample.key not in gone],
        problems=problems,
        set_aside=listing.set_aside | dict.fromkeys(paths, "dataset.yaml excludes it"),
    )


def exclusion_lists(description: Description) -> dict[Path, str]:
    """Returns the files that `exclude` names, each with its role. They lie beside dataset.yaml."""
    names = (entry.replace("\\", "/") for entry in description.exclude if entry.lower().endswith(".txt"))
    return {description.path.parent / name: SETTINGS for name in names}
