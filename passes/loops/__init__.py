"""Passes on loop nests. They serve hand-written and automatic schedules alike."""
