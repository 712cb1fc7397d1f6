"""The ``gelcvx`` command. Loading it imports click alone: each command imports what it needs."""

from gelcvx.cli.commands import main

__all__ = ["main"]
