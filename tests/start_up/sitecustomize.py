"""`make test` puts this on the path of every Python process that it starts, such as Ray's workers.

Each imports PyTorch, Ray or MLflow, and would spend a quarter of that time looking for garbage.
"""

import atexit
import gc

gc.set_threshold(50_000)
atexit.register(gc.freeze)
