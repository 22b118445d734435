"""Each pass is a function from a Kernel to Edits. schedule.py says when each runs."""
