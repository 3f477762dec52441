"""Finds photos without labels, in files, folders, archives and URIs."""

from contextlib import ExitStack
from dataclasses import replace
from pathlib import PurePosixPath

from scenelab.models.errors import InputError
from scenelab.pipeline.data.prediction_files import (
    Note,
    Photo,
    short_digest,
)
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.fetch.sources import Opened, check_photos_exist, open_files
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.storage.credentials import without_secrets
from scenelab.pipeline.storage.workspace import Workspace


def find_photos(workspace: Workspace, inputs: list[str], stack: ExitStack) -> list[Photo]:
    """Each photo once. Earlier predictions among them are no photos."""
    photos: dict[str, Photo] = {}
    for reference in map(check_photos_exist, inputs):
        for photo in _photos(stack.enter_context(open_files(workspace, reference))):
            if is_uri(reference) and "?" in reference:  # the query may choose the photo, and may be secret
                photo = replace(photo, address=f"{photo.address}#{short_digest(photo.path.read_bytes())[:8]}")
            if not Note.read(photo.path):
                photos[photo.address] = photo
    if not photos:
        raise InputError(without_secrets(inputs[0]), "it holds no photos.", "give files such as JPEG or PNG.")
    return list(photos.values())


def _photos(opened: Opened) -> list[Photo]:
    """A folder's photos keep their subfolders."""
    if not opened.folder.is_dir():
        return [Photo(opened.folder, opened.shown(str(opened.folder)), PurePosixPath(opened.folder.stem))]
    return [
        Photo(path, opened.shown(str(path)), PurePosixPath(path.relative_to(opened.folder).with_suffix("")))
        for path in files.walk(opened.folder)
        if files.is_picture(path)
    ]
