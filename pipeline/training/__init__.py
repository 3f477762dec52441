"""A training without its engine: batches, updates, checkpoints and the run's folder."""
