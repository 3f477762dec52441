"""Labels one photo and writes its outputs. A large TIFF is read and written one tile at a time."""

import math
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

import numpy as np
from PIL import Image

from scenelab.models.images.georeference import opened_raster
from scenelab.models.images.labels import VOID
from scenelab.models.images.pictures import Picture
from scenelab.models.images.pixel_sizes import length_text
from scenelab.models.images.rasters import Raster, decode_raster, with_gdal_sidecars
from scenelab.models.inference import tiling
from scenelab.models.inference.calibration import STEP
from scenelab.models.inference.familiarity import exposure_and_focus
from scenelab.models.inference.verdicts import Inspection
from scenelab.models.model import Model
from scenelab.models.photos import photo_doubts, to_picture, zoom_for
from scenelab.pipeline.data.draft_records import mark_labels
from scenelab.pipeline.data.geotiffs import new_geotiff
from scenelab.pipeline.data.photo_index import photo_digest
from scenelab.pipeline.data.pictures import confidence_levels, overlay
from scenelab.pipeline.data.prediction_files import Note, Remarks, label_picture, tag, without_no_data, write
from scenelab.pipeline.formats.decoding import decoding, open_raster
from scenelab.pipeline.formats.problems import Doubt, Problem
from scenelab.pipeline.formats.tree import files
from scenelab.pipeline.formats.windows import Window, window_as_tiff, windows
from scenelab.pipeline.predict.inputs import PhotoFile
from scenelab.pipeline.predict.plan import CONFIDENCE, GEOTIFF, LABELS, OVERLAYS, Job

Outcome = tuple[str, list[Problem]]
"""A photo's address, with why it cannot be labelled or with the doubts about its labels."""


def label_photo(model: Model, job: Job, clear: int | None) -> Outcome:
    """Writes the job's outputs. Overlays leave the class `clear` unpainted."""
    photo = job.photo
    try:
        doubts = _label_large(model, job, clear) if photo.is_large else _label_whole(model, job, clear)
    except Problem as problem:
        return photo.address, [problem]
    if model.card.pixel_size and not photo.pixel_size:
        assumed = length_text(model.card.pixel_size)
        doubts.append(f"it states no pixel size, so {assumed} is assumed. Give it with --pixel-size.")
    fix = "give photos as the model's own were saved."
    return photo.address, [Doubt(photo.address, cause, fix) for cause in doubts]


def _label_whole(model: Model, job: Job, clear: int | None) -> list[str]:
    """Labels a photo that fits in memory, and returns the doubts about it."""
    photo, outputs, palette = job.photo, job.outputs, model.card.palette
    point = model.operating_point
    content = files.read_bytes(photo.path)
    raster = open_raster(photo.path, content)
    with decoding(photo.path):
        raster = with_gdal_sidecars(raster, photo.path)
        picture = _picture(model, raster, photo)
        predictor = model.predictor(model.scale_for(picture), background=point.background if point else None)
        doubts = photo_doubts(raster, model.card.levels)
    labelling = predictor.label(np.asarray(picture), confidence_step=1 if CONFIDENCE in outputs else STEP)
    assert labelling.confidence is not None
    labels = without_no_data(labelling.labels, raster)
    has_data = labels != VOID

    remarks = _scale_remarks(model, picture, photo)
    remarks.has_void = not has_data.all()
    remarks.mark = mark_labels(photo_digest(raster), labels, model.classes)
    sampled = labelling.confidence[::STEP, ::STEP] if CONFIDENCE in outputs else labelling.confidence
    counted = sampled[has_data[::STEP, ::STEP]]
    remarks.confidence = round(float(counted.mean()), 4) if counted.size else None
    if point and labelling.pixel_scores is not None:
        remarks.inspection = Inspection.of(labels, labelling.pixel_scores, point, model.classes)
    shown = picture.shown()
    if model.card.training_photos and labelling.features is not None:
        measures = exposure_and_focus(np.asarray(shown))
        distance = model.card.training_photos.distance(labelling.features, measures)
        remarks.distance = round(distance.value, 2)
        remarks.unfamiliar = distance.reason

    note = Note.of(photo.address, content, job.settings)
    if OVERLAYS in outputs:
        write(overlay(shown, labels, palette, clear), outputs[OVERLAYS], note)
    if CONFIDENCE in outputs:
        write(Image.fromarray(confidence_levels(labelling.confidence) * has_data), outputs[CONFIDENCE], note)
    if GEOTIFF in outputs:
        with opened_raster(photo.path) as source, new_geotiff(outputs[GEOTIFF], source, 1, palette) as file:
            file.write(labels.astype(file.dtypes[0]), 1)
            tag(file, note)
    write(label_picture(labels, palette), outputs[LABELS], note, remarks)
    return doubts


