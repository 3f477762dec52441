"""Commands as Ray jobs: `bundle` packs one, `client` sends and follows it, and `entry` starts it there."""

RESULT = "stdout| "
"""Ray keeps one log for a job. This marks the lines that the command wrote to stdout."""

PARTS_FOLDER = "sent/parts"
"""Where the job finds the modules of the user's own parts."""
