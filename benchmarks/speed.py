"""The table of `make bench-parts`: the kernels, and the parts of a cluster. It needs a quiet Linux.

Usage: speed.py SIFT_FLOW [PART]..., with SIFT Flow's unpacked folder, or any source that holds it.
"""

import os
import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import crf
import features
import feed
import quick
import scale
import scan
import step
import sweep
import workers
from timing import Row, print_table

from scenelab.pipeline.compute.connection import MALLOC_SETTINGS
from scenelab.pipeline.fetch.sources import open_source
from scenelab.pipeline.formats.layouts import recognise
from scenelab.pipeline.storage.workspace import Workspace

PARTS: dict[str, Callable[[Path], Iterator[Row]]] = {
    "scan": lambda source: scan.rows(),
    "sweep": lambda source: sweep.rows(),
    "step": lambda source: step.rows(),
    "quick": lambda source: quick.rows(),
    "crf": crf.rows,
    "feed": feed.rows,
    "scale": scale.rows,
    "features": features.rows,
    "workers": workers.rows,
}

if __name__ == "__main__":
    source, *chosen = sys.argv[1:]
    if unknown := set(chosen) - set(PARTS):
        sys.exit(f"No part is named {', '.join(unknown)}. Choose from {', '.join(PARTS)}.")
    if not MALLOC_SETTINGS.items() <= os.environ.items():  # the peers get the settings that the workers have
        os.execve(sys.executable, sys.orig_argv, os.environ | MALLOC_SETTINGS)
    with (
        tempfile.TemporaryDirectory() as scratch,
        open_source(Workspace.at(scratch), source, False) as opened,
    ):
        _, root = recognise(opened.folder, "siftflow")
        print_table(row for name in chosen or PARTS for row in PARTS[name](root))
