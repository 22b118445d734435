"""Processes, scratch folders and files, handled so that nothing is left behind or half written."""
