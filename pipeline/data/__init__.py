"""Stored data sets: shards, manifests, and what reading a source found."""
