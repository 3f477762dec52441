"""The DAG recurrence: `op` picks `cpu`, `gpu` or `wavefront`, and `reference` is what all must equal."""

# For SE, SW, NW and NE: whether it runs up the rows and whether it runs leftwards along the columns.
REVERSED = ((False, False), (False, True), (True, True), (True, False))

PREDECESSORS = {4: 2, 8: 3}  # of a cell, by the size of its neighbourhood
