"""Finds every compile of a program, makes it for several targets and Tritons, and groups what goes wrong.

In the order in which a scan uses them:

    survey.py     fills one Column for each target and Triton, with recorder.py, compiling.py and conditions.py
    hits.py       says which failures of a column count; gaps.py, what the column could not see
    novelty.py    compares both with the first Triton
    grouping.py   puts the failures of one bug together
    summarize.py  makes the Scan of summary.py, with coverage.py; accept.py marks what is known, and files.py writes it
"""
