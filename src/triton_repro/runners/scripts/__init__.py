"""Writes a Case as `repro.py`."""
