"""Studies: `file` reads one, `plan` turns it into runs, and `schedule` runs them side by side."""
