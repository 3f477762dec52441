"""Self-contained HTML pages: pictures are embedded, and all text is escaped."""

import base64
import io
from pathlib import Path

import numpy as np
from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from PIL import Image

from scenelab.models.images.labels import Colour
from scenelab.models.inference.verdicts import score_text
from scenelab.pipeline.reports.chart_names import chart_key
from scenelab.pipeline.reports.tables import shown


def render(template: str, **values: object) -> str:
    """Fills in a template of this folder."""
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {
        "shown": shown,
        "embedded": embedded,
        "chart_key": chart_key,
        "score_text": score_text,
    }
    return environment.get_template(template).render(**values)


def drawn(chart: Figure) -> Image.Image:
    """Draws a chart in half the time of `savefig`, which lays it out and draws it twice."""
    chart.set_dpi(110)
    canvas = FigureCanvasAgg(chart)
    canvas.draw()
    return Image.fromarray(np.asarray(canvas.buffer_rgba())).convert("RGB")


def encoded(picture: Image.Image | Figure, format: str = "png") -> bytes:
    content = io.BytesIO()
    (drawn(picture) if isinstance(picture, Figure) else picture).save(content, format, quality=85)
    return content.getvalue()


def embedded(picture: Image.Image | Figure, format: str = "png") -> str:
    """Returns the picture as a data URL."""
    return f"data:image/{format};base64,{base64.b64encode(encoded(picture, format)).decode()}"


def css_colour(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)
