"""Failures that show only when a kernel runs: faults, hangs and wrong results."""
