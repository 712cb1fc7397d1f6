"""Proved bounds on Q."""
