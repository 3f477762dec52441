"""From predictions to figures: metrics and their intervals."""
