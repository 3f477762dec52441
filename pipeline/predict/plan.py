"""Names each photo's outputs, so that finished ones are skipped and no other file is replaced."""

import os
from collections import defaultdict
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from scenelab.models.errors import InputError
from scenelab.pipeline.data.prediction_files import Note, is_unedited, short_digest, was_edited
from scenelab.pipeline.fetch.downloads import is_uri
from scenelab.pipeline.predict.inputs import PhotoFile

LABELS, OVERLAYS, CONFIDENCE = "", "overlays", "confidence"  # the kinds of output, by their folders
GEOTIFF = "."  # the labels once more, beside their PNG
KEPT_OF_NAME = 60  # characters, before the suffix of a name that is taken

State = Literal["pending", "done", "blocked"]


@dataclass(frozen=True)
class Job:
    photo: PhotoFile
    outputs: dict[str, Path]
    """By their kind."""
    settings: str
    """As in its notes."""

    def files(self) -> list[Path]:
        """Returns the outputs, the labels first."""
        return [self.outputs[kind] for kind in sorted(self.outputs)]


def plan(
    photos: Sequence[PhotoFile],
    out: Path,
    kinds: Sequence[str],
    settings: Callable[[PhotoFile], str],
    earlier: Mapping[str, list[Path]],
) -> tuple[list[Job], list[Job]]:
    """Returns a job for every photo: those that are pending, and those that are done.

    A photo keeps the name of its `earlier` files. One whose name is taken, by another photo or by any other
    file, gets a suffix from its address.
    """
    # In folded case, as macOS and Windows see them.
    taken = {str(out / folder).casefold() for photo in photos for folder in photo.name.parents}
    owners = {path: address for address, paths in earlier.items() for path in paths}
    jobs: dict[State, list[Job]] = {"pending": [], "done": []}
    for photo in photos:
        names = _candidate_names(photo, out, earlier.get(photo.address))
        for name in dict.fromkeys(names):
            job = Job(photo, _outputs(photo, out, name, kinds), settings(photo))
            paths = {str(path).casefold() for path in job.outputs.values()}
            state = "blocked" if paths & taken else _state(job, owners)
            if state != "blocked":
                taken |= paths
                jobs[state].append(job)
                break
        else:
            blocked = out / f"{names[-1]}{_suffix(photo)}"
            raise InputError(blocked, "this file is in the way.", "choose another --out.")
    return jobs["pending"], jobs["done"]


def _candidate_names(photo: PhotoFile, out: Path, earlier: list[Path] | None) -> list[str]:
    shortened = photo.name.with_name(photo.name.name[:KEPT_OF_NAME])
    unique = f"{shortened}-{short_digest(photo.address.encode())[:8]}"
    names = [unique] if (out / f"{unique}{_suffix(photo)}").exists() else [str(photo.name), unique]
    return [str(earlier[0].relative_to(out).with_suffix("")), *names] if earlier else names


def _suffix(photo: PhotoFile) -> str:
    return ".tif" if photo.is_large else ".png"


def _outputs(photo: PhotoFile, out: Path, name: str, kinds: Sequence[str]) -> dict[str, Path]:
    paths = {kind: out / kind / f"{name}{_suffix(photo)}" for kind in (LABELS, OVERLAYS, CONFIDENCE)}
    # An earlier overlay is kept up to date, as it would otherwise contradict the new labels.
    outputs = {kind: path for kind, path in paths.items() if kind in kinds or Note.read(path)}
    if photo.has_geotiff:
        outputs[GEOTIFF] = out / f"{name}.tif"
    return outputs


def _state(job: Job, owners: Mapping[Path, str]) -> State:
    """A job is blocked if it would replace a file that is not its photo's, or that was corrected."""
    existing = {path: Note.read(path) for path in job.outputs.values() if os.path.lexists(path)}
    if not existing:
        return "pending"
    try:
        wanted = Note.of_file(job.photo.address, job.photo.path, job.settings, job.photo.digest)
    except OSError:
        return "pending"  # reported when it is labelled

    def is_for_this_photo(path: Path, note: Note) -> bool:
        has_its_address = (
            owners[path] == job.photo.address if path in owners else note.address == wanted.address
        )
        return has_its_address or note.content == wanted.content

    notes = {path: note for path, note in existing.items() if note and is_for_this_photo(path, note)}
    if len(notes) < len(existing):
        return "blocked"
    is_current = all((n.content, n.settings) == (wanted.content, wanted.settings) for n in notes.values())
    if is_current and len(notes) == len(job.outputs):
        return "done"
    is_edited = any(path.is_symlink() or was_edited(path, note) for path, note in notes.items())
    return "blocked" if is_edited else "pending"


def remove_superseded(earlier: dict[str, list[Path]], jobs: Sequence[Job]) -> None:
    """Removes what these finished jobs have replaced under other names, unless someone has edited it.

    That is the rest of a photo's `earlier` files, and those that it had before it was renamed or moved.
    """
    current = {path for job in jobs for path in job.files()}
    for photo in [*(job.photo.address for job in jobs), *_former_addresses(earlier, jobs)]:
        for path in set(earlier.get(photo, ())) - current:
            if not path.is_symlink() and is_unedited(path):
                path.unlink()


def _former_addresses(earlier: dict[str, list[Path]], jobs: Sequence[Job]) -> Iterator[str]:
    """Yields the photos that are gone, and whose bytes are now those of a new photo or one of their name."""
    gone = defaultdict[str, list[str]](list)
    for photo in filter(_is_gone, sorted(earlier.keys() - {job.photo.address for job in jobs})):
        if note := Note.read(earlier[photo][0]):
            gone[note.content].append(photo)
    for job in jobs if gone else ():
        note = Note.read(job.outputs[LABELS])
        twins = gone[note.content] if note else []
        namesakes = [photo for photo in twins if Path(photo).name == Path(job.photo.address).name]
        if namesakes or (twins and job.photo.address not in earlier):
            former = (namesakes or twins)[0]
            twins.remove(former)
            yield former


def _is_gone(photo: str) -> bool:
    """False where that cannot be seen, as for a URI or a member of an archive."""
    return not (is_uri(photo) or os.path.exists(photo) or any(map(os.path.isfile, Path(photo).parents)))
