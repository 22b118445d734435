"""Shrinks, explains and bisects failures of the Triton GPU compiler. The API is `triton_repro.api`."""

__version__ = "0.2.0"
