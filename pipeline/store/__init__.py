"""Files in a folder or a bucket: paths, locks, digests and the YAML that users type."""
