"""Self-contained HTML pages: pictures are embedded, and all text is escaped."""

import base64
import io
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined
from matplotlib.figure import Figure
from PIL import Image

from scenelab.models.images.labels import Colour
from scenelab.pipeline.reports.tables import shown


def render(template: str, **values: object) -> str:
    """Fills in a template of this folder."""
    loader = FileSystemLoader(Path(__file__).parent)
    environment = Environment(loader=loader, autoescape=True, undefined=StrictUndefined, trim_blocks=True)
    environment.filters |= {"shown": shown, "embedded": embedded}
    return environment.get_template(template).render(**values)


def embedded(picture: Image.Image | Figure, format: str = "png") -> str:
    """Returns the picture as a data URL."""
    encoded = io.BytesIO()
    if isinstance(picture, Figure):
        picture.savefig(encoded, format=format, dpi=110)
    else:
        picture.save(encoded, format, quality=85)
    return f"data:image/{format};base64,{base64.b64encode(encoded.getvalue()).decode()}"


def css_colour(colour: Colour) -> str:
    return "#{:02x}{:02x}{:02x}".format(*colour)
