"""Photos and masks wherever the patterns in dataset.yaml say, also in several files for one image."""

from collections import defaultdict
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from scenelab.models.errors import InputError
from scenelab.models.images.georeference import read_place
from scenelab.pipeline.formats.base import Format, Listing, Reading, Sample
from scenelab.pipeline.formats.decoding import open_raster
from scenelab.pipeline.formats.description import Description
from scenelab.pipeline.formats.labels.binary_masks import read_binary_masks
from scenelab.pipeline.formats.labels.folder_legends import with_legends
from scenelab.pipeline.formats.labels.legend import is_background
from scenelab.pipeline.formats.problems import Assumption, OtherBands, Problem, SameName, Unpaired
from scenelab.pipeline.formats.splitting import with_folder_splits
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.tree.folders import Tree
from scenelab.pipeline.formats.tree.pairing import ADD_A_LABEL, ADD_A_PHOTO
from scenelab.pipeline.formats.tree.path_patterns import PathPattern
from scenelab.pipeline.formats.tree.splits import stated_split

Values = dict[str, str]
Matches = dict[tuple[str, ...], dict[Path, Values]]
"""Files with their placeholders' values, under those values that a photo and its masks share."""


def _matches(root: Path, description: Description) -> tuple[Matches, Matches, list[str]]:
    """Returns the photos, the masks, and the placeholders that they share."""

    def key(values: Values) -> tuple[str, ...]:
        return tuple(values[name].casefold() for name in shared)

    photo_pattern = PathPattern(description.photos or "", description.path)
    patterns = {n: PathPattern(t, description.path, description.names) for n, t in description.masks.items()}
    shared = [name for name in photo_pattern.names if all(name in mask.names for mask in patterns.values())]
    if not set(shared) - {"split"}:
        cause = "its patterns of photos and of masks share no placeholder."
        raise InputError(description.path, cause, "write {id} in both.")
    paths = {path: files.below(path, root) for path in files.walk(root)}
    fitting = _fitting(photo_pattern, paths, description.path)
    keys = {key(values) for readings in fitting.values() for values in readings}
    photos: Matches = defaultdict(dict)
    masks: Matches = defaultdict(dict)
    for name, pattern in patterns.items():
        for path, readings in _fitting(pattern, paths, description.path).items():
            values = next((reading for reading in readings if key(reading) in keys), None)
            is_photo = path in fitting and key(fitting[path][0]) == key(readings[0])
            is_photo &= "band" not in photo_pattern.names
            if not is_photo and (values or path not in fitting or "class" not in pattern.names):
                values = values or readings[0]
                masks[key(values)][path] = values | ({"class": name} if name else {})
    for path in sorted(fitting.keys() - set().union(*masks.values())):
        values = next((reading for reading in fitting[path] if key(reading) in masks), fitting[path][0])
        photos[key(values)][path] = values
    return photos, masks, shared


def _fitting(pattern: PathPattern, paths: dict[Path, str], origin: Path) -> dict[Path, list[Values]]:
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
        raise InputError(origin, f"no file fits the pattern {pattern.text}.", fix)
    return found


