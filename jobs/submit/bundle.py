"""What a job takes along: this code, the user's parts, small files, and settings without secrets."""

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
from scenelab.jobs.submit import PARTS_FOLDER
from scenelab.models import parts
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
LOCAL_COMMANDS = {"deployment", "submit", "job", "ui"}


@dataclass(frozen=True)
class Bundle:
    arguments: list[str]
    files: dict[str, bytes]
    environment: dict[str, str]

    def entrypoint(self, python: str) -> str:
        return shlex.join([python, "-m", "scenelab.jobs.submit.entry", *self.arguments])

    def name(self) -> str:
        """Returns a name that is the same for the same command, files and settings."""
        total = hashlib.sha256(json.dumps([self.arguments, self.environment]).encode())
        for name, content in self.files.items():
            total.update(name.encode() + hashlib.sha256(content).digest())
        return f"scenelab-{self.arguments[0]}-{total.hexdigest()[:10]}"

    def write(self, folder: Path) -> None:
        for name, content in self.files.items():
            write_whole(folder / name, content)


def pack(root: Any, words: list[str], workspace: str | Path | None = None) -> Bundle:
    """Checks the command `words` with the command line's parser `root`, and packs it for a cluster."""
    environment = {name: os.environ[name] for name in SETTINGS if os.environ.get(name)}
    location = workspace or environment.get("SCENELAB_WORKSPACE")
    if location:
        environment["SCENELAB_WORKSPACE"] = _absolute(str(location))
    _refuse_secrets(words, environment)

    names, command = _find_command(root, words)
    arguments = words[len(names) :]
    context = command.make_context(f"scenelab {' '.join(names)}", list(arguments))
    _check_recipe(context.params)

    files = _code_files()
    if modules := parts.allowed_modules():  # among them now those of the recipes
        environment[parts.VARIABLE] = ",".join(sorted(modules))
        for module in sorted(modules):
            files |= {f"{PARTS_FOLDER}/{name}": text for name, text in modules[module].files.items()}
    given = command.make_parser(context).parse_args(list(arguments))[0]
    return Bundle([*names, *_rewrite_arguments(command, given, files)], files, environment)


def _refuse_secrets(words: list[str], environment: dict[str, str]) -> None:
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


def _find_command(root: Any, words: list[str]) -> tuple[list[str], Any]:
    """Returns the first words, which name a command, and that command."""
    names: list[str] = []
    command = root
    while hasattr(command, "commands"):
        known = sorted(set(command.commands) - LOCAL_COMMANDS)
        name = words[len(names)] if len(names) < len(words) else ""
        names.append(name)
        if name not in known:
            raise InputError(
                f"submit -- {' '.join(names)}".strip(),
                "this is no command that a cluster can run.",
                f"follow it with one of {', '.join(known)}, without the word scenelab.",
            )
        command = command.commands[name]
    return names, command


def _check_recipe(given: dict[str, Any]) -> None:
    """Refuses a wrong study, recipe or setting here, before anything is sent."""
    settings = given.get("settings") or ()
    if "study" in given:
        load_study(given["study"], settings, given["recipe"], given["only"] or (), given["seeds"] or ())
    elif "settings" in given:
        recipes.load_recipe(given["recipe"] or "default", settings)
    elif given.get("recipe"):
        recipes.load_recipe(given["recipe"])
    if given.get("student"):
        recipes.load_recipe(given["student"])


def _code_files() -> dict[str, bytes]:
    files = {name: path.read_bytes() for name, path in source_files().items()}
    metadata = f"Metadata-Version: 2.1\nName: scenelab\nVersion: {version('scenelab')}\n"
    files[f"scenelab-{version('scenelab')}.dist-info/METADATA"] = metadata.encode()
    return files


def _rewrite_arguments(command: Any, given: dict[str, Any], files: dict[str, bytes]) -> list[str]:
    """Returns the words that the job gets in place of those `given`, and adds to `files` what they name."""
    options, positional = [], []
    for parameter in command.params:
        value = given.get(parameter.name)
        if isinstance(value, bool):
            options.append((parameter.opts if value else parameter.secondary_opts)[0])
        elif isinstance(value, str | list | tuple):
            values = [value] if isinstance(value, str) else value
            texts = [_for_cluster(parameter.name, text, files) for text in values]
            if parameter.param_type_name == "argument":
                positional += texts
            else:
                options += [f"{parameter.opts[0]}={text}" for text in texts]
    return [*options, "--", *positional] if positional else options


def _for_cluster(parameter: str, text: str, files: dict[str, bytes]) -> str:
    """Small files are added to `files`. Other paths become absolute, as the job starts elsewhere."""
    path = Path(text).expanduser()
    match parameter:
        case "recipe" | "student" if text not in recipes.BUILT_IN:
            return _add(path, read_bytes(path), files)
        case "target" if text != "gaussian":
            return _add(path, read_bytes(path), files)
        case "study" if text not in studies.BUILT_IN:
            return _add_study(path, files)
        case "dataset_yaml":
            return _add_description(path, files)
        case "workspace" | "out":
            return _absolute(text)
        case "source" | "images" | "unlabelled" if text and "://" not in text and path.exists():
            log.info("%s is not sent along: the cluster's head must see it at %s", text, path.absolute())
            return _absolute(text)
        case "model" | "models" if "/" in text and ":" not in text and path.exists():
            return _absolute(text)
    return text


def _add_description(path: Path, files: dict[str, bytes]) -> str:
    """Adds a dataset.yaml, with the lists of excluded images that it names."""
    lists = {file: read_bytes(file) for file in exclusion_lists(read_description(path))}
    sent = _add(path, read_bytes(path), files)
    for file, content in lists.items():
        if not file.resolve().is_relative_to(path.parent.resolve()):
            raise InputError(file, "it cannot be sent along.", f"put it beside {path.name}.")
        files[posixpath.normpath(f"{sent}/../{os.path.relpath(file, path.parent)}")] = content
    return sent


def _add_study(path: Path, files: dict[str, bytes]) -> str:
    """Adds a study, with the recipe files that it names."""
    content = parse_yaml(path.read_bytes(), path)
    for entry in (content, *(content.get("variants") or {}).values()):
        if entry and entry.get("recipe") not in (None, *recipes.BUILT_IN):
            recipe = path.parent / Path(entry["recipe"]).expanduser()
            entry["recipe"] = f"../../{_add(recipe, recipe.read_bytes(), files)}"
    return _add(path, yaml.safe_dump(content, sort_keys=False).encode(), files)


def _add(path: Path, content: bytes, files: dict[str, bytes]) -> str:
    name = f"sent/{hashlib.sha256(content).hexdigest()[:8]}/{path.name}"
    files[name] = content
    return name


def _absolute(text: str) -> str:
    return text if "://" in text else str(Path(text).expanduser().absolute())
