import io
import warnings

import numpy as np
import pytest
from matplotlib import get_data_path
from matplotlib.font_manager import fontManager

from scenelab.pipeline.reports import chart_names
from scenelab.pipeline.reports.charts import confusion_chart, history_chart

# Of the fonts that come with Matplotlib, only STIX has the second, and none has the last two.
NAMES = ["Straße дорога", "\N{MATHEMATICAL FRAKTUR SMALL A}", "道路", "सड़क"]


@pytest.fixture(autouse=True)
def only_matplotlibs_fonts(monkeypatch):
    own = [font for font in fontManager.ttflist if font.fname.startswith(get_data_path())]
    monkeypatch.setattr(fontManager, "ttflist", own)
    chart_names._fonts_for.cache_clear()
    yield
    chart_names._fonts_for.cache_clear()


def test_a_name_is_drawn_in_a_font_that_has_it_or_as_its_number():
    confusion = confusion_chart(np.eye(4), NAMES, [3, 0, 1, 2])
    scores = {1: dict.fromkeys(NAMES, 0.5)}
    history = history_chart(scores, scores)
    with warnings.catch_warnings(action="error", category=UserWarning):
        confusion.savefig(io.BytesIO())
        history.savefig(io.BytesIO())
    labels = [label.get_text() for label in confusion.axes[0].get_yticklabels()]
    assert labels == ["class 3", *NAMES[:2], "class 2"]
    assert [axes.get_title() for axes in history.axes] == [*NAMES[:2], "class 2", "class 3"]


def test_a_page_has_a_key_only_for_numbered_names():
    assert chart_names.chart_key(NAMES).endswith("class 2 is 道路, class 3 is सड़क.")
    assert chart_names.chart_key(NAMES[:2]) == ""
