"""Photos and masks wherever the patterns in dataset.yaml say, also with one binary mask for each class."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

from scenelab.models.errors import InputError
from scenelab.pipeline.formats.base import Format, Listing, Reading, Sample
from scenelab.pipeline.formats.description import Description
from scenelab.pipeline.formats.labels.binary_masks import read_binary_masks
from scenelab.pipeline.formats.labels.folder_legends import folder_legends
from scenelab.pipeline.formats.labels.legend import Legend, is_background
from scenelab.pipeline.formats.labels.masks import read_mask
from scenelab.pipeline.formats.problems import Assumption, Problem, SameName, Unpaired
from scenelab.pipeline.formats.splitting import with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.path_patterns import PathPattern
from scenelab.pipeline.formats.tree.splits import stated_split

Key = tuple[str, ...]
"""The values of the placeholders that a photo and its masks share."""


class _Matches:
    """The files that fit the patterns."""

    def __init__(self, root: Path, description: Description) -> None:
        self.pattern = PathPattern(description.photos or "", description.path)
        masks = {
            n: PathPattern(text, description.path, description.names) for n, text in description.masks.items()
        }
        self.shared = [
            name for name in self.pattern.names if all(name in mask.names for mask in masks.values())
        ]
        if not set(self.shared) - {"split"}:
            cause = "its patterns of photos and of masks share no placeholder."
            raise InputError(description.path, cause, "write {id} in both.")
        paths = {path: files.below(path, root) for path in files.walk(root)}
        self.photos = _fitting(self.pattern, paths, description)
        self.masks: dict[Key, list[tuple[str, Path]]] = defaultdict(list)
        self.mask_values: dict[Path, dict[str, str]] = {}
        keys = {self.key(values) for readings in self.photos.values() for values in readings}
        for name, pattern in masks.items():
            for path, readings in _fitting(pattern, paths, description).items():
                values = next((reading for reading in readings if self.key(reading) in keys), None)
                is_photo = path in self.photos and (
                    self.key(self.photos[path][0]) == self.key(readings[0])
                    or (not values and "class" in pattern.names)
                )
                if not is_photo:
                    values = self.mask_values[path] = values or readings[0]
                    self.masks[self.key(values)].append((name or values.get("class", ""), path))
        for named_paths in self.masks.values():
            for _, path in named_paths:
                self.photos.pop(path, None)

    def key(self, values: dict[str, str]) -> Key:
        return tuple(values[name].casefold() for name in self.shared)


def _fitting(
    pattern: PathPattern, paths: dict[Path, str], description: Description
) -> dict[Path, list[dict[str, str]]]:
    """A pattern that leaves the suffix open takes pictures and NumPy files, and not the notes beside them."""
    suffix = Path(pattern.text).suffix.lower()
    found = {
        path: readings
        for path, text in paths.items()
        if (files.is_picture(path) or path.suffix.lower() in (suffix, ".npy"))
        and (readings := list(pattern.readings(text)))
    }
    if not found:
        example = next((text for path, text in paths.items() if files.is_picture(path)), "images/a.png")
        fix = f"correct it. It is matched with whole paths such as {example}."
        raise InputError(description.path, f"no file fits the pattern {pattern.text}.", fix)
    return found


def _list(root: Path, reading: Reading) -> Listing:
    matches = _Matches(root, reading.description)
    photos = defaultdict(list)
    problems = list[Problem]()
    for path, readings in matches.photos.items():
        values = next(
            (candidate for candidate in readings if matches.key(candidate) in matches.masks), readings[0]
        )
        photos[matches.key(values)].append((path, values))
    samples = []
    layers = []
    for key, ((photo, values), *others) in photos.items():
        masks = matches.masks.pop(key, [])
        twins = [path for n, (name, path) in enumerate(masks) if name in dict(masks[:n])]
        if twins := [path for path, _ in others] or twins:
            cause = f"another file has its placeholders' values ({', '.join(key)})."
            problems += [
                SameName(path, cause, "remove one, or make the pattern tell them apart.") for path in twins
            ]
        elif not masks:
            problems.append(
                Unpaired(photo, "no mask fits `masks` for it.", "add the mask, or remove this file.")
            )
        else:
            samples.append(_sample(photo, masks[0][1], values, matches.mask_values[masks[0][1]]))
            layers.append(masks)
    problems += [
        Unpaired(path, "no photo fits `photos` for it.", "add the photo, or remove this file.")
        for masks in matches.masks.values()
        for _, path in masks
    ]
    if not any(sample.origin for sample in samples):
        samples, doubts = with_folder_splits(Tree.of(list(matches.photos)), samples)
        problems += doubts
    if any(name for masks in layers for name, _ in masks):
        return _from_binary_masks(samples, layers, problems, reading.description)
    legends = folder_legends(root, [sample.label for sample in samples], reading)
    samples = [replace(sample, read_label=legends.reader(sample.label)) for sample in samples]
    return legends.with_samples(samples, problems, needs_validation=True)


def _sample(photo: Path, mask: Path, values: dict[str, str], mask_values: dict[str, str]) -> Sample:
    """Its reader comes later, when the classes are known."""
    split, group = ((mask_values | values).get(name, "") for name in ("split", "group"))
    return Sample(
        stated_split(split) if split else "train",
        "/".join(value for name, value in values.items() if name != "split"),
        photo,
        mask,
        partial(read_mask, legend=Legend([], {})),
        origin=f"{split}, for {{split}} in dataset.yaml" if split else "",
        group=group.casefold() or None,
    )


def _from_binary_masks(
    samples: list[Sample],
    layers: list[list[tuple[str, Path]]],
    problems: list[Problem],
    description: Description,
) -> Listing:
    """Class 0 is what no mask covers: the first of `classes` if it has no masks, or else `background`."""
    if description.class_of or description.void_values():
        cause = "it gives mask values, but each class has a mask of its own."
        raise InputError(description.path, cause, "list only names under `classes` and `void`.")
    drawn = {name.casefold(): name for masks in layers for name, _ in masks}
    names = description.names or list(filter(None, description.masks)) or sorted(drawn.values())
    if unknown := drawn.keys() - {name.casefold() for name in names}:
        raise InputError(description.path, f"`classes` lacks {drawn[min(unknown)]!r}.", "add it.")
    first = next(filter(is_background, names), "background" if names[0].casefold() in drawn else names[0])
    classes = list(dict.fromkeys([first, *names]))
    indices = {name.casefold(): index for index, name in enumerate(classes)}
    listed = []
    for sample, masks in zip(samples, layers, strict=True):
        indexed = sorted((indices[name.casefold()], path) for name, path in masks)
        read = partial(
            read_binary_masks, masks=indexed, nearest=description.nearest, on_top=description.on_top
        )
        listed.append(
            replace(
                sample, label=indexed[0][1], read_label=read, more_labels=tuple(p for _, p in indexed[1:])
            )
        )
    if partly := [sample.image for sample in listed if 1 + len(sample.more_labels) < len(drawn)]:
        cause = f"a class that has no mask for an image counts as absent from it (images: {len(partly)})."
        problems.append(Assumption(partly[0], cause, "add any mask that is missing."))
    return Listing(classes, listed, problems=problems, needs_validation=True)


PATTERNS = Format("`photos` and `masks` in dataset.yaml", lambda root: False, _list, takes_lists=True)
