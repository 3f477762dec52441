"""From label files to class indices: masks, polygons, legends and class tables."""