def _label_large(model: Model, job: Job, clear: int | None) -> list[str]:
    """Labels a TIFF in the tiles of `Model.predict`, and returns the doubts about its middle."""
    photo, levels, point = job.photo, model.card.levels, model.operating_point
    note = Note.of_file(photo.address, photo.path, job.settings)
    with ExitStack() as stack:
        with decoding(photo.path):
            source = stack.enter_context(opened_raster(photo.path))
            parts = windows(*source.shape)
            middle = decode_raster(window_as_tiff(source, parts[len(parts) // 2]))
            picture = _picture(model, middle, photo)
            predictor = model.predictor(
                model.scale_for(picture), background=point.background if point else None
            )

        def read(window: tiling.Window) -> Raster:
            with decoding(photo.path):
                return decode_raster(window_as_tiff(source, Window.from_slices(*window)))

        def read_pixels(window: tiling.Window) -> np.ndarray:
            return np.asarray(to_picture(read(window), levels))

        outputs = _open_outputs(stack, model, job, source)
        summed_confidence, pixels = 0.0, 0
        peaks = []
        for tile in predictor.label_tiles(read_pixels, source.shape, confidence_step=1):
            assert tile.probability is not None
            confidence = predictor.calibrated(tile.probability, tile.labels)
            raster = read(tile.window)
            labels = without_no_data(tile.labels, raster)
            has_data = labels != VOID
            summed_confidence += float(confidence[has_data].sum())
            pixels += int(has_data.sum())
            if point and tile.pixel_scores is not None:
                top, left = (span.start for span in tile.window)
                peaks.append(Inspection.of_peak(labels, tile.pixel_scores, point, top, left))
            place = Window.from_slices(*tile.window).spans()
            outputs[LABELS].write(labels.astype(outputs[LABELS].dtypes[0]), 1, window=place)
            if CONFIDENCE in outputs:
                outputs[CONFIDENCE].write(confidence_levels(confidence) * has_data, 1, window=place)
            if OVERLAYS in outputs:
                painted = overlay(to_picture(raster, levels).shown(), labels, model.card.palette, clear)
                outputs[OVERLAYS].write(np.moveaxis(np.asarray(painted), 2, 0), window=place)

        remarks = _scale_remarks(model, picture, photo)
        remarks.confidence = round(summed_confidence / pixels, 4) if pixels else None
        remarks.inspection = max(peaks, key=lambda peak: peak.score, default=None)
        for file in outputs.values():
            tag(file, note, remarks)
    return photo_doubts(middle, levels)


def _open_outputs(stack: ExitStack, model: Model, job: Job, source: Any) -> dict[str, Any]:
    """Opens a GeoTIFF for each kind of output. The labels are opened first, so that they appear last."""
    layouts = {LABELS: (1, model.card.palette), OVERLAYS: (3, None), CONFIDENCE: (1, None)}
    return {
        kind: stack.enter_context(new_geotiff(job.outputs[kind], source, bands, palette))
        for kind, (bands, palette) in layouts.items()
        if kind in job.outputs
    }


def _picture(model: Model, raster: Raster, photo: PhotoFile) -> Picture:
    return replace(to_picture(raster, model.card.levels), pixel_size=photo.pixel_size)


def _scale_remarks(model: Model, picture: Picture, photo: PhotoFile) -> Remarks:
    """Returns what the table of objects needs: the pixel size, the limits of specks, and the background."""
    zoom = zoom_for(picture, model.card.levels)
    limits = [math.ceil(area / zoom**2) if area > 1 else 1 for area in model.card.least_areas or ()]
    background = model.card.operating_point.background if model.card.operating_point else None
    return Remarks(
        pixel_size=photo.pixel_size,
        pixel_aspect=photo.pixel_aspect,
        least_areas=limits,
        background=background,
    )
