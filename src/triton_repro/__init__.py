"""Turns a crash of the Triton GPU compiler into a small, verified reproducer. The API is `triton_repro.api`."""

__version__ = "0.1.0"
