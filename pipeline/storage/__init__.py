"""The workspace, in a folder or a bucket: paths, locks, digests and what may be deleted."""