def _list(root: Path, reading: Reading) -> Listing:
    description = reading.description
    photos, masks, shared = _matches(root, description)
    has_bands = "{band}" in (description.photos or "") and "band" not in shared
    bands = {values["band"] for own in photos.values() for values in own.values() if has_bands}
    given = [name.casefold() for name in description.bands]
    order = sorted(bands, key=lambda b: (b.casefold() in given and given.index(b.casefold()), len(b), b))
    problems = list[Problem]()
    samples = []
    layers = []
    for key, own in photos.items():
        (photo, values), *_ = own.items()
        own_masks = masks.pop(key, {})
        by_band = {values.get("band"): path for path, values in own.items()}
        by_part = {(values.get("class"), values.get("object")): path for path, values in own_masks.items()}
        if twins := sorted({*own, *own_masks} - {*by_band.values(), *by_part.values()}):
            cause = f"another file has its placeholders' values ({', '.join(key)})."
            fix = "make the pattern tell them apart, or join them with {band}, {class} or {object}."
            problems += [SameName(path, cause, fix) for path in twins]
        elif not own_masks:
            problems += [Unpaired(path, "no mask fits `masks` for it.", ADD_A_LABEL) for path in own]
        elif absent := [band for band in order if band not in by_band]:
            problems.append(Unpaired(photo, f"its band {absent[0]} has no file.", "add that file."))
        else:
            (mask, mask_values), *_ = own_masks.items()
            values = {name: value for name, value in values.items() if name != "band" or not has_bands}
            samples.append(_sample({b: by_band[b] for b in order} or {"": photo}, values, mask, mask_values))
            is_object = "object" in mask_values and "object" not in shared
            layers.append([(v.get("class", "object" * is_object), path) for path, v in own_masks.items()])
    lone = (path for own in masks.values() for path in own)
    problems += [Unpaired(path, "no photo fits `photos` for it.", ADD_A_PHOTO) for path in lone]
    if not any(sample.origin for sample in samples):
        samples, doubts = with_folder_splits(Tree.of([p for own in photos.values() for p in own]), samples)
        problems += doubts
    if any(name for own in layers for name, _ in own):
        listing = _from_binary_masks(samples, layers, description, "class" in shared)
        return replace(listing, problems=problems + listing.problems)
    return with_legends(root, samples, problems, reading)


def _sample(bands: dict[str, Path], values: Values, mask: Path, mask_values: Values) -> Sample:
    split, group = ((mask_values | values).get(name, "") for name in ("split", "group"))
    id = "/".join(value for name, value in values.items() if name != "split")
    origin = split and f"{split}, for {{split}} in dataset.yaml"
    photo, *others = bands.values()
    sample = Sample(stated_split(split or "train"), id, photo, mask, origin=origin, more_images=tuple(others))
    read = partial(_stacked, bands) if others else sample.read_image
    return replace(sample, read_image=read, group=group.casefold() or None)


def _stacked(bands: dict[str, Path], first: Path) -> bytes:
    """Returns the files of a photo's bands as one TIFF, with their names and the first file's place."""
    from rasterio import MemoryFile

    rasters = {path: open_raster(path, files.read_bytes(path)) for path in bands.values()}
    for path, raster in rasters.items():
        if raster.bands > 1 or raster.size != rasters[first].size:
            raise OtherBands(path, f"it is not one grey band of the size of {first.name}.", "save it so.")
    values = np.stack([raster.values()[..., 0] for raster in rasters.values()])
    options: dict[str, object] = dict(zip(("count", "height", "width"), values.shape, strict=True))
    options |= {"dtype": values.dtype, "photometric": "minisblack"}
    if place := read_place(first):
        options |= {"crs": place.system or None, "transform": place.transform}
    with MemoryFile() as memory:
        with memory.open("GTiff", nodata=rasters[first].no_data, compress="zstd", **options) as file:
            file.descriptions = list(bands)
            file.write(values)
        return memory.read()


def _from_binary_masks(
    samples: list[Sample], layers: list[list[tuple[str, Path]]], description: Description, has_one_each: bool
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
    nearest, on_top = description.nearest, description.on_top
    listed = []
    for sample, masks in zip(samples, layers, strict=True):
        indexed = sorted((indices[name.casefold()], path) for name, path in masks)
        read = partial(read_binary_masks, masks=indexed, nearest=nearest, on_top=on_top)
        label, *others = (path for _, path in indexed)
        listed.append(replace(sample, label=label, read_label=read, more_labels=tuple(others)))
    listing = Listing(classes, listed, needs_validation=True)
    partly = [s.image for s, masks in zip(samples, layers, strict=True) if len(dict(masks)) < len(drawn)]
    if partly and not has_one_each:
        cause = f"a class that has no mask for an image counts as absent from it (images: {len(partly)})."
        listing.problems.append(Assumption(partly[0], cause, "add any mask that is missing."))
    return listing


PATTERNS = Format("`photos` and `masks` in dataset.yaml", lambda root: False, _list, takes_lists=True)
