"""Stored data sets: manifests, shards, the index of their photos, class counts and folds."""
