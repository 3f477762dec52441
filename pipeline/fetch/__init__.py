"""From what the user names as a source to a folder on this computer: downloads, archives and the demo."""
