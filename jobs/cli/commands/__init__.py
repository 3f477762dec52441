"""One file for each command. It parses, calls a function of `scenelab.api` and shows the result."""
