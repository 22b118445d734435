"""Varies the compiler: tables of releases, and searches over releases and commits."""
