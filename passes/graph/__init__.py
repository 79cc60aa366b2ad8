"""Passes on `mir` graphs."""
