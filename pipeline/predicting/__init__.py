"""What `predict` does beyond an index PNG: rasters, and tables of objects."""
