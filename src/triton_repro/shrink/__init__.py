"""The main job, step by step: reduce the source, verify it, reduce the IR, explain."""
