"""Gated DAG sweeps: `op` picks `cpu`, `gpu` or `wavefront`, and `reference` is what all must equal.

The idea is that of Liu et al., "Learning Affinity via Spatial Propagation Networks".
"""

# The rows and columns by which a cell's inputs lie behind it: its own input, and then its predecessors.
BEHIND = ((0, 0), (0, 1), (1, 0), (1, 1))
