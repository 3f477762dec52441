"""Finds wrong labels: a probe that is trained in folds, and what its disagreement with a mask means."""
