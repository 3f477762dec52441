import shutil
import subprocess
import sys
import threading
from http.server import HTTPServer, SimpleHTTPRequestHandler

import numpy as np
import pytest
from PIL import Image
from PIL.PngImagePlugin import PngInfo
from readings import planar
from untrained import make_model, make_photo

from scenelab.models import Views
from scenelab.models.errors import InputError
from scenelab.models.levels import Levels
from scenelab.models.model import Model
from scenelab.models.saved.card import ModelCard
from scenelab.pipeline.compute.resources import Resources
from scenelab.pipeline.context import Context
from scenelab.pipeline.data.prediction_files import NOTE
from scenelab.pipeline.predict.stage import PredictOptions, predict
from scenelab.pipeline.storage.workspace import Workspace


@pytest.fixture
def label(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    make_model().save(tmp_path / "model")
    return lambda *inputs, out="out", workers=None, **options: predict(
        Context(Workspace.at("w"), Resources(workers=workers)),
        "model",
        inputs,
        out,
        PredictOptions(**options),
    )


def write_photos(root, *names):
    for seed, name in enumerate(names):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        make_photo(30 + seed, 40, seed).save(root / name)


def assert_right(result):
    model = Model.load("model")
    for photo, written in result.outputs.items():
        assert np.array_equal(Image.open(written), model.predict(Image.open(photo)))


def test_labels_overlays_and_confidence_are_written(label, tmp_path):
    write_photos(tmp_path, "in/a.b.JPG", "in/day 2/c.png")
    assert_right(label("in", overlays=True, confidence=True))
    modes = {str(p.relative_to(tmp_path / "out")): Image.open(p).mode for p in tmp_path.glob("out/**/*.png")}
    kinds = {"": "P", "overlays/": "RGB", "confidence/": "L"}
    assert modes == {f"{kind}{name}.png": mode for kind, mode in kinds.items() for name in ("a.b", "day 2/c")}
    assert (tmp_path / "out/predicted-classes.csv").read_text().splitlines()[2].startswith("1,c1,")


def test_photos_with_one_stem_never_share_a_file(label, tmp_path):
    write_photos(tmp_path, "x/a.jpg", "x/a.png", "y/A.jpg", "z/a.jpg")
    first, later = label("x", "y/A.jpg", "x/a.jpg"), label("z")
    assert len({path.lower() for result in (first, later) for path in result.outputs.values()}) == 4
    assert_right(first)
    assert_right(later)
    assert label("y").outputs.items() <= first.outputs.items()


def test_writing_beside_the_photos_replaces_none_and_labels_no_label(label, tmp_path):
    write_photos(tmp_path, "in/a.png")
    before = (tmp_path / "in/a.png").read_bytes()
    assert [label("in", out="in", overlays=True).images for _ in range(2)] == [1, 1]
    assert (tmp_path / "in/a.png").read_bytes() == before


def test_other_views_label_a_photo_again(label, tmp_path):
    write_photos(tmp_path, "a.png")
    single = np.array(Image.open(label("a.png").outputs.popitem()[1]))
    assert [label("a.png", views=Views(flip=True)).already_done for _ in range(2)] == [0, 1]
    assert not np.array_equal(Image.open("out/a.png"), single)


def test_only_what_is_missing_or_stale_is_labelled_again(label, tmp_path):
    write_photos(tmp_path, "in/a.png", "in/b.png", "in/c.png")
    label("in")
    (tmp_path / "out/a.png").unlink()
    make_photo(9, 9).save(tmp_path / "in/b.png")
    result = label("in")
    assert result.already_done == 1
    assert_right(result)
    make_model(context="enn").save(tmp_path / "model")
    result = label("in")
    assert result.already_done == 0
    assert_right(result)


def test_a_bad_photo_is_named_after_the_others_are_labelled(label, tmp_path):
    write_photos(tmp_path, "in/b.png")
    (tmp_path / "in/a.jpg").write_bytes(b"no picture")
    shutil.make_archive(tmp_path / "photos", "zip", tmp_path / "in")
    with pytest.raises(InputError, match=r"photos\.zip/a\.jpg: cannot be decoded"):
        label("photos.zip")
    assert [path.name for path in tmp_path.glob("out/*.png")] == ["b.png"]


def test_more_than_255_classes_are_written_in_16_bits(label, tmp_path):
    make_model(classes=400).save(tmp_path / "model")
    write_photos(tmp_path, "a.png")
    assert_right(label("a.png"))
    assert Image.open("out/a.png").mode == "I;16"


def test_ray_gives_the_same_labels(ray_address, label, tmp_path):
    write_photos(tmp_path, *(f"in/{number}.png" for number in range(5)))
    assert_right(result := label("in", workers=2))
    assert len(result.outputs) == 5


def test_loading_a_model_imports_no_ray(workspace, trained):
    code = (
        "import sys; from scenelab.api import load_model;"
        "print(load_model(sys.argv[1], workspace=sys.argv[2]).classes[0], 'ray' in sys.modules)"
    )
    output = subprocess.check_output([sys.executable, "-c", code, "first", workspace.root], text=True)
    assert output.split() == ["sky", "False"]


def test_a_corrected_label_is_never_replaced(label, tmp_path):
    write_photos(tmp_path, "a.jpg")
    label("a.jpg")
    corrected, text = Image.open("out/a.png"), PngInfo()
    text.add_text(NOTE, corrected.info[NOTE])
    corrected.point(lambda index: (index + 1) % 3).save("out/a.png", pnginfo=text)
    before = (tmp_path / "out/a.png").read_bytes()
    make_model(context="enn").save(tmp_path / "model")
    assert_right(label("a.jpg"))
    assert (tmp_path / "out/a.png").read_bytes() == before


def test_a_folder_never_mixes_two_models_outputs(label, tmp_path):
    write_photos(tmp_path, "a.jpg")
    label("a.jpg", overlays=True)
    before = (tmp_path / "out/overlays/a.png").read_bytes()
    make_model(context="enn").save(tmp_path / "model")
    label("a.jpg")
    assert (tmp_path / "out/overlays/a.png").read_bytes() != before
    make_model(classes=5).save(tmp_path / "model")
    with pytest.raises(InputError, match="other classes"):
        label("a.jpg")


def test_addresses_that_differ_in_their_query_are_different_photos(label, tmp_path, monkeypatch):
    class ByQuery(SimpleHTTPRequestHandler):
        def translate_path(self, path):
            return str(tmp_path / f"{path[-1]}.jpg")

    write_photos(tmp_path, "1.jpg", "2.jpg")
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with HTTPServer(("127.0.0.1", 0), ByQuery) as server:
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        result = label(*(f"http://127.0.0.1:{server.server_port}/photo.jpg?id={n}" for n in "12"))
        server.shutdown()
    assert [Image.open(path).height for path in result.outputs.values()] == [30, 31]


def test_a_model_scales_deep_photos_by_its_own_range_and_warns_of_others(label, tmp_path, caplog):
    photo = np.asarray(make_photo(30, 40))
    twelve_bits = (photo * (4095 / 255)).round().astype(np.uint16)
    (tmp_path / "a.tif").write_bytes(planar(twelve_bits, photometric="rgb"))
    (tmp_path / "b.tif").write_bytes(planar(photo * np.uint16(257), photometric="rgb"))
    assert ["a.tif" in warning for warning in label("a.tif", "b.tif").warnings] == [True]
    assert "nearly black" in caplog.text

    model = make_model()
    model.card = ModelCard(**dict(model.card) | {"levels": Levels(deep=(0, 4095))})
    model.save(tmp_path / "model")
    assert ["b.tif" in warning for warning in label("a.tif", "b.tif").warnings] == [True]
    loaded = Model.load("model")
    for labels in (Image.open("out/a.png"), loaded.predict("a.tif"), loaded.predict(twelve_bits)):
        assert np.array_equal(labels, model.predict(photo))


def test_a_thread_for_each_photo_gives_the_same_labels(label, tmp_path, monkeypatch):
    monkeypatch.setattr("scenelab.pipeline.predict.stage.MOST_IN_TURN", 0)
    write_photos(tmp_path, *(f"in/{number}.png" for number in range(5)))
    assert_right(result := label("in"))
    assert len(result.outputs) == 5


def test_the_table_has_each_photos_confidence_and_distance_also_when_it_resumes(
    workspace, dataset, trained, tmp_path
):
    photo = dataset.images(["train"])[0].image
    photo.save(tmp_path / "=usual.png")
    photo.point(lambda level: level // 4).save(tmp_path / "dark.png")
    first, again = (
        predict(Context(workspace), "first", [tmp_path], tmp_path / "out", PredictOptions(confidence=True))
        for _ in range(2)
    )
    usual, dark = first.trust.values()
    assert (again.already_done, again.trust) == (2, first.trust)
    assert (usual.unfamiliar, bool(dark.unfamiliar), usual.distance < 1 < dark.distance) == ("", True, True)
    assert usual.confidence == pytest.approx(
        np.mean(Image.open(tmp_path / "out/confidence/=usual.png")) / 255, abs=0.05
    )
    assert (
        f"dark.png,{dark.confidence},{dark.distance},{dark.unfamiliar}"
        in (tmp_path / "out/predicted-photos.csv").read_text()
    )
    assert f"Unlike the training photos: {dark.unfamiliar} 1" in str(first)


def test_files_that_are_passed_over_are_listed(label, tmp_path, caplog):
    write_photos(tmp_path, "in/a.jpg")
    for name in ("a.MOV", "b.mp4"):
        (tmp_path / "in" / name).write_bytes(b"\0\0\0\x18ftypisom" + bytes(40))
    for name in ("c.docx", "a.xmp", ".DS_Store"):
        (tmp_path / "in" / name).write_text("notes")
    result = label("in")
    is_video = {address.rpartition("/")[2]: "video" in why for address, why in result.passed_over.items()}
    assert (result.images, is_video) == (1, {"a.MOV": True, "b.mp4": True, "c.docx": False})
    assert "a.MOV and 1 more: it is a video" in caplog.text
    assert "Files passed over: a.MOV, b.mp4, c.docx" in result.parts()[0]
    with pytest.raises(InputError, match=r"b\.mp4: it is a video"):
        label("in/b.mp4")
