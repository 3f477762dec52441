"""A model behind HTTP, apart from Ray Serve, which runs it. Needs the extra `serve`."""
