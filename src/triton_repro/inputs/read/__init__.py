"""Readers for each form of input. They start no process, and import only model/, lang/ and system/."""
