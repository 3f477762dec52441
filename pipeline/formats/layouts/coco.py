"""COCO's instance and panoptic annotations: which images, classes and segments a source has."""

import difflib
from collections import Counter, defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, Field, StringConstraints

from scenelab.models.errors import InputError
from scenelab.models.images.labels import LabelMap
from scenelab.pipeline.formats.base import ANNOTATION, Format, Listing, Reading, Sample, Selection
from scenelab.pipeline.formats.decoding import photo_shape
from scenelab.pipeline.formats.description import Description
from scenelab.pipeline.formats.labels.legend import after_background
from scenelab.pipeline.formats.labels.polygons import BACKGROUND, Outline, draw_instances, read_panoptic
from scenelab.pipeline.formats.problems import Assumption, Unpaired
from scenelab.pipeline.formats.splitting import with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.coco_files import (
    annotation_files,
    index_pictures,
    other_tasks,
    split_files,
)
from scenelab.pipeline.formats.tree.csv_files import plain_number
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.json_files import Side, read_json
from scenelab.pipeline.formats.tree.split_lists import tails


def _plain_id(id: str) -> str:
    """Tools write one id as 7, 7.0, "7" or "007"."""
    id = id if id.isdecimal() else plain_number(id.strip())
    return (id.lstrip("0") or "0") if id.isdecimal() else id


Id = Annotated[str, Field(coerce_numbers_to_str=True), AfterValidator(_plain_id)]


class _Image(BaseModel):
    id: Id
    file_name: Annotated[str, Field(min_length=1), AfterValidator(files.plain_path)]
    height: Side = None
    width: Side = None


class _Category(BaseModel):
    id: Id
    name: Annotated[str, StringConstraints(strip_whitespace=True, min_length=1)]
    supercategory: Any = None


class _Segment(BaseModel):
    id: Id = "0"
    category_id: Id
    iscrowd: bool = False
    segmentation: Any = None
    """Checked when it is drawn, in a Ray task."""


class _Annotation(_Segment):
    """An instance, or all panoptic segments of an image."""

    image_id: Id
    category_id: Id = "-1"
    file_name: str = ""
    segments_info: list[_Segment] | None = None

    def segments(self) -> list[_Segment]:
        return [self] if self.segments_info is None else self.segments_info


class _Content(BaseModel):
    images: list[_Image]
    annotations: list[_Annotation]
    categories: list[_Category]


@dataclass(frozen=True)
class _Split:
    name: str
    file: Path
    images: Path
    content: _Content

    def is_from_coco_release(self) -> bool:
        """COCO's own splits have years in their names."""
        return self.file.stem[-4:].isdecimal()

    def masks(self, annotations: list[_Annotation]) -> list[Path]:
        """Returns the panoptic PNGs that they name."""
        return [
            self.file.with_suffix("") / a.file_name.replace("\\", "/") for a in annotations if a.file_name
        ]


def _list(root: Path, reading: Reading, kind: str) -> Listing:
    reading.description.refuse_classes("the annotations name them")
    selection = reading.selection
    found, problems = split_files(root, kind)
    splits = [
        _Split(name, *paths, read_json(paths.annotations, _Content, "COCO")) for name, paths in found.items()
    ]
    chosen = _chosen_categories(splits, selection)
    has_background = kind == "instances" or bool(selection.categories)
    classes = after_background(chosen) if has_background else list(dict.fromkeys(chosen))
    index_of = {name: classes.index(name) if name in classes else BACKGROUND for name in chosen}
    wanted = set(index_of.values())
    aside = dict[Path, str]()
    present = {split.images: list(filter(files.is_picture, files.walk(split.images))) for split in splits}
    unlisted = {path for paths in present.values() for path in paths}
    samples = []
    for split in splits:
        pictures = index_pictures(present[split.images], split.images, root)
        indices = {c.id: index_of[c.name] for c in split.content.categories if c.name in chosen}
        origin = f"the file {files.below(split.file, root)}"
        for key, image, annotations in _by_image(split):
            path = pictures.first(tails(image.file_name))  # Label Studio writes its server's paths
            unlisted -= {path}
            shown = {indices.get(s.category_id) for annotation in annotations for s in annotation.segments()}
            if not {None: True, "any": bool(shown & wanted), "all": shown >= wanted}[selection.containing]:
                passed_over = filter(None, [path, *split.masks(annotations)])
                aside |= dict.fromkeys(passed_over, "--containing leaves it out")
            elif not path:
                cause = f"{split.file.name} lists it, and it is not there."
                fix = "add it, or remove it from that file."
                problems.append(Unpaired(split.images / image.file_name, cause, fix))
            elif kind == "instances":
                read = _drawing(split, image, path, annotations, indices, reading.description)
                samples.append(
                    Sample(split.name, key, path, split.file, read, opens_label=False, origin=origin)
                )
            else:
                label, read = _panoptic_label(split, image, annotations, indices)
                samples.append(Sample(split.name, key, path, label, read, origin=origin))
    if unlisted:
        cause = f"images that no annotation file lists are left out (images: {len(unlisted)})."
        problems.append(Assumption(min(unlisted), cause, "export the annotations again, if they belong."))
    if selection.containing and not samples and not problems:
        raise InputError(
            root,
            f"no image shows {selection.containing} of the {len(wanted)} chosen categories.",
            "choose others with --category, or leave --containing out.",
        )
    aside |= dict.fromkeys(unlisted, "no annotation file lists it")
    aside |= {Path(p.subject): "its images are not there" for p in problems if p.subject.endswith(".json")}
    aside |= dict.fromkeys(other_tasks(root), "it belongs to another of COCO's tasks")
    if [split.name for split in splits] == ["train"]:  # one file may list the images of all splits
        samples, doubts = with_folder_splits(Tree.of([sample.image for sample in samples]), samples)
        problems += doubts
    return Listing(
        classes,
        samples,
        problems=problems,
        needs_validation=not any(split.is_from_coco_release() for split in splits),
        other_files={split.file: ANNOTATION for split in splits},
        set_aside=aside,
        has_stated_splits=len(splits) > 1,
    )


