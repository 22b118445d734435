"""Writes a kernel, all that it refers to, and its arguments as source that needs only Triton."""
