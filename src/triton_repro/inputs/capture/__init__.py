"""Runs what was read from an input, and finds the compiles in it that may fail."""
