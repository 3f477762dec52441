"""From a network's scores to the labels of a picture of any size: tiling, views and calibration."""
