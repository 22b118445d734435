"""Keeps a program whose kernels are skipped from changing the user's files. `program.py` is the way in."""
