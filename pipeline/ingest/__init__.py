"""Checks a source, stores it as a version of a data set, and reports its class statistics."""
