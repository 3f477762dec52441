"""One page for each registered model: its decisions, its classes over time and its data's drift."""

from scenelab.jobs.retrain.gate.decisions import Decision, decisions_in
from scenelab.models.saved.documents import write_whole
from scenelab.pipeline.storage.buckets import Location

HISTORY_PAGE = "history.html"
EXAMPLES_FILE = "notes/examples.json"


def write_history(folder: Location) -> None:
    """Writes the page of the model whose decisions lie in this folder."""
    # These load PyTorch and Matplotlib, which `status` does without as long as the page is there.
    from scenelab.jobs.retrain.gate.contest import Examples
    from scenelab.pipeline.reports.charts import history_chart
    from scenelab.pipeline.reports.pages import render

    history = decisions_in(folder)
    scores = {number: iou for number, d in enumerate(history, 1) if (iou := _champions_iou(d))}
    challengers = {number: d.verdict.challenger_iou for number, d in enumerate(history, 1) if d.verdict}
    page = render(
        "history.html",
        model=folder.name,
        history=history,
        chart=history_chart(scores, challengers) if scores else None,
        classes=list(dict.fromkeys(name for iou in scores.values() for name in iou)),
        drift=next((decision.drift for decision in reversed(history) if decision.drift), None),
        last=Examples.read_if_sound(folder / EXAMPLES_FILE),
    )
    write_whole(folder / HISTORY_PAGE, page.encode())


def _champions_iou(decision: Decision) -> dict[str, float]:
    """Returns the IoU by class of the model that was the champion after the decision."""
    if decision.verdict is None:
        return {}
    return (
        decision.verdict.challenger_iou if decision.outcome == "promoted" else decision.verdict.champion_iou
    )
