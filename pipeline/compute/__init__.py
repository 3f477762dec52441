"""Where work runs: in the calling process or on Ray. No other package of the pipeline knows Ray."""
