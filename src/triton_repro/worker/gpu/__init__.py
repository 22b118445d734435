"""Launches on a real GPU: recording them in the user's program, replaying them, and auditing them on the CPU."""
