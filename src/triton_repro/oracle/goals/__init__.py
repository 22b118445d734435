"""The goals, a file for each kind of problem. table.py says which kind has which."""
