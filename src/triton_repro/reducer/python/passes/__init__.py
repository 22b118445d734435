"""Each pass is a function from a Kernel to Edits. schedule.py says when each runs.

The docstring of a pass has examples, one on a line: `before → after`, or `before → one, or another`.
tests/reducer/test_examples.py runs each of them.
"""
