"""Varies how a kernel is compiled, to learn what its failure needs and how to get around it."""
