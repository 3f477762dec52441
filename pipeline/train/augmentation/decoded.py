"""Keeps decoded images in memory, as decoding one for each small crop would be a fifth of the time."""

from scenelab.pipeline.data.datasets import Images, LabelledImage

MOST_BYTES = 1 << 30


class DecodedImages(Images):
    """Every epoch visits every image, so it keeps the first ones that fit, and never replaces any."""

    def __init__(self, images: Images, most_bytes: float) -> None:
        vars(self).update(vars(images))
        self._room, self._kept = most_bytes, dict[int, LabelledImage]()

    def __getitem__(self, index: int) -> LabelledImage:
        if index in self._kept:
            return self._kept[index]
        sample = super().__getitem__(index)
        size = sample.picture.nbytes + sample.labels.nbytes + 4 * sample.labels.size * sample.picture.is_deep
        if size <= self._room:
            self._room -= size
            self._kept[index] = sample
        return sample
