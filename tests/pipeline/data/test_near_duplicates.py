import io

import numpy as np
import pytest
from PIL import Image, ImageEnhance, ImageOps
from readings import texture

from scenelab.pipeline.data import near_duplicates
from scenelab.pipeline.data.near_duplicates import near_pairs, perceptual_hash


def recompressed(photo):
    photo.save(file := io.BytesIO(), "JPEG", quality=30)
    return Image.open(file)


COPIES = {
    "halved": lambda photo: photo.resize((photo.width // 2, photo.height // 2)),
    "recompressed": recompressed,
    "mirrored": ImageOps.mirror,
    "upside down": ImageOps.flip,
    "turned": lambda photo: photo.transpose(Image.Transpose.ROTATE_90),
    "brightened": lambda photo: ImageEnhance.Brightness(photo).enhance(1.3),
    "the next frame": lambda photo: photo.crop((photo.width // 90, 0, *photo.size)),
}


def pairs_between(first, second):
    hashes = [perceptual_hash(photo) for photo in (*first, *second)]
    pairs = near_pairs(hashes, ["train"] * len(first) + ["test"] * len(second))
    return {(a, b - len(first)) for a, b, _ in pairs.tolist()}


@pytest.mark.parametrize("copy", COPIES.values(), ids=COPIES)
def test_copies_are_found_and_other_photos_are_not(copy):
    photos = [texture(seed) for seed in range(60)]
    assert pairs_between(photos[:40], [*map(copy, photos[:10]), *photos[40:]]) == {(n, n) for n in range(10)}


def shot(seed, exposure, left, top):
    """A synthetic part with a faint grain, as a camera sees it that is not quite in the same place."""
    grain = np.random.default_rng(seed).normal(100, 4, (24, 24)).astype(np.float32)
    part = Image.fromarray(grain).resize((140, 140), Image.Resampling.BICUBIC)
    framed = np.asarray(part.crop((left, top, left + 128, top + 128)))
    return Image.fromarray((framed * exposure).round().astype(np.uint8))


@pytest.mark.parametrize(("exposure", "left", "top"), [(0.2, 4, 4), (0.4, 8, 0), (2.2, 8, 8)])
@pytest.mark.parametrize("turn", [Image.Image.copy, ImageOps.mirror, COPIES["turned"]])
def test_another_exposure_is_found_though_the_frame_has_moved(exposure, left, top, turn):
    first = [shot(seed, 1, 4, 4) for seed in range(20)]
    second = [turn(shot(seed, exposure, left, top)) for seed in range(15, 25)]
    assert pairs_between(first, second) == {(15 + n, n) for n in range(5)}


def test_the_texture_of_a_backdrop_that_many_photos_share_links_none():
    """Their textures differ in a fifth of the bits, as those of two exposures may."""
    rng = np.random.default_rng(0)
    backdrop = np.unpackbits(np.frombuffer(perceptual_hash(shot(0, 1, 4, 4))[-128:], np.uint8))
    hashes = [np.packbits(backdrop ^ (rng.random(1024) < 0.11)).tobytes() for _ in range(40)]
    assert np.unique(near_pairs(hashes[:6], ["all"] * 6, "all")[:, :2]).tolist() == list(range(6))
    assert near_pairs(hashes, ["all"] * 40, "all").size == 0


def test_the_hashes_that_released_models_store_are_recognised():
    stored = [bytes.fromhex("a046d6c0b57c8aceb6a04544474086cc66ca"), b""]
    asked = [perceptual_hash(photo) for photo in (texture(1), recompressed(texture(0)))]
    assert near_pairs([*stored, *asked], ["seen"] * 2 + ["asked"] * 2)[:, :2].tolist() == [[0, 3]]
    assert perceptual_hash(texture(0)).startswith(stored[0])


@pytest.mark.parametrize("noise", [0, 2, 12])
def test_plain_tiles_are_no_duplicates(noise):
    rng, sky = np.random.default_rng(0), np.linspace(120, 200, 64)[:, None] + np.linspace(0, 9, 64)
    tiles = [Image.fromarray((sky + n + rng.normal(0, noise, sky.shape)).astype(np.uint8)) for n in range(20)]
    assert pairs_between(tiles[:10], tiles[10:]) == set()


@pytest.mark.parametrize("is_one_video", [False, True])
def test_the_comparisons_grow_with_the_images_and_not_with_their_square(monkeypatch, is_one_video):
    compared, mates = [], near_duplicates._bucket_mates

    def counting(*arguments):
        compared[-1] += (found := mates(*arguments)).shape[1]
        return found

    monkeypatch.setattr(near_duplicates, "_bucket_mates", counting)
    rng = np.random.default_rng(0)
    for count in (512, 2048):
        compared.append(0)
        length = near_duplicates.BITS + 8 * near_duplicates.TEXTURE_BYTES
        bits = (rng.random((count, length)) < (0.01 if is_one_video else 0.5)) ^ (rng.random(length) < 0.5)
        pairs = near_pairs([row.tobytes() for row in np.packbits(bits, axis=1)], ["a", "b"] * (count // 2))
        assert len(np.unique(pairs[:, :2])) == count * is_one_video
    assert compared[1] < 4.5 * compared[0]


def test_camvids_test_frames_have_no_twins_in_its_other_splits(real_data):
    train, val, test = (sorted((real_data / "camvid" / s).iterdir()) for s in ("train", "val", "test"))
    assert (
        pairs_between(*([Image.open(path).copy() for path in some] for some in (train + val, test))) == set()
    )


def test_copies_of_real_frames_are_found(real_data):
    photos = [Image.open(path) for path in sorted((real_data / "camvid/train").iterdir())[::12]]
    for name, copy in COPIES.items():
        assert pairs_between(photos, list(map(copy, photos))) >= {(n, n) for n in range(len(photos))}, name
