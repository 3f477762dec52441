"""Keeps a workspace small and whole: `scenelab du`, `rm`, `gc` and `verify`."""
