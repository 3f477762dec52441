"""Improves a data set's labels: finds the wrong ones, and labels further photos with a model."""
