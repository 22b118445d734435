"""Lean builds: Triton's own build, made cheap with no edit of its tree."""
