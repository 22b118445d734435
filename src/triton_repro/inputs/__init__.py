"""Turns what the user gives (a script, a command, IR, a log, a bundle) into Cases."""
