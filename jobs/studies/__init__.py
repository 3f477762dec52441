"""Studies: `file` reads one, `plan` turns it into runs, `runner` trains them, and `search` ranks them."""
