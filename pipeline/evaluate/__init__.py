"""Scores a model on a split, and compares several models."""