def _chosen_categories(splits: list[_Split], selection: Selection) -> list[str]:
    """Ids have gaps and may differ between files, so a class is known by its name."""
    known = list(dict.fromkeys(category.name for split in splits for category in split.content.categories))
    for name in selection.categories:
        if name not in known:
            nearest = difflib.get_close_matches(name, known, n=1, cutoff=0) or ["none"]
            fix = f"did you mean {nearest[0]}? Repeat --category for each one."
            raise InputError(splits[0].file, f"it has no category {name!r}.", fix)
    parents = _unused_parents(splits)
    return list(selection.categories) or [name for name in known if name not in parents]


def _unused_parents(splits: list[_Split]) -> set[str]:
    """Roboflow lists the categories' parent as a category, and Mask R-CNN lists `BG`. Nothing shows them."""
    parents = {"BG", "bg"}
    shown = set()
    for content in (split.content for split in splits):
        ids = {segment.category_id for annotation in content.annotations for segment in annotation.segments()}
        shown |= {category.name for category in content.categories if category.id in ids}
        parents |= {str(c.supercategory) for c in content.categories if c.supercategory != c.name}
    return parents - shown


def _by_image(split: _Split) -> list[tuple[str, _Image, list[_Annotation]]]:
    content = split.content
    fix = "correct the file, or export it again."
    names = [image.file_name for image in content.images]
    images, categories = (
        Counter(entry.id for entry in part) for part in (content.images, content.categories)
    )
    for what, uses in {"image": Counter(names), "image id": images, "category id": categories}.items():
        if repeated := [value for value, count in uses.items() if count > 1]:
            raise InputError(split.file, f"it lists the {what} {repeated[0]} twice.", fix)
    grouped = defaultdict(list)
    for annotation in content.annotations:
        if annotation.image_id not in images:
            cause = f"it annotates the image {annotation.image_id}, and does not list it."
            raise InputError(split.file, cause, fix)
        for segment in annotation.segments():
            if segment.category_id not in categories:
                raise InputError(split.file, f"the annotation {segment.id} has no listed category_id.", fix)
        grouped[annotation.image_id].append(annotation)
    keys = files.distinct_ids(names)
    return [(key, image, grouped[image.id]) for key, image in zip(keys, content.images, strict=True)]


def _drawing(
    split: _Split,
    image: _Image,
    photo: Path,
    annotations: list[_Annotation],
    indices: dict[Id, int],
    description: Description,
) -> Callable[[Path], LabelMap]:
    """Labelling tools set `iscrowd` for any mask that was painted, so only COCO's own are crowds."""
    outlines = [
        Outline(annotation.id, indices[annotation.category_id], annotation.iscrowd, annotation.segmentation)
        for annotation in annotations
        if annotation.category_id in indices
    ]
    usual = "single" if split.is_from_coco_release() else "smaller"
    draw = partial(draw_instances, outlines=outlines, on_top=description.on_top, usual=usual)
    if image.height and image.width:
        return partial(draw, size=(image.height, image.width))
    return partial(_at_the_photos_size, draw=draw, photo=photo, exif=description.exif)


def _at_the_photos_size(path: Path, draw: Callable[..., LabelMap], photo: Path, exif: str | None) -> LabelMap:
    return draw(path, size=photo_shape(photo, files.read_bytes(photo), exif))


def _panoptic_label(
    split: _Split, image: _Image, annotations: list[_Annotation], indices: dict[Id, int]
) -> tuple[Path, Callable[[Path], LabelMap]]:
    if len(annotations) != 1 or not (masks := split.masks(annotations)):
        cause = f"{image.file_name} needs one annotation that names its PNG."
        raise InputError(split.file, cause, "export the file again.")
    segments = {s.id: indices.get(s.category_id, BACKGROUND) for s in annotations[0].segments()}
    return masks[0], partial(read_panoptic, segments=segments)


def _format(kind: str, shape: str) -> Format:
    return Format(
        shape,
        lambda root: bool(annotation_files(root, kind)),
        partial(_list, kind=kind),
        has_masks=False,
        selects=True,
        takes_lists=True,
    )


COCO = _format("instances", "annotations/instances_<split>.json and <split>/")
COCO_PANOPTIC = _format(
    "panoptic", "annotations/panoptic_<split>.json, annotations/panoptic_<split>/ and <split>/"
)
