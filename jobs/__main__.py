"""`python -m scenelab.jobs` is the command `scenelab`."""

from scenelab.jobs.cli import main

main()
