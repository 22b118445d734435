"""Searches releases or commits for the one at which a problem came or went.

- history.py: what is searched: releases.py or commits.py
- named_ends.py, missing_ends.py: what the user's ends mean, and those that are left out
- tester.py: asks the question at some points, and keeps the verdicts
- search.py: chooses the next points, as a pure function
- bisection.py: joins those two, and finds the edge between two ends
- checked.py: the whole search: the ends, the edge, and then the original kernel
- phases.py: for commits, that search twice: with wheels alone, and then with builds
- wheels.py, placing.py, shortcut.py: find upstream's wheels, their commits, and what releases say of a range
- conclusion.py: turns that into a result, which report/bisect.py puts into words
- likely.py: ranks the commits of a range, by the clues that likely_clues.py and likely_lit.py find
- table.py: asks every release, with no search
"""
