"""Labels photos and rasters, and writes masks, tables and drafts."""
