"""Rechecks certificates against the data. It imports no solver and none of the search."""
