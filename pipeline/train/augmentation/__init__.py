"""From stored images to batches on a device: crops, zoom, colour jitter, turns and CutMix."""
