"""From stored images to training examples: order, crops, zoom, colour and turns."""
