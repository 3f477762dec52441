import numpy as np
import onnxruntime
import pytest
import torch
from PIL import Image
from untrained import SMALL_VIT, make_levels, make_model, make_photo

from scenelab.models.errors import InputError
from scenelab.models.images.pictures import Picture, Turn, turned_array
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.nn.config import ModelConfig
from scenelab.models.nn.network import LabelingNetwork
from scenelab.models.onnx.network import to_onnx
from scenelab.models.photos import read_picture


def bands_of(count, height=40, width=56):
    return np.dstack([make_photo(height, width, seed) for seed in range(6)])[..., :count]


@pytest.mark.parametrize(
    "settings",
    [
        {"backbone": "tiny"},
        {"backbone": "resnet10t", "upsampling": "skips"},
        SMALL_VIT | {"upsampling": "skips", "detail_backbone": "plain", "finest": 2},
    ],
)
def test_a_new_network_on_more_bands_is_the_rgb_one_and_can_learn_from_the_others(settings):
    networks = []
    for bands in (None, make_levels(6).bands):
        torch.manual_seed(0)
        networks.append(LabelingNetwork(ModelConfig(**settings).offline(), 3, bands).eval())
    images = torch.tensor(bands_of(6)).permute(2, 0, 1)[None]
    scores = networks[1](images)
    assert torch.equal(scores, networks[0](images[:, :3]))
    scores.square().sum().backward()
    assert all(layer.weight.grad.any() for layer in networks[1].band_path.outputs.values())


def test_the_crf_compares_pixels_in_the_further_bands_too():
    network = make_model(levels=make_levels(), crf="discrete").network
    for parameter in network.band_path.outputs.parameters():
        parameter.data.zero_()
    images = torch.tensor(bands_of(4)).permute(2, 0, 1)[None]
    other = torch.cat([images[:, :3], images[:, 3:].flip(3)], 1)
    assert not torch.equal(network(images), network(other))
    network.crf = None
    assert torch.equal(network(images), network(other))


@pytest.mark.parametrize("turn", list(Turn))
@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
def test_labels_turn_as_their_picture_does(turn, dtype):
    values = bands_of(5).astype(dtype)
    assert np.array_equal(Picture.of(values).turned(turn), turned_array(values, turn))


@pytest.mark.parametrize("levels", [make_levels(4, 65535), Levels(deep=(0, 65535), full_depth=True)])
def test_a_step_of_one_in_sixteen_bits_reaches_the_network(levels):
    values = np.full((4, 4, levels.stored_bands), 30_000, np.uint16)
    difference = np.asarray(read_picture(values + 1, levels)) - np.asarray(read_picture(values, levels))
    assert difference == pytest.approx(255 / 65535, rel=0.01)


def test_an_older_model_of_deep_photos_still_gets_eight_bits():
    picture = read_picture(np.full((4, 4), 2000, np.uint16), Levels(deep=(0, 4095)))
    assert np.array_equal(picture, np.full((4, 4, 3), 125, np.uint8))


def test_a_photo_with_other_bands_is_refused_and_both_are_named(tmp_path):
    make_photo(20, 20).save(path := tmp_path / "street.png")
    with pytest.raises(InputError, match=r"street.png.*has 3 bands.*takes 4: b0, b1, b2, b3"):
        make_model(levels=make_levels()).predict(path)


def test_a_photo_may_hold_just_the_used_bands():
    levels, values = make_levels(5), bands_of(5)
    levels.bands = levels.bands.model_copy(update={"channels": [4, 0, 1, 3], "ranges": [(0, 255)] * 4})
    for given in (values, values[..., [0, 1, 3, 4]]):
        assert np.array_equal(read_picture(given, levels), values[..., [4, 0, 1, 3]])


@pytest.mark.parametrize(("white", "dtype"), [(255, np.uint8), (5100, np.float32)])
def test_a_saved_model_and_its_onnx_file_take_the_stored_values(tmp_path, white, dtype):
    model = make_model(1.5, levels=make_levels(5, white), crf="discrete", context="none")
    model.save(tmp_path)
    values, loaded = bands_of(5).astype(dtype) * (white // 255), Model.load(tmp_path)
    labels = model.predict(values)
    assert loaded.card.format_version == 4
    assert np.array_equal(loaded.predict(values), labels)
    assert len(np.unique(labels)) > 1
    session = onnxruntime.InferenceSession(to_onnx(loaded).SerializeToString())
    assert (session.run(["labels"], {"image": values[None]})[0][0] == labels).mean() > 0.998


def test_a_photo_is_seen_at_the_pixel_size_of_the_training():
    model, photo = make_model(levels=Levels(pixel_size=1.0)), make_photo(40, 56)
    fine = photo.resize((112, 80), Image.Resampling.BICUBIC)
    expected = model.predict(photo)
    stated, unstated = (model.predict(Picture((fine,), size))[::2, ::2] for size in (0.5, None))
    assert (stated == expected).mean() > 0.93 > (unstated == expected).mean()
    with pytest.raises(InputError, match="measure 1 µm, and those of the training photos 1 m"):
        model.predict(Picture((fine,), 1e-6))
