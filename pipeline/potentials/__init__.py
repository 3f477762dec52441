"""Shows what a CRF has learned, and fits a potential to a target."""
