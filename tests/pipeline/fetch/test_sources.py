import io
import json
import shutil
import tarfile
import threading
import zipfile
from functools import partial
from http.server import HTTPServer, SimpleHTTPRequestHandler

import pytest
from scenes import named_labels, write_scenes

from scenelab.models.errors import InputError
from scenelab.pipeline.fetch import archives
from scenelab.pipeline.fetch.sources import DOWNLOADS, open_source, source_name
from scenelab.pipeline.storage.workspace import Workspace


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")


@pytest.fixture
def scenes(tmp_path):
    return write_scenes(tmp_path / "packed/repository/my scenes", {"train": 2})


@pytest.fixture
def served(tmp_path, monkeypatch):
    """The name `camvid` downloads set.zip."""
    server = HTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path))
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    monkeypatch.setitem(DOWNLOADS, "camvid", f"http://127.0.0.1:{server.server_port}/set.zip")
    yield DOWNLOADS["camvid"]
    server.shutdown()
    server.server_close()


def read(source):
    with open_source(Workspace.at("w"), str(source)) as opened:
        return named_labels(opened.folder)


def test_a_name_is_downloaded_once(tmp_path, scenes, served):
    shutil.make_archive("set", "zip", "packed")
    assert read("camvid") == read(scenes)
    (tmp_path / "set.zip").unlink()
    assert read("camvid") == read(scenes)


@pytest.mark.parametrize("content", [None, b"<html>Sign in</html>"])
def test_a_failed_download_gives_the_address_and_leaves_nothing(tmp_path, served, content):
    if content:
        (tmp_path / "set.zip").write_bytes(content)
    with pytest.raises(InputError, match=r"(?s)http://127.*set\.zip.*give that folder"):
        read("camvid")
    assert not list((tmp_path / "w").iterdir())


def test_a_folder_with_a_built_in_name_is_that_folder(tmp_path, served):
    write_scenes(tmp_path / "camvid", {"train": 1})
    assert list(read("camvid")) == ["00"]


@pytest.mark.parametrize("kind", ["zip", "tar", "gztar", "xztar"])
def test_an_archive_reads_like_its_folder_and_is_not_kept(tmp_path, scenes, kind):
    archive = shutil.make_archive("set", kind, "packed")
    assert (read(archive), source_name(archive)) == (read(scenes), "set")
    assert not list((tmp_path / "w").iterdir())
    (tmp_path / archive).write_bytes((tmp_path / archive).read_bytes()[:2500])
    with pytest.raises(InputError, match=r"set\..*cannot be unpacked"):
        read(archive)


def test_a_zip_from_powershell_has_backslashes(scenes):
    with zipfile.ZipFile("set.zip", "w") as archive:
        for path in filter(lambda path: path.is_file(), scenes.rglob("*")):
            archive.writestr(str(path.relative_to(scenes)).replace("/", "\\"), path.read_bytes())
    assert read("set.zip") == read(scenes)


def test_a_signed_address_works_and_stays_out_of_messages(scenes, served):
    (scenes / "classes.txt").write_text("")
    shutil.make_archive("set", "zip", scenes)
    with pytest.raises(InputError, match=rf"^{served}/classes\.txt: it names no class"):
        read(f"{served}?signature=secret")
    with pytest.raises(InputError, match="download failed") as caught:
        read(f"{served}.gone?signature=secret")
    assert "secret" not in str(caught.value)


def test_a_folder_and_an_archive_on_s3(scenes, port, monkeypatch):
    from moto.server import ThreadedMotoServer
    from pyarrow import fs

    for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY", "AWS_EC2_METADATA_DISABLED"):
        monkeypatch.setenv(name, "true")
    options = f"?region=us-east-1&scheme=http&endpoint_override=127.0.0.1:{port}&allow_bucket_creation=true"
    server = ThreadedMotoServer("127.0.0.1", port, verbose=False)
    server.start()
    try:
        storage, _ = fs.FileSystem.from_uri(f"s3://data{options}")
        storage.create_dir("data")
        shutil.make_archive("packed/set", "gztar", scenes)
        fs.copy_files(str(scenes.parents[1]), "data", destination_filesystem=storage)
        for key in ("repository/my scenes/", "set.tar.gz"):
            assert read(f"s3://data/{key}{options}") == read(scenes)
        with pytest.raises(InputError, match=r"^s3://data/gone: the download failed"):
            read(f"s3://data/gone{options}")
    finally:
        server.stop()


