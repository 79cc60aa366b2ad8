"""Replays what the tuner found: `canonical.py` names a task, and `transplant.py` renames back."""
