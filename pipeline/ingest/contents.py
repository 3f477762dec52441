"""The steps that `ingest` and `check` share: listing a source, and settling what its samples amount to."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from statistics import median_low

from scenelab.models.images.labels import Colour
from scenelab.models.levels import Levels
from scenelab.models.waiting import waiting
from scenelab.pipeline.data.band_statistics import choose_bands, with_tags
from scenelab.pipeline.data.sample_reading import Summary
from scenelab.pipeline.formats.base import ParallelMap, Sample
from scenelab.pipeline.formats.labels.palette import distinct_colours
from scenelab.pipeline.formats.listing import Listed, list_source
from scenelab.pipeline.ingest.options import SourceOptions
from scenelab.pipeline.ingest.returned_drafts import set_drafts_aside
from scenelab.pipeline.ingest.sharding import Packed
from scenelab.pipeline.ingest.twins import Twins
from scenelab.pipeline.ingest.validation_split import settle_splits
from scenelab.pipeline.storage.workspace import Workspace


@dataclass(frozen=True)
class Contents:
    """A source whose samples have all been decoded, and lie in their final splits."""

    listed: Listed
    packed: Sequence[Packed]
    twins: Sequence[Twins] = ()
    """For each image, its nearest twin in each other split."""
    drafts: Sequence[str] = ()
    """The ids in `train` whose labels a model made."""

    @property
    def classes(self) -> list[str]:
        return self.listed.listing.classes

    @property
    def palette(self) -> list[Colour]:
        return self.listed.listing.palette or distinct_colours(len(self.classes))

    @cached_property
    def samples(self) -> dict[tuple[str, str], Sample]:
        """All samples, good or bad, by split and id."""
        return {sample.key: sample for sample in self.listed.listing.samples}

    @cached_property
    def summaries(self) -> list[Summary]:
        """Those of the good samples."""
        return [summary for part in self.packed for summary in part.summaries]

    @cached_property
    def class_pixels(self) -> Counter[int]:
        pixels: Counter[int] = Counter()
        for summary in self.summaries:
            pixels.update(summary.pixels)
        return pixels

    @cached_property
    def class_images(self) -> dict[str, Counter[int]]:
        """By split, the number of images that show each class."""
        images: dict[str, Counter[int]] = defaultdict(Counter)
        for summary in self.summaries:
            images[summary.split].update(summary.pixels.keys())
        return dict(images)

    @cached_property
    def pixel_sizes(self) -> dict[tuple[str, str], float]:
        """By split and id, where one is known. A table or a sidecar overrides the photo's tags."""
        default = self.listed.description.pixel_size
        if default == 0:  # `pixel_size: none`
            return {}
        sizes = {s.key: self.samples[s.key].pixel_size or s.pixel_size or default for s in self.summaries}
        return {key: float(f"{size:.6g}") for key, size in sizes.items() if size}

    @cached_property
    def levels(self) -> Levels:
        """The range, the bands and the pixel size with which the data set is read."""
        description = self.listed.description
        measures = [summary.bands for summary in self.summaries]
        training = [summary.bands for summary in self.summaries if summary.split == "train"]
        levels = Levels.choose([summary.extent for summary in self.summaries], description.levels)
        levels.bands = choose_bands(measures, training, bool(levels.deep), description)
        if self.pixel_sizes:
            sizes = [size for (split, _), size in self.pixel_sizes.items() if split == "train"]
            levels.pixel_size = median_low(sizes or self.pixel_sizes.values())
        return with_tags(levels, measures, description)


def list_samples(folder: Path, parallel: ParallelMap, options: SourceOptions) -> Listed:
    """Recognises the layout of a source's folder, and pairs its photos with their labels."""
    with waiting("Finding the images and their labels"):
        listed = list_source(folder, parallel, options.format, options.selection, options.dataset_yaml)
    listed.description.check_background(listed.listing.classes)
    return listed


def settle(
    workspace: Workspace, listed: Listed, packed: Sequence[Packed], earlier: Mapping[str, str] | None = None
) -> Contents:
    """Keeps drafts out of `val` and `test`, and makes the validation split if one is to be made.

    An id keeps the split that it has in `earlier`. The summaries move to their samples' new splits, but keep
    their digests, so those that are to be stored must be packed again.
    """
    summaries = [summary for part in packed for summary in part.summaries]
    listed, drafts = set_drafts_aside(workspace, listed, summaries)
    keys = [sample.key for sample in listed.listing.samples]
    remaining = set(keys)
    summaries = [summary for summary in summaries if summary.key in remaining]
    listed, twins = settle_splits(listed, summaries, earlier, only_train=drafts)
    splits = {key: sample.split for key, sample in zip(keys, listed.listing.samples, strict=True)}
    return Contents(listed, [_in_splits(part, splits) for part in packed], twins, drafts)


def _in_splits(part: Packed, splits: Mapping[tuple[str, str], str]) -> Packed:
    summaries = [
        summary if splits[summary.key] == summary.split else replace(summary, split=splits[summary.key])
        for summary in part.summaries
        if summary.key in splits
    ]
    return replace(part, summaries=summaries)
