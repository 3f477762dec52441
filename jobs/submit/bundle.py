"""What a job takes along: this code, the small files that its command names, and settings without secrets."""

import hashlib
import json
import logging
import os
import posixpath
import re
import shlex
from dataclasses import dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml

from scenelab.jobs import recipes
from scenelab.jobs.studies import file as studies
from scenelab.jobs.studies.plan import load_study
from scenelab.models.errors import InputError
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.compute.connection import STORAGE_SETTINGS
from scenelab.pipeline.formats.description import read_description
from scenelab.pipeline.formats.exclusion import exclusion_lists
from scenelab.pipeline.formats.tree.files import read_bytes
from scenelab.pipeline.storage.code_version import source_files
from scenelab.pipeline.storage.credentials import holds_secret, redacted, with_quoted_user
from scenelab.pipeline.storage.yaml_files import parse_yaml

log = logging.getLogger(__name__)

SETTINGS = ("SCENELAB_WORKSPACE", "MLFLOW_TRACKING_URI", "MLFLOW_EXPERIMENT_NAME", *STORAGE_SETTINGS)


@dataclass(frozen=True)
class Bundle:
    arguments: list[str]
    files: dict[str, bytes]
    environment: dict[str, str]

    def entrypoint(self, python: str) -> str:
        return shlex.join([python, "-m", "scenelab.jobs.submit.entry", *self.arguments])

    def name(self) -> str:
        """The same for the same command, files and settings."""
        total = hashlib.sha256(json.dumps([self.arguments, self.environment]).encode())
        for name, content in self.files.items():
            total.update(name.encode() + hashlib.sha256(content).digest())
        return f"scenelab-{self.arguments[0]}-{total.hexdigest()[:10]}"

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            write_whole(folder / name, content)


def pack(command: Any, words: list[str], workspace: str | None = None) -> Bundle:
    """`command` is the command line's own parser. It checks `words` here, before anything is sent."""
    environment = {name: os.environ[name] for name in SETTINGS if os.environ.get(name)}
    if place := workspace or environment.get("SCENELAB_WORKSPACE"):
        environment["SCENELAB_WORKSPACE"] = _absolute(place)
    if any(word.partition("=")[0] == "--notify" for word in words):
        raise InputError(
            "--notify",
            "its address is a secret, and Ray keeps a job's command for all to see.",
            "set SCENELAB_NOTIFY on the cluster's head instead.",
        )
    for origin, text in [*((word, word) for word in words), *environment.items()]:
        if holds_secret(text) or re.search(r"https?://\S*\?", text):  # any query may be a key
            raise InputError(
                redacted(with_quoted_user(origin)).partition("?")[0],
                "it holds credentials, and Ray keeps a job's command and settings for all to see.",
                "leave them out, and give the cluster's nodes their own.",
            )
    names: list[str] = []
    while hasattr(command, "commands"):
        name = words[len(names)] if len(names) < len(words) else ""
        if name not in command.commands or name in ("submit", "job", "ui"):
            known = sorted(set(command.commands) - {"submit", "job", "ui"})
            raise InputError(
                f"submit -- {' '.join([*names, name])}".strip(),
                "this is no command that a cluster can run.",
                f"follow it with one of {', '.join(known)}, without the word scenelab.",
            )
        command, names = command.commands[name], [*names, name]
    context = command.make_context(f"scenelab {' '.join(names)}", words[len(names) :])
    given = command.make_parser(context).parse_args(words[len(names) :])[0]

    files = {name: path.read_bytes() for name, path in source_files().items()}
    metadata = f"Metadata-Version: 2.1\nName: scenelab\nVersion: {version('scenelab')}\n"
    files[f"scenelab-{version('scenelab')}.dist-info/METADATA"] = metadata.encode()
    _check_settings(names[0], context.params)
    options, positional = [], []
    for parameter in command.params:
        if (value := given.get(parameter.name)) is None or not isinstance(value, str | bool | list | tuple):
            continue
        if isinstance(value, bool):
            options.append((parameter.opts if value else parameter.secondary_opts)[0])
            continue
        for text in [value] if isinstance(value, str) else value:
            text = _for_cluster(names[0], parameter.name, text, files)
            if parameter.param_type_name == "argument":
                positional.append(text)
            else:
                options.append(f"{parameter.opts[0]}={text}")
    return Bundle([*names, *options, *(["--", *positional] if positional else [])], files, environment)


def _check_settings(command: str, given: dict[str, Any]) -> None:
    if command == "ablate":
        load_study(
            given["study"],
            given["overrides"] or (),
            given["recipe"],
            given["only"] or (),
            given["seeds"] or (),
        )
    elif command in ("run", "train", "distill", "retrain", "audit"):
        recipes.load_recipe(given["recipe"] or "default", given["overrides"] or ())


def _for_cluster(command: str, parameter: str, text: str, files: dict[str, bytes]) -> str:
    """Small files are added to `files`. Other paths become absolute, as the job starts elsewhere."""
    path, is_source = Path(text).expanduser(), parameter in ("source", "images", "unlabelled")
    if parameter in ("recipe", "student") or (command, parameter) == ("recipe", "name"):
        return text if text in recipes.BUILT_IN else _add(path, read_bytes(path), files)
    if parameter == "dataset_yaml":
        lists = {own: read_bytes(own) for own in exclusion_lists(read_description(path))}
        if outside := [own for own in lists if not own.resolve().is_relative_to(path.parent.resolve())]:
            raise InputError(outside[0], "it cannot be sent along.", f"put it beside {path.name}.")
        sent = _add(path, read_bytes(path), files)
        for own, content in lists.items():
            files[posixpath.normpath(f"{sent}/../{os.path.relpath(own, path.parent)}")] = content
        return sent
    if parameter == "target" and text != "gaussian":
        return _add(path, read_bytes(path), files)
    if parameter == "study":
        return text if text in studies.BUILT_IN else _add_study(path, files)
    if parameter in ("workspace", "out"):
        return _absolute(text)
    if is_source or (parameter == "data" and command in ("run", "retrain")):
        if "://" not in text and text and path.exists():
            log.info("%s is not sent along: the cluster's head must see it at %s", text, path.absolute())
            return _absolute(text)
    elif parameter in ("model", "models") and "/" in text and ":" not in text and path.exists():
        return _absolute(text)
    return text


def _add_study(path: Path, files: dict[str, bytes]) -> str:
    """With the recipe files that it names, which then lie beside it."""
    content = parse_yaml(path.read_bytes(), path)
    for entry in (content, *(content.get("variants") or {}).values()):
        if entry and entry.get("recipe") not in (None, *recipes.BUILT_IN):
            recipe = path.parent / Path(entry["recipe"]).expanduser()
            entry["recipe"] = f"../../{_add(recipe, recipe.read_bytes(), files)}"
    return _add(path, yaml.safe_dump(content, sort_keys=False).encode(), files)


def _add(path: Path, content: bytes, files: dict[str, bytes]) -> str:
    files[name := f"sent/{hashlib.sha256(content).hexdigest()[:8]}/{path.name}"] = content
    return name


def _absolute(text: str) -> str:
    return text if "://" in text else str(Path(text).expanduser().absolute())
