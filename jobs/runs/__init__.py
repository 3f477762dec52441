"""Jobs that train and then evaluate: `run`, cross-validation, self-training and distillation."""
