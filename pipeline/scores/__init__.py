"""From predictions to figures: metrics, their intervals, and the figures that the paper reports."""
