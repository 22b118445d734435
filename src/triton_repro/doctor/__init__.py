"""Finds what is wrong with an installation, so that it is not mistaken for a compiler bug."""
