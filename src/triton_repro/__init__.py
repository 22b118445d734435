"""Turns a crash of the Triton GPU compiler into a small, verified reproducer."""

__version__ = "0.1.0"
