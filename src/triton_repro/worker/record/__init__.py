"""Records each compile of the user's program, so that a failed one can be repeated."""
