"""Reduces MLIR in its generic form, which has one small grammar for every dialect and release.

A pass yields Edits. Each names a function, usually the one below the pass, which makes the change on a copy.
"""
