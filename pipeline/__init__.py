"""The stages. Each has a folder, and is a function `stage(context, inputs, options)` in its `stage.py`."""
