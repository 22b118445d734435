"""Answers one question: does this Case, on this Toolchain, fail with this Failure?"""
