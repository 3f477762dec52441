"""Checks that a computer or a cluster can train."""
