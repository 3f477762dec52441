"""Trains a run: its settings, examples, updates and checkpoints."""
