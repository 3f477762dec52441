"""Jobs that span several stages, the built-in recipes and studies, and the command line in `cli/`."""
