"""Where work runs: the local and the Ray executor, and the choice between them."""
