"""Other ways to compile a case: which there are, and how each is applied."""
