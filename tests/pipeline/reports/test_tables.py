import csv
import io

import numpy as np
from rich.console import Console

from scenelab.models.losses.class_weights import ClassStatistics
from scenelab.pipeline.reports.charts import confusion_chart, frequency_chart
from scenelab.pipeline.reports.class_table import class_table
from scenelab.pipeline.reports.tables import Table, WithInterval
from scenelab.pipeline.scores.metrics import Scores

TABLE = Table(["class", "IoU"], [[["=1+1", 0.25], ["[a|b], 5% <i>_", None]]])


def test_names_stay_text_in_every_format():
    assert list(csv.reader(io.StringIO(TABLE.csv())))[1:] == [["'=1+1", "0.25"], ["[a|b], 5% <i>_", ""]]
    assert TABLE.markdown().splitlines()[2:] == ["| =1+1 | 25.0% |", r"| \[a\|b\], 5% \<i\>\_ | – |"]
    assert r"{[}a\textbar{}b], 5\% \textless{}i\textgreater{}\_ & -- \\" in TABLE.latex()


def test_four_intervals_and_a_name_stay_whole_in_80_columns():
    header = ["against plain (95%, over images and seeds)", "global", "class", "mean IoU", "boundary IoU"]
    table = Table(header, [[["finer-one-view", *[WithInterval("+1.0 (−0.6 to +2.6)")] * 4]]])
    Console(file=(screen := io.StringIO()), width=80).print(table.drawn())
    assert [screen.getvalue().count(part) for part in ("finer-one-view", "(−0.6, +2.6)")] == [1, 4]
    assert "+1.0 (−0.6 to +2.6)" in table.markdown()


def test_frequent_classes_come_before_rare_ones():
    training = ClassStatistics.from_counts("abcd", [4, 45, 40, 11])
    table = class_table(Scores.from_confusion(np.diag([50, 10, 40, 0]), "abcd"), training)
    assert [row[:4] for row in table.rows[:4]] == [
        ["c", "frequent", 0.4, 1],
        ["b", "frequent", 0.1, 1],
        ["a", "rare", 0.5, 1],
        ["d", "rare", 0, None],
    ]


def test_chart_labels_are_not_read_as_mathematics():
    names = [r"$\bad{$", "b"]
    for chart in (
        frequency_chart(ClassStatistics.from_counts(names, [9, 0])),
        confusion_chart(np.eye(2), names, [0, 1]),
    ):
        chart.savefig(io.BytesIO())
        assert [label.get_text() for label in chart.axes[-1].get_xticklabels()] == names
