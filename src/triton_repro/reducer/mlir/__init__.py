"""Reduces MLIR in its generic form, which has one small grammar for every dialect and release."""
