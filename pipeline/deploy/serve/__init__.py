"""A model behind HTTP, on Ray Serve. Needs the extra `serve`."""
