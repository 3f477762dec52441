"""The released name from `pipeline/pyfunc.py`."""

from scenelab.pipeline.tracker.pyfunc import ServedModel

Labeller = ServedModel
