"""Readers for a user's own masks, where each folder's class file counts for the masks below it."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cache, partial
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import CLASS_TABLE, Listing, Reading, Sample
from scenelab.pipeline.formats.labels.class_tables import class_files, read_class_file
from scenelab.pipeline.formats.labels.legend import Legend
from scenelab.pipeline.formats.labels.masks import read_mask
from scenelab.pipeline.formats.labels.readings import infer_legend
from scenelab.pipeline.formats.problems import Problem, collecting_remarks


def with_legends(
    root: Path,
    samples: Sequence[Sample],
    problems: list[Problem],
    reading: Reading,
    complete: Callable[[Legend | None], Legend | None] = lambda stated: stated,
) -> Listing:
    """Gives each sample its reader. `complete` adds what the layout knows to a class file.

    Classes of one name are one class.
    """
    masks = list(dict.fromkeys(sample.label for sample in samples))
    description = reading.description
    in_folder = cache(class_files)
    nearest = {}
    for folder in (root, *sorted({mask.parent for mask in masks})):
        above = (path for f in (folder, *folder.parents) if f.is_relative_to(root) for path in in_folder(f))
        nearest[folder] = next(above, None)
    with collecting_remarks() as remarks:
        tables = {
            p: read_class_file(p) for p in dict.fromkeys(nearest.values()) if p and not description.class_of
        }
    problems = [*problems, *remarks]
    distinct = [legend for n, legend in enumerate(tables.values()) if legend not in list(tables.values())[:n]]
    parts: dict[int, list[Path]] = defaultdict(list)
    for mask in masks:
        table = nearest[mask.parent]
        if len(distinct) > 1 and not table:
            cause = "it has no class file, and those of the other folders differ from each other."
            raise InputError(mask.parent, cause, "copy the right one here.")
        parts[distinct.index(tables[table]) if table in tables else 0].append(mask)
    if len(parts) > 1:  # a plain list in dataset.yaml can then give only the order
        reading = replace(reading, description=replace(description, names=[]))
    legends = {}
    for place, members in sorted(parts.items()) or [(0, [])]:
        stated = complete(distinct[place] if distinct else None)
        legends[place], doubts = infer_legend(stated, members, reading)
        problems = problems + doubts
    classes = list(dict.fromkeys(name for legend in legends.values() for name in legend.classes))
    if len(parts) > 1 and description.names:
        if set(classes) != set(description.names):
            description.refuse_classes("the folders' class files number them, each in its own way")
        classes = description.names
    legends = {place: legend.renumbered(classes) for place, legend in legends.items()}
    readers = {place: partial(read_mask, legend=legend) for place, legend in legends.items()}
    by_folder = {mask.parent: readers[place] for place, members in parts.items() for mask in members}
    samples = [replace(sample, read_label=by_folder[sample.label.parent]) for sample in samples]
    palette = next(iter(legends.values())).palette()
    return Listing(classes, samples, palette, problems, True, dict.fromkeys(tables, CLASS_TABLE))
