"""Each pass is a function from a Kernel to Edits. schedule.py says when each runs.

The docstring of a pass shows one of its edits, as before → after.
"""
