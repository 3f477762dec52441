"""A teacher's stored soft labels: a file for each photo, among the data set's features."""

import hashlib
from dataclasses import dataclass, replace

from scenelab.models.images.labels import VOID, resized_labels
from scenelab.models.images.pictures import Picture
from scenelab.models.inference.soft_labels import SoftLabels, sure_labels
from scenelab.pipeline.data.datasets import LabelledImage
from scenelab.pipeline.features.cache import file_name
from scenelab.pipeline.features.map_files import is_sound, read_maps, write_maps
from scenelab.pipeline.storage.buckets import Location


@dataclass(frozen=True)
class SoftLabelStore:
    """Photos are given as the student sees them. Small enough to send to every worker."""

    folder: Location
    """Named by a digest of the teacher and the classes."""
    band_names: str = ""
    """Of the data set. The teacher finds its bands by them."""

    def has(self, photo: Picture) -> bool:
        return is_sound(self._path(photo))

    def write(self, photo: Picture, soft: SoftLabels) -> None:
        write_maps(self._path(photo), [soft])

    def taught(self, sample: LabelledImage) -> LabelledImage:
        """With its soft labels. A photo without any label also gets those that the teacher is sure of."""
        (soft,), labels = read_maps(self._path(sample.picture)), sample.labels
        if labels.max() == VOID:
            labels = resized_labels(sure_labels(soft), (labels.shape[0], labels.shape[1]))
        return replace(sample, labels=labels, soft=soft)

    def _path(self, photo: Picture) -> Location:
        """The file's name tells the photo's colours, and its folder's name all else that a teacher sees."""
        others = hashlib.sha256(f"{photo.pixel_size!r}{self.band_names}".encode())
        for plane in photo.planes[len(photo.colours().planes) :]:
            others.update(plane.tobytes())
        return self.folder / f"soft-{others.hexdigest()[:16]}" / file_name(photo)
