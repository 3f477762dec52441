"""Which photos a model has seen in training, so that no score includes them unmarked."""
