"""A source's files and folders: finding them, pairing them, and the splits in their names."""