def write_tar(name, link=None):
    member = tarfile.TarInfo(name)
    if link:
        member.type, member.linkname = tarfile.SYMTYPE, link
    with tarfile.open("set", "w") as archive:
        archive.addfile(member, io.BytesIO())


def write_zip(name, content=b""):
    with zipfile.ZipFile("set", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(name, content)


@pytest.mark.parametrize("write", [write_tar, write_zip, partial(write_tar, "link")])
@pytest.mark.parametrize("name", ["../../../outside", "{}/outside", "a\\..\\..\\..\\..\\outside"])
def test_an_archive_cannot_leave_its_folder(tmp_path, write, name):
    write(name.format(tmp_path))
    with pytest.raises(InputError, match=r"no plain file inside it|link to no file"):
        read("set")
    assert {path.name for path in tmp_path.rglob("*")} == {"set", "w"}


def test_an_archive_that_grows_too_much_is_refused(monkeypatch):
    monkeypatch.setattr(archives, "ALWAYS_ALLOWED_BYTES", 10**6)
    write_zip("zeros.png", bytes(10**7))
    with pytest.raises(InputError, match="the limit for its size"):
        read("set")


def test_a_folder_of_the_users_that_is_called_demo_is_never_replaced_in_silence(tmp_path, caplog):
    (tmp_path / "demo").mkdir()
    (tmp_path / "workspace/downloads/demo").mkdir(parents=True)
    with open_source(Workspace.at(), "demo") as opened:
        assert (opened.folder.parent.name, "Using the built-in data set" in caplog.text) == (
            "downloads",
            True,
        )
    (tmp_path / "demo/photo.png").write_bytes(b"")  # which is no layout that scenelab knows
    with open_source(Workspace.at(), "demo") as opened:
        assert opened.folder == tmp_path / "demo"


class LegacyEntry(zipfile.ZipInfo):
    """Windows writes a name in its code page, and does not say which that is."""

    def _encodeFilenameFlags(self):
        return self.filename.encode("latin-1"), self.flag_bits


def write_legacy_zip(contents, code_page):
    with zipfile.ZipFile("set.zip", "w") as archive:
        for name, content in contents.items():
            archive.writestr(LegacyEntry(name.encode(code_page).decode("latin-1")), content)


@pytest.mark.parametrize("escaped", [False, True])
@pytest.mark.parametrize(
    ("code_page", "name"),
    [
        ("gbk", "照片一"),
        ("cp932", "表ソ"),
        ("cp949", "사진"),
        ("cp866", "фото 1"),
        ("cp850", "Straße_ø"),
        ("utf-8", "é"),
    ],
)
def test_a_zips_code_page_is_the_one_that_spells_its_names_as_its_texts_do(code_page, name, escaped, caplog):
    listing = json.dumps({"file_name": f"photos\\{name}.jpg"}, ensure_ascii=escaped)
    write_legacy_zip({f"photos/{name}.jpg": b"photo", "list.json": listing}, code_page)
    with open_source(Workspace.at("w"), "set.zip") as opened:
        assert (opened.folder / "photos" / f"{name}.jpg").read_bytes() == b"photo"
    assert not caplog.text


def test_a_code_page_that_nothing_tells_is_warned_of_and_the_files_still_pair(scenes, caplog):
    paths = [path for path in scenes.rglob("*") if path.is_file()]
    write_legacy_zip({str(p.relative_to(scenes)).replace("0", "照"): p.read_bytes() for p in paths}, "gbk")
    assert sorted(map(str, read("set.zip").values())) == sorted(map(str, read(scenes).values()))
    assert "set.zip: its names are in a Windows code page" in caplog.text
