"""The files that scenelab may delete, as this and earlier releases write them. All others are left alone."""

import csv
import io
from contextlib import AbstractContextManager
from pathlib import Path

import pyarrow.parquet as pq

from scenelab.pipeline.storage.buckets import Location
from scenelab.pipeline.storage.folders import for_arrow
from scenelab.pipeline.storage.ownership import Layout, Signature, any_content, head_matches, replacing_stored
from scenelab.pipeline.storage.workspace import name_from

VERSION = "[0-9a-f]{12}"
SHARD = r"[0-9a-f]{24}\.parquet"
NAME = "[^/]+"

is_document = head_matches(rb'^\{.*("format_version"|"crc32:)')
has_tensor_checksum = head_matches(rb'^.{8}\{"__metadata__":\{"crc32"')
is_arrow = head_matches(rb"^ARROW1")
is_png = head_matches(rb"^\x89PNG")
is_page = head_matches(rb"(?i)^<!doctype html>")
is_module = head_matches(rb'^"""')


def is_tensors(path: Location) -> bool:
    """Weights without scenelab's checksum count only beside its card or its checkpoint's state."""
    documents = (path.with_name(name) for name in ("model.json", "checkpoint.json"))
    return has_tensor_checksum(path) or any(file.exists() and is_document(file) for file in documents)


def is_shard(path: Location) -> bool:
    name, storage = for_arrow(path)
    return {"image", "label", "pixel_counts"} <= set(pq.read_schema(name, filesystem=storage).names)


def is_error_map(path: Location) -> bool:
    """Whether it is a picture that is named after an image in the report's table."""
    table = (path.parent.parent / "per-image.csv").read_bytes().decode()
    names = {name_from(row[0]) for row in csv.reader(io.StringIO(table, newline="")) if row}
    return path.stem.partition("-")[2] in names and is_png(path)


def beside(page: str) -> Signature:
    """Returns the signature of a file that only the report with this page has."""
    return lambda path: path.with_name(page).exists()


DATASET = Layout(
    {
        r"(?:latest|files|splits)\.json": is_document,
        rf"versions/{VERSION}\.json": is_document,
        rf"(?:shards|staging/[0-9a-f]{{32}})/{SHARD}": is_shard,
        rf"photos/{SHARD}(?:\.[a-z]+)?\.json": is_document,
        rf"stats/{VERSION}-[0-9a-f]{{8}}\.json": is_document,
        rf"stats/{VERSION}-[0-9a-f]{{8}}\.png": is_png,
        r"features/[0-9a-f]{16}/(?:x\d[\w.-]*|soft-[0-9a-f]{16})/[0-9a-f]{32}\.arrow": is_arrow,
    }
)
MODEL = Layout({r"model\.json|provenance\.json": is_document, r"model\.safetensors": is_tensors})
CHECKPOINT_FOLDERS = "checkpoints", "head-checkpoints", "crf-checkpoints"
CHECKPOINT_NAME = r"epoch-\d{4,}(?:-step-\d{7,})?"
CHECKPOINT = Layout({r"checkpoint\.json": is_document, r"(?:model|optimizer)\.safetensors": is_tensors})
CHECKPOINTS = Layout(CHECKPOINT.below(CHECKPOINT_NAME))
RAY_TRAIN = Layout({rf"{NAME}/(?:\.validate_storage_marker|checkpoint_manager_snapshot\.json)": any_content})
RUN = Layout(
    {
        r"run\.json": is_document,
        **MODEL.below("model"),
        **CHECKPOINTS.below("|".join(CHECKPOINT_FOLDERS)),
        **RAY_TRAIN.below(r"\.ray-train"),
    }
)
REPORT = Layout(
    {
        r"(?:report|comparison|check|audit|potentials)\.html": is_page,
        r"(?:summary|differences|claims)\.(?:csv|md|tex)": beside("comparison.html"),
        r"tables\.tex|(?:time|frequencies)\.pdf": beside("comparison.html"),
        r"scores\.csv": beside("audit.html"),
        r"per-class\.(?:csv|md|tex)": any_content,
        r"(?:per-image|per-image-classes|seen-images|detection|confusion|gaussians)\.csv": any_content,
        r"per-image-confusion\.json": is_document,
        r"(?:kernels|bilateral|relations)\.png": is_png,
        rf"errors/\d\d+-{NAME}\.png": is_error_map,
    }
)
MLFLOW_RUN = Layout(
    {
        r"recipe\.yaml|class-weights\.json": any_content,
        r"class-frequencies\.png": is_png,
        r"decision\.json": is_document,
        **REPORT.below(r"evaluation/[\w-]+|potentials"),
    }
)
MLFLOW_MODEL = Layout(
    {
        r"MLmodel|registered_model_meta|(?:conda|python_env)\.yaml|requirements\.txt": any_content,
        r"pyfunc\.py|code/scenelab/models/[\w/]+\.py": is_module,
        r"code/scenelab/models/py\.typed|(?:[\w/]+/)?__pycache__/[^/]+\.(?:pyc|nbi|nbc)": any_content,
        **MODEL.below("artifacts/model"),
    }
)
WORKSPACE = Layout(
    {
        **DATASET.below(f"datasets/{NAME}"),
        **RUN.below(f"runs/{NAME}"),
        **REPORT.below(rf"evaluations/{NAME}/{NAME}-{VERSION}-[\w-]+(?:-x[\d.]+)*"),
        **REPORT.below(rf"evaluations/{NAME}/\.partial-\w{{8}}/content"),
        **REPORT.below(f"potentials/{NAME}"),
        **MLFLOW_RUN.below("mlflow-artifacts/[0-9a-f]{32}/artifacts"),
        **MLFLOW_MODEL.below("mlflow-artifacts/models/m-[0-9a-f]{32}/artifacts"),
        r"logs/\d{8}-\d{6}-[\w -]+-\d+\.log": any_content,
    }
)


def replacing_report(folder: Path) -> AbstractContextManager[Path]:
    """Yields a folder to fill with a report, which then replaces the earlier one in `folder`."""
    return replacing_stored(folder, REPORT)
