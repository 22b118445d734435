"""Makes a failing program smaller: one engine, and passes for each language."""
