"""Reduces a Triton kernel's Python source, its arguments and its options."""
