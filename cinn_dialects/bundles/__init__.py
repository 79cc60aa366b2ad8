"""Standalone C: the files that `cinn export` writes."""
