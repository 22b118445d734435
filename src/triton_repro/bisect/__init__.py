"""Searches releases or commits for the one at which a problem came or went.

- history.py: what is searched: releases.py or commits.py
- tester.py: asks the question at some points, and keeps the verdicts
- search.py: chooses the next points, as a pure function
- bisection.py: joins those two, and finds the edge between two ends
- checked.py: the whole search: the ends, the edge, and then the original kernel
- conclusion.py: turns that into a result, which report/bisect.py puts into words
- table.py: asks every release, with no search
"""
